"""How an exception is reported, and how it ends a script or a job."""

import os
import sys
import threading
import traceback
from pathlib import Path
from types import TracebackType

from .errors import Error, RanksFailed, UsageError
from .native import engine

_MOST_CHARACTERS = 16_000
_PLUMBING = (
    os.path.dirname(__file__) + os.sep,
    "<frozen ",
    *(
        f"{package}{os.sep}{folder}{os.sep}"
        for package in ("pytorch", "pytorch_lightning")
        for folder in ("trainer", "strategies")
    ),
)


def _trim(frames: traceback.StackSummary) -> traceback.StackSummary:
    """Without the Trainer's own frames, unless the trouble is in one."""
    kept = [one for one in frames[:-1] if not any(part in one.filename for part in _PLUMBING)]
    return traceback.StackSummary.from_list([*kept, *frames[-1:]])


def _shortened(text: str) -> str:
    """The program's own frames come first, and the cause last."""
    if len(text) > _MOST_CHARACTERS:
        head, tail = text[: _MOST_CHARACTERS // 4], text[-_MOST_CHARACTERS * 3 // 4 :]
        text = "\n".join([head.rsplit("\n", 1)[0], "  ...", tail.split("\n", 1)[-1]])
    return text.rstrip().encode(errors="replace").decode()


def describe(error: BaseException) -> str:
    if isinstance(error, Error):
        return str(error)
    report = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = report
    while link is not None:
        link.stack = _trim(link.stack)
        link = link.__cause__ or link.__context__
    return "\n" + _shortened("".join(report.format()))


def exit_status(error: BaseException) -> int:
    return error.exit_status if isinstance(error, Error) else 1


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        if stream is not None and not stream.closed:
            stream.flush()


class Reporter:
    """Gives a script the messages and exit statuses of a C++ program."""

    def __init__(self) -> None:
        self.job_pid: int | None = None
        self.copy: Path | None = None  # Where a forked rank leaves the report for its parent.
        self._next, sys.excepthook = sys.excepthook, self._on_uncaught

    def fail(self, error: BaseException) -> None:
        """Ends the job, if this process has joined one. Otherwise only prints the error."""
        flush_output()
        engine.fail(describe(error), exit_status(error))

    def _on_uncaught(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        if isinstance(error, RanksFailed):
            raise SystemExit(error.exit_status)
        if self.job_pid == os.getpid() or isinstance(error, UsageError):
            self.fail(error)
            raise SystemExit(exit_status(error))
        plain = describe(error).lstrip()
        if (explained := engine.explain_gpu_error(plain)) != plain:
            engine.fail(explained, 1)
            raise SystemExit(1)
        self._next(kind, error, trace)


class StackSampler:
    """Tells the watchdog where a thread is whenever it has not advanced for a while."""

    def __init__(self, job: engine.Job, timeout: float) -> None:
        self._ended = threading.Event()
        watched = threading.get_ident()
        interval = min(timeout / 8, 10)
        self._thread = threading.Thread(
            target=self._run, args=(job, watched, interval), daemon=True
        )
        self._thread.start()

    def _run(self, job: engine.Job, watched: int, interval: float) -> None:
        before = None
        while not self._ended.wait(interval):
            progress = job.progress()
            if progress == before and (frame := sys._current_frames().get(watched)):
                lines = _shortened("".join(_trim(traceback.extract_stack(frame)).format()))
                job.set_stack(f"Traceback (most recent call last):\n{lines}", progress)
                del frame
            before = progress

    def end(self) -> None:
        self._ended.set()
        self._thread.join()
