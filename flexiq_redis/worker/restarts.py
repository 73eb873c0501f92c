"""Keeps a storm of timeouts from becoming a storm of new processes."""

_AT_ONCE = 3
_STARTS_APART = 5
_MIN_SECONDS, _MAX_SECONDS = 2.0, 10.0


class RestartBudget:
    """A few restarts are allowed at once. After those, starting processes takes at most a fifth of the time."""

    def __init__(self, processes: int = 1) -> None:
        self.start_seconds = 0.0
        """How long a process has lately taken to start."""
        self._processes = processes
        self._repaid_at = float("-inf")

    @property
    def _interval(self) -> float:
        return min(max(_STARTS_APART * self.start_seconds, _MIN_SECONDS), _MAX_SECONDS)

    @property
    def allowed_at(self) -> float:
        return self._repaid_at - (_AT_ONCE - 1) * self._interval

    def spend(self, now: float) -> None:
        # A storm that has passed leaves no debt beyond one interval.
        repaid_at = max(self._repaid_at, now) + self._interval / self._processes
        self._repaid_at = min(repaid_at, now + _AT_ONCE * self._interval)
