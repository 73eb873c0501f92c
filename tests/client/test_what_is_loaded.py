import subprocess
import sys

PROGRAM = """
import sys
from flexiq_redis import Queue

queue = Queue()
task = queue.task(name="a")(lambda: None)
(task.s() | task.si()).delay()
queue.consumer.claim()[0].ack()
print([name for name in sys.modules if "workflows" in name])
import flexiq_redis.worker.scheduler

print("yaml" in sys.modules)
"""


def test_a_program_with_no_workflows_loads_neither_them_nor_yaml(queue):
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["[]", "False"]
