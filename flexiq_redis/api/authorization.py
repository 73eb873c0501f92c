"""What a request touches, so that a token narrowed to some queues or tasks can be held to them."""

from collections.abc import Callable
from dataclasses import dataclass

from flexiq_redis.client.queue import Queue
from flexiq_redis.model.errors import JobNotFound
from flexiq_redis.store.plan import Plan


@dataclass(frozen=True, slots=True)
class Place:
    """None stands for every queue, or every task."""

    queue: str | None = None
    task: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Touches:
    places: tuple[Place, ...] = ()
    jobs: tuple[str, ...] = ()
    destination: str | None = None
    """The queue that all of those are moved to."""
    new: tuple[Place, ...] = ()
    """Where jobs are created. Here a queue of None is the task's own."""
    chosen_ids: tuple[str, ...] = ()
    """Ids for new jobs, which a stored job may already have."""


EVERYTHING = Touches(places=(Place(),))


def beyond_reach(queue: Queue, touches: Touches, reaches: Callable[[Place], bool]) -> Plan[Place | None]:
    """The first place that a narrowed token may not touch, if there is one.

    A job out of reach raises the same JobNotFound as one that does not exist.
    """
    places = list(touches.places)
    for job_id in dict.fromkeys(touches.jobs):
        place = yield from _place_of(queue, job_id)
        if place is None or not reaches(place):
            raise JobNotFound(f"job not found: {job_id}")
        places.append(place)
    if touches.destination is not None:
        places += [Place(touches.destination, place.task) for place in places]
    homes: dict[str | None, str | None] = {}
    if any(place.queue is None for place in touches.new):
        homes = {task.name: task.queue for task in (yield from queue.tasks.plan_list())}
    places += [Place(place.queue or homes.get(place.task) or "default", place.task) for place in touches.new]
    for job_id in touches.chosen_ids:
        if (place := (yield from _place_of(queue, job_id))) and not reaches(place):
            return Place()
    return next((place for place in places if not reaches(place)), None)


def _place_of(queue: Queue, job_id: str) -> Plan[Place | None]:
    try:
        job = yield from queue.jobs.plan_get(job_id)
    except JobNotFound:
        return None
    return Place(job.queue, job.task)
