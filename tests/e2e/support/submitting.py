"""What the tests of `lockstep submit` share."""

import json
import sys
from pathlib import Path

from harness import LOCKSTEP, run

# Each would be changed by some shell, launcher or file format on its way.
AWKWARD = [
    "two words", "it's", 'say "hi"', "$HOME", "$(touch x)", "`id`", "a;b", "a\nb\n", "c\r\nd", "",
    "*", "~", "\\", "#x", "100%j", ":", "--", "é😀\t", "${local_rank}", "${{inputs.none}}", "a: b",
    "\n#SBATCH --hold",
]  # fmt: skip
VALUE = "a 'b' \"c\" $HOME;\n,d"

TELL = """
import json, os, sys
rank = os.environ.get("SLURM_PROCID") or os.environ.get("OMPI_COMM_WORLD_RANK")
with open(f"{sys.argv[1]}/{rank or os.environ.get('RANK', 0)}.json", "w") as file:
    facts = {"host": os.uname().nodename, "cpus": sorted(os.sched_getaffinity(0))}
    json.dump({"arguments": sys.argv[2:], "env": dict(os.environ), **facts}, file)
"""


def telling(*arguments):
    """The last flags of a submission whose tasks each write down what they were given."""
    program = [sys.executable, "-c", TELL, "${{outputs.told}}", *arguments]
    return ["--output", "told", "--env", f"VALUE={VALUE}", "--", *program]


def told(job_dir):
    files = sorted(Path(job_dir, "outputs", "told").iterdir())
    return [json.loads(file.read_text()) for file in files]


def assert_unchanged(job_dir, tasks):
    assert [task["arguments"] for task in told(job_dir)] == [AWKWARD] * tasks
    assert [task["env"]["VALUE"] for task in told(job_dir)] == [VALUE] * tasks


def the_run(job_dir):
    (run_dir,) = (path for path in Path(job_dir, "outputs", "runs").iterdir() if path.is_dir())
    return run_dir


def lockstep(*words, **options):
    return run(LOCKSTEP, *words, **options)


def dry_run(on, *words, **options):
    return lockstep("submit", "--on", on, "--dry-run", *words, **options).expect(0).out
