"""Starts the real programs and reads what they leave behind."""

import contextlib
import csv
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("LOCKSTEP_BUILD_DIR", ROOT / "build")).resolve()
LOCKSTEP = BUILD / "bin" / "lockstep"

# A small run whose result does not depend on how its batches are split.
SGD_MLP = (
    "--dataset synthetic --model-arch mlp --optimizer sgd --learning-rate 0.05 "
    "--global-batch-size 24 --max-steps 20 --seed 7 --threads 1 --limit-val-batches 2"
).split()


def require(available, what):
    """A missing peer is a failure in CI and a skip elsewhere."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not available")


def require_program(name):
    require(shutil.which(name), name)


@dataclass
class Result:
    status: int
    out: str
    err: str

    def expect(self, status):
        assert self.status == status, f"exit status {self.status}\n{self.out}\n{self.err}"
        return self

    @property
    def last_lines(self):
        return "\n".join(self.err.splitlines()[-6:])


class Job:
    """A started command. Leaving the `with` block kills whatever is left of it."""

    sees_one_gpu_unless_asked = False  # With several, leaving --devices out means them all.

    def __init__(self, *command, env=None, **popen):
        if self.sees_one_gpu_unless_asked and "--devices" not in command:
            env = {"CUDA_VISIBLE_DEVICES": 0} | (env or {})
        self._out = tempfile.TemporaryFile()  # noqa: SIM115
        self._err = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [str(word) for word in command],
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            stdin=subprocess.DEVNULL,
            stdout=self._out,
            stderr=self._err,
            start_new_session=True,
            **popen,
        )
        self.pid = self.process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            for child in psutil.Process(self.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
            os.killpg(self.pid, signal.SIGKILL)
            self.process.wait()
        self._out.close()
        self._err.close()

    def so_far(self):
        out, err = (os.pread(file.fileno(), 1 << 24, 0) for file in (self._out, self._err))
        return Result(
            self.process.poll(), out.decode(errors="replace"), err.decode(errors="replace")
        )

    def wait(self, timeout=120):
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            pytest.fail(
                f"still running after {timeout} s\n{self.so_far().out}\n{self.so_far().err}"
            )
        return self.so_far()


def run(*command, timeout=120, **options):
    with Job(*command, **options) as job:
        return job.wait(timeout)


def train(run_dir, *flags, **options):
    """Runs `lockstep train` to a successful end and returns its summary."""
    run(LOCKSTEP, "train", "--run-dir", run_dir, *flags, **options).expect(0)
    return summary(run_dir)


def summary(run_dir):
    return json.loads((Path(run_dir) / "summary.json").read_text())


def metric_rows(run_dir):
    with open(Path(run_dir) / "metrics.csv", newline="") as file:
        return list(csv.DictReader(file))


def files_of(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def weight_distance(run_a, run_b):
    """The largest difference between the final weights of two runs."""
    from safetensors.numpy import load_file

    a, b = (load_file(Path(run_dir) / "model.safetensors") for run_dir in (run_a, run_b))
    assert a.keys() == b.keys()
    return max(float(abs(a[name] - b[name]).max()) for name in a)


def rank_pid(run_dir, rank):
    """The process that last started as this rank."""
    lines = (Path(run_dir) / "logs" / f"rank-{rank}.log").read_text().splitlines()
    return int([line for line in lines if line.startswith("host ")][-1].split("pid ")[1].split()[0])


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} did not hold within {timeout} s"
        time.sleep(0.02)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
