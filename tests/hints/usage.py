"""Checked by mypy, not run. Strict mode fails on an ignore that is not needed, so each marks a real error."""

from typing import assert_type

from flexiq_redis import Job, JobInfo, JobStatus, Queue, current_job

queue = Queue()


@queue.task
def bare(to: str, subject: str = "Hi") -> str:
    assert_type(current_job.retry_count, int)
    return to + subject


@queue.task(name="other", max_retries=1)
async def with_options(n: int) -> list[int]:
    return [n]


@queue.batch(max_size=2)
def lengths(items: list[str]) -> list[int | Exception]:
    return [len(item) for item in items]


async def use() -> None:
    assert_type(bare.delay("a", subject="b"), Job[str])
    assert_type(bare.options(priority=1).delay("a").result(), str)
    assert_type(await (await with_options.adelay(1)).aresult(), list[int])
    assert_type(lengths.delay("a").result(), int)
    assert_type(bare.delay("a").status, JobStatus)
    assert_type(queue.jobs.list(status="dead").items, list[JobInfo])
    assert_type(await queue.jobs.aget("id"), JobInfo)

    bare.delay(1)  # type: ignore[arg-type]
    bare.delay("a", topic="b")  # type: ignore[call-arg]
    bare.options(priority="high")  # type: ignore[arg-type]
    bare.apply_async(("a",), countdown=1)  # type: ignore[call-arg]
    with_options.delay("1")  # type: ignore[arg-type]
    queue.jobs.list(state="dead")  # type: ignore[call-arg]
