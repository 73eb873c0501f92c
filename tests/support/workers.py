"""Real worker processes for tests, and the journal in which their tasks note what they do."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

from flexiq_redis import current_job
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
RUN = "import json, sys; from flexiq_redis.worker import *; Worker(WorkerConfig(**json.loads(sys.argv[1]))).run()"


def note(what, **details):
    """From a task or hook: one line in the journal, which is outside Redis."""
    job = {"id": current_job.id, "claim": current_job.claim} if current_job else {"id": None}
    line = json.dumps({"what": what, "at": time.time(), "pid": os.getpid(), **job, **details})
    with open(os.environ["TEST_JOURNAL"], "a") as file:
        file.write(line + "\n")


class Journal:
    def __init__(self, path):
        self.path = path
        path.touch()

    def read(self, what, job=None):
        lines = (json.loads(line) for line in self.path.read_text().split("\n")[:-1])
        return [SimpleNamespace(**e) for e in lines if e["what"] == what and (job is None or e["id"] == job.id)]

    def wait(self, what, job=None, count=1, timeout=30):
        wait_for(lambda: len(self.read(what, job)) >= count, timeout, f"{count} of {what!r} in the journal")
        return self.read(what, job)

    def open_gate(self, name="gate"):
        """Lets the tasks that wait in `pass_gate` go on."""
        self.path.with_name(name).touch()


def gate_is_open(name="gate"):
    return Path(os.environ["TEST_JOURNAL"]).with_name(name).exists()


def pass_gate(name="gate"):
    while not gate_is_open(name):
        time.sleep(0.01)


class WorkerProcess:
    def __init__(self, log_path, env, config):
        self.log_path = log_path
        with log_path.open("w") as log:
            command = [sys.executable, "-c", RUN, json.dumps(config)]
            self.process = subprocess.Popen(command, cwd=ROOT, env=os.environ | env, stdout=log, stderr=log)
        self.pid = self.process.pid

    @property
    def log(self):
        return self.log_path.read_text()

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self, timeout=60):
        return self.process.wait(timeout)

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        """Two signals skip the grace."""
        for number in (signal.SIGCONT, signal.SIGTERM, signal.SIGINT):
            self.signal(number)
        with suppress(subprocess.TimeoutExpired):
            self.wait(10)
        self.kill()
