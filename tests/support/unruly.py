"""An app whose tasks do what real ones do to their process."""

import asyncio
import cProfile
import functools
import gc
import logging
import os
import socket
import subprocess
import sys
import threading
import time
import weakref
from contextlib import suppress
from dataclasses import dataclass

from flexiq_redis import Backoff, Defer, Queue, ResultTimeout, Retry, current_job, current_worker
from tests.support.waiting import alive
from tests.support.workers import gate_is_open, note, pass_gate

app = Queue()
QUICK = Backoff("fixed", 0.01)
ONCE_MORE = {"timeout": 1, "max_retries": 1, "retry": QUICK}
lock = threading.Lock()
kept = []

if current_worker:
    note("import", index=current_worker.index, isolated=current_worker.isolated)
    if port := os.environ.get("TEST_PORT"):
        listener = socket.create_server(("127.0.0.1", int(port)))
    if patch := os.environ.get("TEST_PATCH"):
        exec(patch)


@app.on_worker_start
async def remember_loop():
    app.loop = asyncio.get_running_loop()


@app.on_worker_stop
def stopped():
    note("stopped")


@app.task(name="pid")
def pid(*_):
    note("run")
    return os.getpid()


@app.task(name="own_pid", isolated=True)
def own_pid():
    return os.getpid()


@app.task(name="gated")
def gated():
    note("run")
    pass_gate()
    return os.getpid()


@app.task(name="agated")
async def agated():
    note("run")
    while not gate_is_open():
        await asyncio.sleep(0.05)
    return os.getpid()


# Timeouts


@app.task(name="spins", timeout=0.1, max_retries=0)
def spins():
    note("spin")
    while True:
        time.sleep(0.005)


@app.task(name="keeps_lock", max_retries=0)
def keeps_lock(which):
    (lock if which == "own" else logging.getLogger().handlers[0]).acquire()
    spins()


@app.task(name="needs_lock", max_retries=0)
def needs_lock():
    note("run")
    pass_gate()
    with lock:
        logging.warning("through")
    return os.getpid()


@app.task(name="aneeds_lock", max_retries=0)
async def aneeds_lock(in_thread):
    await agated()
    return await asyncio.to_thread(needs_lock) if in_thread else needs_lock()


@app.task(name="profiled", max_retries=0)
def profiled():
    note("run")
    pass_gate()
    return cProfile.Profile().runcall(lambda: sum(map(lambda n: n, range(10))))  # noqa: C417


@app.task(name="sleeps", max_retries=0)
def sleeps():
    time.sleep(3600)


def earlier_programs():
    """Notes an attempt, with those programs of earlier ones that are still there."""
    with open(f"{os.environ['TEST_JOURNAL']}.{current_job.id}", "a+") as file:
        file.seek(0)
        programs = file.read().split()
    note("attempt", programs=programs, living=[program for program in programs if alive(program)])
    return f"sleep 3600 & echo $! >> {file.name}"


@app.task(name="starts", **ONCE_MORE)
def starts(how):
    line = earlier_programs()
    if how == "shell":
        subprocess.run(f"{line}; wait", shell=True)
    elif how == "session":
        subprocess.run(f"{line}; wait", shell=True, start_new_session=True)
    elif how == "daemon":
        subprocess.run(line, shell=True, start_new_session=True)
    else:
        os.system(line)
    spins()


starts_isolated = app.task(name="starts_isolated", isolated=True, **ONCE_MORE)(starts.function)


@app.task(name="astarts", **ONCE_MORE)
async def astarts(_):
    await (await asyncio.create_subprocess_shell(f"{earlier_programs()}; wait")).wait()


@app.task(name="starts_thread", **ONCE_MORE)
def starts_thread():
    note("attempt")
    threading.Thread(target=time.sleep, args=(3600,)).start()
    spins()


@app.task(name="runs_program")
def runs_program():
    program = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    note("run")
    pass_gate()
    program.communicate()
    return program.returncode


@app.task(name="blocks_loop")
async def blocks_loop():
    note("run")
    pass_gate()


# Their process


@app.task(name="own_task")
async def own_task():
    seen = hasattr(task := asyncio.current_task(), "seen")
    task.seen = True
    return seen


@app.task(name="surroundings")
def surroundings():
    os.umask(mask := os.umask(0))
    return [os.getcwd(), os.environ.get("MARK"), mask, os.nice(0)]


own_surroundings = app.task(name="own_surroundings", isolated=True)(surroundings.function)


@app.task(name="runs", max_retries=0)
def runs(code):
    exec(code)
    return os.getpid()


runs_isolated = app.task(name="runs_isolated", isolated=True, max_retries=0)(runs.function)


@app.task(name="forks", max_retries=0)
def forks(code):
    if copy := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(copy, 0)[1])
    return exec(code)


