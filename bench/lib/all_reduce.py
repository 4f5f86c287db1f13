"""Microseconds an all-reduce of floats, by lockstep's engine and by Open MPI's MPI_Allreduce."""

from collections.abc import Sequence
from pathlib import Path

from lib.hosts import Hosts
from lib.processes import BENCH, Command, figures, run, scratch_directory
from lib.workloads import RANKS

SIZES = {
    "4 KB": 4_000,
    "32 KB": 32_000,
    "256 KB": 256_000,
    "1 MB": 1_000_000,
    "4 MB": 4_000_000,
    "25 MB": 25_000_000,
    "100 MB": 100_000_000,
}


def plan(sizes: Sequence[int], effort: float) -> list[int]:
    """The programs' arguments: for each size, the floats and how often to sum them."""
    repeats = [max(2, round(effort * min(5000, 1e9 / size))) for size in sizes]
    return [word for size, n in zip(sizes, repeats, strict=True) for word in (size // 4, n)]


def microseconds(sizes: Sequence[int], *commands: Command) -> list[float]:
    measured = figures(run(*commands))
    return [measured[str(size // 4)] for size in sizes]


def with_lockstep(
    program: Path, sizes: Sequence[int], effort: float, hosts: Hosts | None = None
) -> list[float]:
    words = [program.with_name("all_reduce"), 1 if hosts else RANKS, *plan(sizes, effort)]
    return microseconds(sizes, *(hosts.as_ranks(words, RANKS) if hosts else [Command(words)]))


def with_open_mpi(sizes: Sequence[int], effort: float) -> list[float]:
    with scratch_directory() as scratch:
        run(
            Command(
                ["mpicc", "-O2", BENCH / "programs/all_reduce_mpi.c", "-o", scratch / "program"]
            )
        )
        mpirun = f"mpirun -n {RANKS} --allow-run-as-root --mca pml ob1 --mca btl self,vader".split()
        return microseconds(sizes, Command([*mpirun, scratch / "program", *plan(sizes, effort)]))
