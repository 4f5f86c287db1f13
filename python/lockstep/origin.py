"""How this process was started, and so how further ranks can be."""

import multiprocessing
import os
import sys
import threading

directory = ""
"""The working directory when lockstep was imported. Scripts such as Hydra's go on to leave it."""

flags: dict[str, bool | int | float | str | None] = {}
"""Those of `python -m lockstep`, by name."""

script_seed: int | None = None
"""With which `python -m lockstep` began. The script may go on to set the run's own."""

passed_on: dict[str, str] = {}
"""Variables for the ranks that run the script again."""


def remember() -> None:
    global directory
    directory = os.path.abspath(os.curdir)


def command() -> list[str]:
    return [sys.executable, *sys.orig_argv[1:]]


def is_interactive() -> bool:
    return hasattr(sys, "ps1") or bool(sys.flags.interactive)


def can_run_again() -> bool:
    """Whether the command would lead each rank to this place, and may take over the process."""
    is_test = "_pytest" in sys.modules and "PYTEST_CURRENT_TEST" in os.environ
    is_helper = (
        threading.current_thread() is not threading.main_thread()
        or multiprocessing.parent_process() is not None
    )
    return not (is_interactive() or is_test or is_helper or sys.argv[:1] in ([""], ["-"]))
