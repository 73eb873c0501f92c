"""Runs the command line, in this process or as a real one."""

import json
import os
import re
import shlex
import subprocess
import sys

from click.testing import CliRunner

from flexiq_redis.cli import main
from tests.support.waiting import wait_for

PROGRAM = [sys.executable, "-m", "flexiq_redis"]


def run(line, *words, status=0, input=None):
    """`line` is split as a shell would; `words` follow it as they are."""
    done = CliRunner().invoke(main, [*shlex.split(line), *map(str, words)], input=input, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def run_json(line, *words, **how):
    return json.loads(run(f"--json {line}", *words, **how).stdout)


def table(text):
    """The rows of the first table in some output, by header."""
    header, rule, *rows = text.partition("\n\n")[0].splitlines()
    spans = [slice(*match.span()) for match in re.finditer("-+", rule)]
    return [{header[span].strip(): row[span].strip() for span in spans} for row in rows]


def rows(line, *words, **how):
    return table(run(line, *words, **how).stdout)


class Running:
    """A real process, whose output gathers in files. It is killed when its block ends."""

    def __init__(self, folder, line, **how):
        self._out, self._err = folder / f"out-{id(self)}", folder / f"err-{id(self)}"
        with self._out.open("w") as out, self._err.open("w") as err:
            how = {"stdout": out, "stderr": err, "stdin": subprocess.DEVNULL, "env": os.environ} | how
            self.process = subprocess.Popen([*PROGRAM, *shlex.split(line)], cwd=folder, **how)

    stdout = property(lambda self: self._out.read_text())
    stderr = property(lambda self: self._err.read_text())

    def wait_for(self, text, count=1):
        wait_for(lambda: (self.stdout + self.stderr).count(text) >= count, what=f"{text!r} in the output")

    def wait(self):
        return self.process.wait(60)

    def stop(self, number):
        self.process.send_signal(number)
        return self.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self.stdout[-3000:], self.stderr[-3000:])
