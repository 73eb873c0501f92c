"""For testing code that enqueues jobs: with no server (`inline`, `record`) or with a real one (`live`)."""

from flexiq_redis.testing.offline import EnqueuedJob, Offline, inline, record
from flexiq_redis.testing.server import Live, live
from flexiq_redis.testing.transport import NeedsServer

__all__ = ["EnqueuedJob", "Live", "NeedsServer", "Offline", "inline", "live", "record"]
