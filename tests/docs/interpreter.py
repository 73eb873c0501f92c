"""Runs a page's Python blocks as the module `tasks`, in a process of their own. Each line read is one block."""

import json
import os
import sys
import traceback
from types import ModuleType

if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    sys.path[0] = os.getcwd()
    module = sys.modules["tasks"] = ModuleType("tasks")
    for line in sys.stdin:
        source, filename = json.loads(line)
        try:
            exec(compile(source, filename, "exec"), vars(module))
            failure = None
        except Exception:
            failure = traceback.format_exc()
        print(json.dumps(failure), file=answers, flush=True)
