"""The app that `demo` runs."""

import logging
import time

from flexiq_redis import Backoff, Queue, current_job

queue = Queue()

# The tail tells the story, so the worker's own log is left out.
logging.basicConfig(handlers=[logging.NullHandler()])

_SOON = Backoff("fixed", 0.6, jitter=False)


@queue.task(name="add")
def add(a: int, b: int) -> int:
    return a + b


@queue.task(name="resize", queue="images")
def resize(path: str) -> str:
    for percent in (30, 70):
        time.sleep(0.25)
        current_job.update_progress(percent)
    time.sleep(0.25)
    return path.replace(".png", ".small.png")


@queue.task(name="send_email", queue="mail", retry=_SOON)
async def send_email(to: str) -> str:
    if current_job.retry_count == 0:
        raise ConnectionError("the mail server hung up")
    return f"sent to {to}"


@queue.task(name="charge", queue="billing", max_retries=1, retry=_SOON)
def charge(order: int) -> None:
    raise ValueError(f"the card for order {order} was declined")
