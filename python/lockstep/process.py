"""What all Trainers of a process share: its job, and the runs that it has made."""

import atexit
import faulthandler
import os
import signal
import sys
from pathlib import Path

from . import failures, origin, process_group
from .native import engine
from .seeding import CallCounter

reporter = failures.Reporter()
calls = CallCounter()

joined: engine.Job | None = None
"""The job of which this process is a rank, from its first call until it ends."""

first_request: object = None
"""The devices and nodes that the script asked for when it joined."""

fits_done: dict[Path, int] = {}
"""By run directory. A further fit goes to a subdirectory, and one that failed is resumed."""

depth = 0
"""The calls under way. A hook may run a Trainer of its own."""

of_job: set[Path] = set()
"""The run directories that the joined job holds."""

is_scheduled = False
exceptions = 0

_lone: tuple[object, engine.Job] | None = None
_lone_directory: Path | None = None


def start_job(options: engine.Options, env: dict[str, str], *, is_joined: bool) -> engine.Job:
    left = {int(one) for one in (signal.SIGUSR1, signal.SIGUSR2) if callable(signal.getsignal(one))}
    return engine.Job(options, env, is_joined, origin.is_interactive(), left)


def join(options: engine.Options, request: object, backend: str | None) -> engine.Job:
    global joined, first_request
    if joined is None:
        close_lone_job()
        joined = start_job(options, dict(os.environ), is_joined=True)
        first_request, reporter.job_pid = request, os.getpid()
        for name in engine.supervised_variables():
            os.environ.pop(name, None)
        faulthandler.enable(sys.__stderr__ or 2, all_threads=False)  # The engine's handler follows.
        process_group.make_default(joined, backend)
    return joined


def lone_job(
    options: engine.Options,
    env: dict[str, str],
    key: object,
    directory: Path | str | None,
    *,
    is_new: bool,
) -> engine.Job:
    """A job of this process alone. It keeps its run open for later calls with the same `key`."""
    global _lone
    if _lone is None or _lone[0] != key or is_new or directory not in (None, _lone_directory):
        close_lone_job()
        _lone = key, start_job(options, env, is_joined=False)
    return _lone[1]


def note_directory(directory: Path | None) -> None:
    global _lone_directory
    _lone_directory = directory or _lone_directory


def close_lone_job() -> None:
    global _lone
    if _lone is not None:
        job, _lone = _lone[1], None
        job.finish()


def before_failure_exit(report: bytes) -> None:
    """The engine calls this, on any thread."""
    if reporter.copy is not None and not reporter.copy.exists():
        reporter.copy.write_bytes(report)
    failures.flush_output()


def _disown_lone_job() -> None:
    """A forked child has none of the job's threads, so it must neither use nor destroy it."""
    global _lone
    _inherited.append(_lone)
    _lone = None


_inherited: list[object] = []
atexit.register(close_lone_job)
os.register_at_fork(after_in_child=_disown_lone_job)
