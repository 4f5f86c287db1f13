"""The `lockstep` command that pip installs, which turns into the program inside this package."""

import os
import runpy
import signal
import sys

from . import installation


def main() -> None:
    torch = installation.torch_directory()
    facts = runpy.run_path(str(torch / "version.py")) if torch else {}
    if problem := installation.mismatch(facts.get("__version__")):
        sys.exit(f"error: {problem}")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, which exec would keep.
        signal.signal(number, signal.SIG_DFL)
    program = str(installation.PACKAGE / "bin/lockstep")
    env = {"LOCKSTEP_PYTHON": sys.executable, **os.environ, **installation.loader_variables()}
    os.execve(program, [program, *sys.argv[1:]], env)