@app.task(name="aforks", max_retries=0)
async def aforks(code):
    return forks(code)


FORKING = [forks, aforks, *(app.task(name=f"own_{one.name}", isolated=True)(one.function) for one in (forks, aforks))]


class Mute(Exception):
    def __str__(self):
        raise KeyboardInterrupt


class Forwarding(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


class Hostile(Exception):
    def __getattribute__(self, name):
        raise SystemExit


class Empty(Exception):
    def __len__(self):
        return 0


@dataclass(frozen=True)
class Frozen(Exception):
    code: int = 1


class BareRetry(Retry):
    def __init__(self):
        pass


class BareDefer(Defer):
    def __init__(self):
        pass


def chained():
    error = KeyError()
    for _ in range(3000):
        error, error.__cause__ = KeyError(), error
    return error


ODD = {
    **{cls.__name__: cls for cls in (Mute, Forwarding, Hostile, Empty, Frozen, BareRetry, BareDefer)},
    "KeyError": chained,
    "ExceptionGroup": lambda: ExceptionGroup("several", [Forwarding(), ValueError("inner")]),
    "SyntaxError": lambda: SyntaxError("bad", ("file", "no line", None, 7)),
}


@app.task(name="raises", max_retries=0)
def raises(name):
    note("run")
    raise ODD[name]()


class Heavy:
    pass


@app.task(name="holds", max_retries=0)
def holds(fail):
    gc.disable()
    heavy = Heavy()
    kept.append(weakref.ref(heavy))
    if fail:
        raise ValueError(heavy)


@app.task(name="aholds", max_retries=0)
async def aholds(fail):
    asyncio.current_task().heavy = heavy = Heavy()
    kept.append(weakref.ref(heavy))
    holds(fail)


@app.task(name="still_held")
def still_held():
    return [sum(held() is not None for held in kept), len(kept)]


@app.task(name="prints", max_retries=0)
def prints():
    sys.stdout.write("half a line")
    os.kill(os.getpid(), 9)


@app.task(name="grows")
def grows(size):
    kept.append(b"x" * size)
    return os.getpid()


own_grows = app.task(name="own_grows", isolated=True)(grows.function)


def plain_decorator(function):
    return lambda *args: function(*args)


async def on_loop(seconds=0):
    await asyncio.sleep(seconds)
    return asyncio.get_running_loop() is app.loop and current_job.task


class Later:
    def __await__(self):
        return on_loop().__await__()


async def forgets_await():
    return on_loop()


WRAPPED = [
    app.task(name="wrapped", max_retries=0)(plain_decorator(on_loop)),
    app.task(name="wrapped_isolated", isolated=True)(plain_decorator(on_loop)),
    app.task(name="partial")(functools.partial(on_loop, 0)),
    app.task(name="awaitable")(Later),
    app.task(name="forgets_await")(forgets_await),
]


# Waiting


@app.task(name="whole", max_retries=0)
def whole(n):
    note("edge", step=1)
    note("edge", step=-1)
    value = part.delay(n).result()
    note("edge", step=1)
    time.sleep(0.002)
    note("edge", step=-1)
    return value


own_whole = app.task(name="own_whole", isolated=True)(whole.function)


@app.task(name="awhole", max_retries=0)
async def awhole(n):
    parts = [await part.adelay(n), await part.adelay(0)]
    return sum(await asyncio.gather(*(one.aresult() for one in parts)))


@app.task(name="part")
def part(n):
    note("edge", step=1)
    time.sleep(0.002)
    note("edge", step=-1)
    return n


@app.task(name="countdown")
def countdown(n):
    return n and 1 + countdown.delay(n - 1).result()


@app.task(name="late_whole", max_retries=0)
def late_whole():
    pass_gate()
    return part.delay(1).result()


@app.task(name="waits_for", max_retries=0)
def waits_for(job_id):
    note("run")
    app.get_job(job_id).result()


@app.task(name="waits_in_thread", max_retries=0)
async def waits_in_thread(job_id):
    def wait():
        while not current_job.cancelled:
            time.sleep(0.01)
        time.sleep(0.1)
        with suppress(ResultTimeout):
            app.get_job(job_id).result(0.01)

    note("run")
    await asyncio.to_thread(wait)


@app.task(name="waits_for_ever", max_retries=0)
def waits_for_ever():
    note("run")
    app.enqueue("unknown").result()


@app.task(name="defers", max_retries=0)
def defers(delay, hold_key=False):
    note("run")
    if not gate_is_open():
        raise Defer(delay, hold_key=hold_key)


@app.task(name="saves", retry=Backoff("fixed", 3600))
def saves(version, fail=False, wait=False):
    note("run")
    if wait:
        pass_gate()
    if fail:
        raise OSError("down")
    return version


if current_worker and current_worker.isolated:
    app.registry.pop(os.environ.get("TEST_WITHOUT"), None)
