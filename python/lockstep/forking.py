"""Ranks as forks of this process, which waits for them and goes on: for notebooks and ddp_spawn."""

import contextlib
import ctypes
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import torch

from . import failures, process
from .errors import RanksFailed, Stopped, UsageError
from .native import engine

_SECONDS_TO_REPORT = 12
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PASSED = (*_STOPS, signal.SIGUSR1, signal.SIGUSR2)


def _end_openmp_threads() -> None:
    """A child would wait for ever for the threads of GNU's pool, which it does not have."""
    soft = 1
    ctypes.CDLL(torch._C.__file__).omp_pause_resource_all(soft)


def _be_rank(
    variables: dict[str, str], body: Callable[[], Any], collect: Callable[[Any], Any], mail: Path
) -> NoReturn:
    status = 0
    try:
        engine.die_with_parent()
        os.environ.update(variables)
        process.reporter.copy = mail / "failure"
        result = None
        try:
            result = body()
        except Stopped as stopped:
            status = 128 + stopped.signal
        if variables["LOCKSTEP_LOCAL_RANK"] == "0":
            torch.save(collect(result), mail / "result")
        if process.joined is not None:
            process.joined.finish()
    except BaseException as error:
        status = failures.exit_status(error)
        process.reporter.fail(error)
        process.before_failure_exit(failures.describe(error).encode())
    finally:
        failures.flush_output()
        os._exit(status)


class _Ranks:
    def __init__(self, grace_period: float) -> None:
        self.running: set[int] = set()
        self.was_told_to_stop = 0
        self._grace_period = grace_period
        self._deadline = float("inf")

    def send(self, number: int) -> None:
        for pid in list(self.running):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def pass_on(self, number: int, _frame: object) -> None:
        if number == signal.SIGINT == self.was_told_to_stop:
            self._deadline = 0
        elif number in _STOPS and not self.was_told_to_stop:
            self.was_told_to_stop = number
            self._deadline = time.monotonic() + self._grace_period
        self.send(number)

    def wait(self) -> int:
        """The status of the first rank that did not exit with 0."""
        first = 0
        deadline = float("inf")
        while self.running:
            time.sleep(0.02)
            if time.monotonic() > min(deadline, self._deadline):
                self.send(signal.SIGKILL)
            for pid in list(self.running):
                ended, status = os.waitpid(pid, os.WNOHANG)
                if ended:
                    self.running.remove(pid)
                    first = first or os.waitstatus_to_exitcode(status)
            if 0 != first < 128:
                deadline = min(deadline, time.monotonic() + _SECONDS_TO_REPORT)
        return first

    @contextlib.contextmanager
    def taking_signals(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        before = {one: signal.signal(one, self.pass_on) for one in _PASSED if is_main}
        try:
            yield
        finally:
            self.send(signal.SIGKILL)
            for one, handler in before.items():
                signal.signal(one, handler or signal.SIG_DFL)


def run_on_forks(
    options: engine.Options,
    body: Callable[[], Any],
    collect: Callable[[Any], Any],
    adopt: Callable[[Any], Any],
    *,
    on_gpus: bool,
    max_restarts: int,
    grace_period: float,
) -> Any:
    """Runs `body` on each rank. Returns `adopt` of what `collect` made of rank 0's result."""
    if torch.cuda.is_initialized() or (on_gpus and engine.has_started_gpu_driver()):
        raise UsageError(
            "this process has used a GPU already, so the ranks cannot be forked from it",
            "touch no GPU before fit, or run a script with strategy='ddp'",
        )
    process.close_lone_job()
    variables = options.variables_of_ranks(dict(os.environ))
    ranks = _Ranks(grace_period)
    with tempfile.TemporaryDirectory(prefix="lockstep-") as name:
        mail = Path(name)
        for attempt in range(max_restarts + 1):
            (mail / "failure").unlink(missing_ok=True)
            failures.flush_output()
            _end_openmp_threads()
            for added in variables:
                if pid := os.fork():
                    ranks.running.add(pid)
                else:
                    _be_rank({**added, "LOCKSTEP_ATTEMPT": str(attempt)}, body, collect, mail)
            with ranks.taking_signals():
                status = ranks.wait()
            if status in (0, 2) or status > 128 or ranks.was_told_to_stop:
                break
        if status == 0 or (status > 128 and (mail / "result").exists()):
            result = adopt(torch.load(mail / "result", weights_only=False))
            if status == 0:
                return result
        if status > 128 or ranks.was_told_to_stop:
            raise Stopped(status - 128 if status > 128 else ranks.was_told_to_stop)
        report = mail / "failure"
        if report.exists():
            error = RanksFailed(report.read_text(errors="replace"))
        else:
            error = RanksFailed(
                f"the ranks ended without a report, with status {status}",
                "look for the out-of-memory killer",
            )
            engine.warn(str(error))
        error.exit_status = status if status > 0 else 1
        raise error
