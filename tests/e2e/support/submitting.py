"""What the tests of `lockstep submit` share."""

import json
import os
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


def stand_in(name, script):
    """Writes a shell script into ./bin, and returns the variables that put it first in PATH."""
    program = Path("bin", name).resolve()
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    return {"PATH": f"{program.parent}:{os.environ['PATH']}"}


def stand_in_for_az(directory):
    """The variables with which `az` is the stand-in. A config.json here names its workspace."""
    names = {"subscription_id": "sub-1", "resource_group": "group 1", "workspace_name": "space-1"}
    Path("config.json").write_text(json.dumps(names), encoding="utf-8-sig")
    script = f'exec "{sys.executable}" "{Path(__file__).with_name("az_stand_in.py")}" "$@"'
    return stand_in("az", script) | {"AZ_STAND_IN": directory / "workspace"}
