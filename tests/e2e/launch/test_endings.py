"""A job ends and says why, even where its files or its output block, and after MPI has started."""

import contextlib
import fcntl
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from harness import LOCKSTEP, ROOT, Job, alive, rank_pid, require, require_program, run, wait_until
from scenarios import command, play

ENDLESS = "--max-epochs -1 --max-steps 100000000 --log-every-n-steps 1 --timeout 3"
# `lockstep run` holds some megabytes of output, which training alone would be slow to fill.
CHATTY_RUN = [LOCKSTEP, "run", "sh", "-c", '(sleep 3; yes) & exec "$@"', "sh"]


@pytest.fixture
def disk():
    """A small file system that nothing else uses."""
    require(os.geteuid() == 0 and Path("/dev/loop-control").exists(), "root, for a loop device")
    require_program("mkfs.ext4")
    run("mkfs.ext4", "-q", "image", "32M").expect(0)
    path = Path("disk").resolve()
    path.mkdir()
    run("mount", "-o", "loop", "image", path).expect(0)
    yield path
    run("umount", "--lazy", path).expect(0)


@contextlib.contextmanager
def frozen(disk):
    assert disk.is_mount()
    run("fsfreeze", "--freeze", disk).expect(0)
    try:
        yield
    finally:
        run("fsfreeze", "--unfreeze", disk).expect(0)


def holds_on(pid):
    """It is alive, and not just because the kernel will not let a thread leave a frozen write."""
    with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
        states = [file.read_text() for file in Path(f"/proc/{pid}/task").glob("*/stat")]
        return any(state.rsplit(") ")[-1][0] not in "DZ" for state in states)
    return False


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_frozen_file_system(disk, ranks):
    with Job(*command("fault", f"{ENDLESS} --devices {ranks} --run-dir {disk}/run")) as job:
        wait_until((disk / "run/checkpoints/last").exists)
        processes = {job.pid, *(rank_pid(disk / "run", rank) for rank in range(ranks))}
        with frozen(disk):
            wait_until(lambda: "error: " in job.so_far().err, timeout=20)
            wait_until(lambda: not any(map(holds_on, processes)), timeout=25)
            assert ranks == 1 or not alive(job.pid)
        result = job.wait(20).expect(1)
    assert result.err.count("error: ") == 1
    assert "made no progress for 3 s" in result.err


@pytest.mark.parametrize(
    ("launcher", "ranks", "both_streams"),
    [([], 1, False), ([], 2, True), pytest.param([], 2, False, marks=pytest.mark.slow),
     pytest.param(CHATTY_RUN, 1, False, marks=pytest.mark.slow)],
)  # fmt: skip
def test_output_that_nobody_reads(launcher, ranks, both_streams):
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    flags = f"{ENDLESS} --devices {ranks} --enable-checkpointing false"
    words = [str(word) for word in [*launcher, *command("fault", flags)]]
    with open("errors", "w") as errors:
        job = subprocess.Popen(words, stdout=writer, stderr=writer if both_streams else errors)
    try:
        assert job.wait(40) == 1
    finally:
        job.kill()
        os.close(reader)
        os.close(writer)
    told = Path("run/logs/rank-0.log" if both_streams else "errors").read_text()
    assert "rank 0 is blocked in a write to standard output" in told
    assert not any(alive(rank_pid("run", rank)) for rank in range(ranks))


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_second_main_is_an_error(ranks):
    result = play("fault", f"--devices {ranks} --variant second-main", timeout=60).expect(2)
    assert result.err.count("lockstep::main was called a second time") == 1


# As the libraries under MPI do on InfiniBand and Omni-Path.
TAKES_THE_SIGNAL = """
#include <mpi.h>
#include <signal.h>
int MPI_Init_thread(int* count, char*** words, int wanted, int* given) {
  const int status = PMPI_Init_thread(count, words, wanted, given);
  signal(SIGSEGV, SIG_DFL);
  return status;
}
"""


def test_a_crash_is_reported_though_mpi_took_the_signal():
    require_program("mpicc")
    Path("init.c").write_text(TAKES_THE_SIGNAL)
    source = ROOT / "src/engine/comm/mpi_plugin/mpi_plugin.c"
    compile_it = ["mpicc", "-shared", "-fPIC", source, "init.c", "-o", "plugin.so"]
    run("env", "-i", "PATH=/usr/bin:/bin", *compile_it).expect(0)
    mpirun = "mpirun --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo -n 2".split()
    crash = command("fault", f"--backend mpi --variant signal-{signal.SIGSEGV}")
    env = {"LOCKSTEP_MPI_PLUGIN": Path("plugin.so").resolve(), "OMPI_MCA_mpi_yield_when_idle": 1}
    result = run(*mpirun, *crash, env=env)
    assert result.status != 0
    assert "at step 3 (training step): crashed with SIGSEGV" in result.err
