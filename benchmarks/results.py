"""The figures of one run."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field


def percentile(samples: Sequence[float], percent: float) -> float:
    """Nearest rank, so the answer is always a sample."""
    return sorted(samples)[max(0, math.ceil(len(samples) * percent / 100) - 1)]


@dataclass(frozen=True, slots=True)
class Results:
    # Both by system, then by metric.
    runs: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    failures: dict[str, dict[str, str]] = field(default_factory=dict)

    def median(self, system: str, metric: str) -> float | None:
        runs = self.runs.get(system, {}).get(metric)
        return statistics.median(runs) if runs else None

    def failed(self, system: str, metric: str) -> bool:
        return any(f"{metric}.".startswith(f"{name}.") for name in self.failures.get(system, {}))
