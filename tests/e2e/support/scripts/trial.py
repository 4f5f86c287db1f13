"""A trial for the tests of sweeps. Its loss falls towards --x, and it notes each of its starts."""

import argparse
import atexit
import json
import os
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--run-dir", type=Path, required=True)
parser.add_argument("--x", type=float, default=1)
parser.add_argument("--text", default="")
parser.add_argument("--fail-at", type=float)
parser.add_argument("--hold-from", type=float, help="such an x waits for the file 'go'")
parser.add_argument("--write", action="store_true")
given = parser.parse_args()


def wait_until_logged(text):
    """srun drops the output that is still on its way when it ends a task by a signal."""
    while text not in max(given.run_dir.glob("job-*/job.log")).read_text():
        time.sleep(0.02)


with open(given.run_dir / "starts.jsonl", "a") as starts:
    facts = {"arguments": sys.argv[1:], "pid": os.getpid(), "env": dict(os.environ)}
    print(json.dumps(facts), file=starts)
if given.x == given.fail_at:
    if os.environ.get("SLURM_PROCID") == "1":
        time.sleep(600)  # Until srun ends it, whose status then hides the other task's.
    if "SLURM_PROCID" in os.environ:
        atexit.register(wait_until_logged, "ValueError: x")
    raise ValueError(f"x must not be {given.x}")
if given.write:
    (given.run_dir / "metrics.json").write_text(json.dumps({"loss": given.x}))
    sys.exit()

for step in (1, 2):
    print(f"step={step} loss={given.x + 1 / step}")
while given.hold_from is not None and given.x >= given.hold_from and not Path("go").exists():
    time.sleep(0.05)
print(f"step=3 loss={given.x}")
