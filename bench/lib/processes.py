"""Starts the programs that the benchmarks measure, and leaves none behind."""

import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import psutil  # type: ignore[import-untyped]

BENCH = Path(__file__).resolve().parents[1]
PATIENCE = 1800  # Seconds; enough for torch.compile.


class Failed(SystemExit):
    """Unless it is caught, it ends the benchmark with the failed program's output."""


@dataclass(frozen=True)
class Command:
    words: Sequence[object]
    env: Mapping[str, str] = field(default_factory=dict)
    good_statuses: Collection[int] = (0,)


class Running:
    """Commands that run side by side, for the length of a `with` block at most."""

    def __init__(self, *commands: Command, patience: float = PATIENCE) -> None:
        self._patience = patience
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._commands = commands
        self._lines = [[str(word) for word in command.words] for command in commands]
        self.began = time.monotonic()
        self._started = [
            subprocess.Popen(
                words,
                env={**os.environ, "OMP_NUM_THREADS": "1", **command.env},
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
            )
            for words, command in zip(self._lines, commands, strict=True)
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        for started in self._started:
            started.wait()
        self._log.close()

    def _family(self) -> Iterator[psutil.Process]:
        for started in self._started:
            if started.poll() is None:
                parent = psutil.Process(started.pid)
                yield from (*parent.children(recursive=True), parent)

    def output(self) -> str:
        return os.pread(self._log.fileno(), 1 << 24, 0).decode(errors="replace")

    def busy(self) -> bool:
        """Whether any is still running. Raises Failed as soon as one has."""
        statuses = [started.poll() for started in self._started]
        for command, words, status in zip(self._commands, self._lines, statuses, strict=True):
            failed = status is not None and status not in command.good_statuses
            if failed or time.monotonic() - self.began > self._patience:
                how = f"exited with {status}" if failed else f"took over {self._patience:.0f} s"
                raise Failed(f"{self.output()}\nerror: this {how}: {shlex.join(words)}")
        return None in statuses

    def wait(self, until: Callable[[], bool] = lambda: False) -> None:
        while self.busy() and not until():
            time.sleep(0.1)

    def memory_to_the_end(self) -> list[float]:
        """Every 50 ms, the MB of all processes together, shared pages counted once (PSS)."""
        samples = []
        while self.busy():
            with contextlib.suppress(psutil.NoSuchProcess):
                samples.append(sum(each.memory_full_info().pss for each in self._family()) / 1e6)
            time.sleep(0.05)
        return samples


def run(*commands: Command, patience: float = PATIENCE) -> str:
    """Runs them side by side to their ends, and returns all that they printed."""
    with Running(*commands, patience=patience) as running:
        running.wait()
        return running.output()


@contextlib.contextmanager
def scratch_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="lockstep-bench-") as name:
        yield Path(name)


def summary(run_dir: Path) -> dict[str, Any]:
    return dict(json.loads((run_dir / "summary.json").read_text()))


def train(program: Path, *flags: object) -> dict[str, Any]:
    """Runs `lockstep train` in a directory of its own, and returns its summary."""
    with scratch_directory() as run_dir:
        run(Command([program, "train", *flags, "--run-dir", run_dir]))
        return summary(run_dir)


def figures(output: str) -> dict[str, float]:
    """What a program has printed in lines of the form `figure NAME VALUE`."""
    lines = [line.split() for line in output.splitlines() if line.startswith("figure ")]
    return {name: float(value) for _, name, value in lines}


def peer_command(
    module: str, *arguments: object, under_lockstep: Path | None = None, python: Path | None = None
) -> list[object]:
    """`under_lockstep` is the directory that holds lockstep's Python package."""
    path = filter(None, [BENCH, under_lockstep, os.environ.get("PYTHONPATH")])
    launch = ["-m", "lockstep"] if under_lockstep else []
    return [
        "env",
        "PYTHONPATH=" + ":".join(map(str, path)),
        python or sys.executable,
        *launch,
        "-m",
        f"peers.{module}",
        *arguments,
    ]


def as_ranks(
    words: Sequence[object], count: int, env: Mapping[str, str] | None = None
) -> list[Command]:
    """The ranks of a job on this machine, as torchrun would start them but without its own cost."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    job = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": str(count),
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        **(env or {}),
    }
    return [Command(words, job | {"RANK": str(r), "LOCAL_RANK": str(r)}) for r in range(count)]
