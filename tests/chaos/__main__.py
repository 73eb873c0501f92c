import argparse
import random
import shutil
import sys
import tempfile
from pathlib import Path

from tests.chaos.run import run

parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=sys.modules["tests.chaos"].__doc__)
parser.add_argument("--jobs", type=int, default=200_000, help="how many to enqueue (default: 200000)")
parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="repeats a run's jobs and faults")
parser.add_argument("--no-faults", action="store_true", help="break nothing; then no job may run twice")
options = parser.parse_args()
if options.jobs < 100:
    parser.error("--jobs must be at least 100")

folder = Path(tempfile.mkdtemp(prefix="flexiq-chaos-"))
print(f"{options.jobs:,} jobs, seed {options.seed}", flush=True)
report = run(folder, jobs=options.jobs, seed=options.seed, faults=not options.no_faults)
print(report)
if not report.passed:
    sys.exit(f"FAILED; the ledger, the logs and Redis's data are in {folder}")
shutil.rmtree(folder)
