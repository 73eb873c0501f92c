import subprocess
import sys

import pytest

from flexiq_redis import Queue
from tests.support.workers import ROOT, pass_gate

app = Queue()


@app.task(name="echo")
def echo(value):
    return value


@app.task(name="gated")
def gated():
    pass_gate()
    return "passed"


@pytest.mark.parametrize("when", ["first", "after_import", "after_use"])
@pytest.mark.parametrize("library", ["gevent", "eventlet"])
def test_a_patched_producer_lets_other_greenlets_run(start_worker, journal, server, library, when):
    if when == "after_use" and server.tls_files:
        pytest.skip("redis-py keeps the TLS context that it made before the patch")
    start_worker()
    command = [sys.executable, "-m", "tests.contrib.green_producer", library, when, journal.path.with_name("gate")]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=40)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
