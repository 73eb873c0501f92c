"""The app that `bench` runs."""

from time import monotonic

from flexiq_redis import Queue

queue = Queue()


@queue.task(name="noop")
def noop(number: int) -> None:
    pass


@queue.task(name="stamp")
def stamp() -> float:
    """The monotonic clock is the same for every process of a machine."""
    return monotonic()
