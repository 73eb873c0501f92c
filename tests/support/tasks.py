"""The app that the engine's tests run."""

import asyncio
import contextvars
import ctypes
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass

from flexiq_redis import Backoff, Queue, Reject, Retry, current_job
from tests.support.workers import gate_is_open, note, pass_gate

app = Queue()
QUICK = Backoff("fixed", 0.01)
leak = contextvars.ContextVar("leak", default=None)


@dataclass
class Point:
    x: int
    y: int


@app.task(name="echo", aliases=["old_echo"])
def echo(value=None):
    return value


@app.task(name="aecho")
async def aecho(value=None):
    await asyncio.sleep(0)
    return value


@app.task(name="add")
def add(a, b):
    return a + b


@app.task(name="total")
def total(numbers):
    return sum(numbers)


@app.task(name="mirror")
def mirror(point: Point) -> Point:
    return Point(point.y, point.x)


@app.task(name="noop")
def noop(*_):
    pass


@app.task(name="mail", queue="mail", priority=7, max_retries=2, timeout=30)
def mail(*_):
    note("run", queue="mail")


@app.task(name="record")
def record(label=None, seconds=0):
    note("run", label=label)
    if seconds:
        time.sleep(seconds)
        note("end", label=label)


@app.task(name="arecord")
async def arecord(label=None, seconds=0):
    note("run", label=label)
    try:
        await asyncio.sleep(seconds)
    finally:
        note("end", label=label)


@app.task(name="aisolated", isolated=True)
async def aisolated(label=None, seconds=0):
    await arecord(label, seconds)
    return label


@app.task(name="gated")
def gated(gate="gate"):
    note("run")
    pass_gate(gate)
    note("end", stopping=current_job.stopping)
    return os.getpid()


@app.task(name="enqueues", max_retries=0)
def enqueues():
    note("run")
    pass_gate()
    return echo.delay(1).id


@app.task(name="sometimes_slow")
def sometimes_slow(slow=False):
    if slow:
        note("run")
        pass_gate()


@app.task(name="until_stopping")
def until_stopping():
    note("run")
    while not current_job.stopping:
        time.sleep(0.01)
    return "stopped early"


@app.task(name="flaky", retry=QUICK)
def flaky(failures, value=None):
    note("run", attempt=current_job.retry_count, label=value)
    if current_job.retry_count < failures:
        raise ValueError(f"attempt {current_job.retry_count}")
    return value


@app.task(name="fails_until_gate", retry=QUICK, max_retries=1)
def fails_until_gate(value):
    if not gate_is_open():
        raise ValueError("closed")
    return value


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")


ERRORS = {
    "exit": SystemExit(3),
    "interrupt": KeyboardInterrupt(),
    "cancelled": asyncio.CancelledError(),
    "stop": StopIteration(),
    "generator": GeneratorExit(),
    "surrogate": ValueError("\ud800\0\x1b[31m"),
    "unprintable": Unprintable(),
    "huge": ValueError("x" * 1_000_000),
    "reject": Reject("no such customer"),
    "key": KeyError("k"),
    "connection": ConnectionError("down"),
}


@app.task(name="raises", max_retries=0)
def raises(name):
    raise ERRORS[name]


@app.task(name="araises", max_retries=0)
async def araises(name):
    raise ERRORS[name]


@app.task(name="picky", retry=QUICK, max_retries=2, retry_on=(OSError, KeyError), dont_retry_on=KeyError)
def picky(name):
    raise ERRORS[name]


@app.task(name="asks_retry")
def asks_retry(delay):
    note("run")
    if not current_job.retry_count:
        raise Retry(delay=delay)


@app.task(name="returns_object")
def returns_object():
    note("run")
    return object()


@app.task(name="spin", max_retries=0)
def spin():
    note("run")
    while True:
        try:
            time.sleep(0.005)
        except Exception:
            continue


@app.task(name="sleeps", retry=QUICK, max_retries=0)
def sleeps():
    note("run")
    time.sleep(3600)


@app.task(name="blocks_loop", max_retries=0)
async def blocks_loop():
    note("run")
    time.sleep(3600)


@app.task(name="sleeps_in_thread", max_retries=0)
async def sleeps_in_thread():
    note("run")
    await asyncio.to_thread(time.sleep, 3600)


@app.task(name="terminates_fork", timeout=20, max_retries=0)
def terminates_fork():
    process = multiprocessing.get_context("fork").Process(target=time.sleep, args=(3600,))
    process.start()
    process.terminate()
    process.join()
    return process.exitcode


@app.task(name="holds_gil", max_retries=0)
def holds_gil(seconds):
    note("run")
    ctypes.PyDLL(None).sleep(seconds)


@app.task(name="kills_process")
def kills_process():
    note("run")
    os.kill(os.getpid(), signal.SIGKILL)


@app.task(name="isolated", isolated=True, max_retries=0)
def isolated(seconds=0):
    helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(3600)"]) if seconds else None
    note("run", helper=helper and helper.pid)
    time.sleep(seconds)
    return os.getpid()


@app.task(name="cooperates")
def cooperates():
    note("run")
    while True:
        current_job.check_cancelled()
        time.sleep(0.005)


@app.task(name="describes")
def describes():
    current_job.update_progress(40)
    logging.getLogger("shop").warning("from the task")
    return [current_job.id, current_job.task, current_job.queue, current_job.retry_count, current_job.metadata]


@app.task(name="leaks")
def leaks():
    before = leak.get()
    leak.set(current_job.id)
    return before


@app.task(name="aleaks")
async def aleaks():
    return leaks()


@app.task(name="limited", rate_limit="1/h")
def limited():
    note("run", label="limited")


@app.task(name="one_per_key", max_per_key=1, retry=Backoff("fixed", 0.1))
def one_per_key(label, failures=0):
    note("run", label=label)
    if current_job.retry_count < failures:
        raise ValueError(label)


@app.batch(name="doubles", max_size=5, max_delay=60, grace=60, retry=QUICK, max_retries=0)
def doubles(items):
    note("batch", items=items)
    if "kill" in items:
        os.kill(os.getpid(), signal.SIGKILL)
    return [object() if item is None else ValueError("negative") if item < 0 else item * 2 for item in items]


@app.task(name="sized")
def sized(size):
    return "x" * size


@app.task(name="measure")
def measure(texts):
    return sum(map(len, texts))


@app.task(name="follows_up")
def follows_up(_, size):
    noop.delay("x" * size)


@app.task(name="complains", max_retries=0)
def complains(order):
    raise ValueError(f"order {order} is wrong")
