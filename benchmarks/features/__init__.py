"""Every feature's steps, through each door that offers it. They run in our producer, through `Bench.call`.

A feature is a function under `@feature`. Given a kit and a number of items, it prepares what it needs and returns its
`Ways`; only the way that is taken is timed.
"""

from benchmarks.features import changing, consuming, enqueueing, reading, running, schedules, workflows
from benchmarks.features.kit import DOORS, FEATURES, measure

__all__ = [
    "DOORS",
    "FEATURES",
    "changing",
    "consuming",
    "enqueueing",
    "measure",
    "reading",
    "running",
    "schedules",
    "workflows",
]
