"""Measures lockstep beside Lightning, tuned DDP, torch.compile, JAX and Open MPI, taking turns.

Prints Markdown tables, and adds the figures to a JSON file. docs/performance.md has the method.
"""

import argparse
import contextlib
import dataclasses
import os
import re
import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path

from lib import all_reduce, hosts
from lib.choices import some_of
from lib.contenders import BARE, COMPILED, DDP, JAX, LIGHTNING, LOCKSTEP, OPEN_MPI, Contenders
from lib.markdown import number
from lib.processes import Command, Failed, figures, peer_command, run, scratch_directory
from lib.results import Results, default_file
from lib.rows import PEAK, ROWS, TOO_SLOW_BY_DEFAULT, Row
from lib.tables import report
from lib.workloads import RANKS, WORKLOADS

TRAINERS = {
    "lockstep": LOCKSTEP,
    "lightning": LIGHTNING,
    "ddp": DDP,
    "compile": COMPILED,
    "jax": JAX,
}
OVERHEAD_STEPS = 20_000
CROWDED_STEPS, CROWDED_SECONDS = 3000, 10  # Whichever ends the run first.


def measure(
    row: Row, name: str, contenders: Contenders, length: float, nodes: hosts.Hosts | None
) -> dict[str, float]:
    """One run's figures, by the suffix of their key in the results."""
    if row.kind == "all-reduce":
        sizes = list(all_reduce.SIZES.values())
        times = (
            all_reduce.with_lockstep(contenders.program, sizes, length)
            if name == LOCKSTEP
            else all_reduce.with_open_mpi(sizes, length)
        )
        return {f"/{size}": time for size, time in zip(all_reduce.SIZES, times, strict=True)}
    if row.kind == "overhead":
        with scratch_directory() as run_dir:
            flags = ["--max-steps", max(10, round(length * OVERHEAD_STEPS)), "--run-dir", run_dir]
            flags += ["--accelerator", "cpu", *(["--bare"] if name == BARE else [])]
            program = contenders.program.with_name("trainer_overhead")
            return {"": figures(run(Command([program, *flags])))["microseconds"]}
    work = WORKLOADS[row.workload]
    if row.kind == "start-up":
        return {"": contenders.seconds_to_first_step(name, work)}
    if row.kind == "memory":
        work = dataclasses.replace(work, steps=max(5, round(length * work.steps / 3)))
        return {"": max(contenders.megabytes(name, work))}
    if row.kind == "crowded":
        work = dataclasses.replace(work, steps=max(2, round(length * CROWDED_STEPS)))
        busy_processes = row.busy_processes if name == LOCKSTEP else 0
        seconds = max(CROWDED_SECONDS, round(length * CROWDED_SECONDS))
        return {"": contenders.rate_beside(busy_processes, work, seconds)}
    work = dataclasses.replace(work, steps=max(2, round(length * work.steps)))
    return {"": contenders.rate(name, work, nodes)}


def entrants(row: Row, chosen: list[str] | None) -> list[str]:
    """A baseline that is no other trainer goes wherever lockstep does."""
    if chosen is None:
        return [LOCKSTEP, *row.targets]
    names = [TRAINERS[word] for word in chosen]
    return [
        name
        for name in (LOCKSTEP, *row.possible_peers)
        if (name if name in TRAINERS.values() else LOCKSTEP) in names
    ]


def obstacle(row: Row, name: str, contenders: Contenders) -> str:
    if name == JAX and not (contenders.jax_python and contenders.jax_python.exists()):
        return "JAX is not installed"
    if row.kind == "cluster" and not hosts.available():
        return hosts.NEEDS
    return "mpicc is not installed" if name == OPEN_MPI and not shutil.which("mpicc") else ""


def measure_row(
    key: str, contenders: Contenders, arguments: argparse.Namespace, results: Results, began: str
) -> None:
    row, names = ROWS[key], entrants(ROWS[key], arguments.contenders)
    for name in [name for name in names if obstacle(row, name, contenders)]:
        results.of(key, name, began).absent = obstacle(row, name, contenders)
        names.remove(name)
    needs_hosts = row.kind == "cluster" and names
    with hosts.started(RANKS) if needs_hosts else contextlib.nullcontext() as nodes:
        for _ in range(1 if row.kind == "memory" else arguments.rounds):
            for name in list(names):
                try:
                    measured = measure(row, name, contenders, arguments.length, nodes)
                except Failed as failure:
                    if name != COMPILED:
                        raise
                    print(str(failure)[-2000:], file=sys.stderr)
                    results.of(key, name, began).absent = "does not run"
                    names.remove(name)
                    continue
                for suffix, value in measured.items():
                    results.of(key + suffix, name, began).values.append(value)
                print(f"{key}, {name}:", *map(number, measured.values()), file=sys.stderr)
            names = names[1:] + names[:1]  # So that none always runs on the coolest processor.


def parse_arguments() -> argparse.Namespace:
    parts = [*ROWS, PEAK]
    parser = argparse.ArgumentParser("./dev bench", description=__doc__)
    add = parser.add_argument
    add("--lockstep", type=Path, required=True, help="the lockstep program")
    add("--data-dir", type=Path, help="Fashion-MNIST's files (default: synthetic images)")
    add("--jax-python", type=Path, help="a Python with JAX (default: JAX is left out)")
    add("--only", type=some_of(parts), metavar="A,B", help=f"of {', '.join(parts)}")
    add("--contenders", type=some_of(TRAINERS), metavar="A,B", help=f"of {', '.join(TRAINERS)}")
    add("--rounds", type=int, default=3, help="runs of each contender (default: 3)")
    add("--length", type=float, default=1, help="multiplies the steps of each run (default: 1)")
    add("--output", type=Path, help="the JSON file to add to (default: bench.json in the build)")
    add("--merge", type=Path, nargs="*", metavar="FILE", help="add these, and measure nothing")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not 0 < arguments.length <= 1000:
        parser.error("--rounds must be at least 1, and --length above 0 and at most 1000")
    arguments.lockstep = arguments.lockstep.absolute()
    arguments.only = arguments.only or [part for part in parts if part not in TOO_SLOW_BY_DEFAULT]
    arguments.output = arguments.output or default_file(arguments.lockstep)
    return arguments


def processor() -> str:
    text = Path("/proc/cpuinfo").read_text()
    found = [re.search(rf"^{key}\s*: (.*)", text, re.M) for key in ("model name", "cpu family")]
    return ", family ".join(match[1] for match in found if match) or os.uname().machine


def measure_all(arguments: argparse.Namespace, results: Results) -> None:
    cores = sorted(os.sched_getaffinity(0))[:RANKS]
    if len(cores) < RANKS:
        raise SystemExit(f"error: this process has one core\n  fix: give it {RANKS}")
    os.sched_setaffinity(0, cores)
    results.take(Results(processor()))
    began = datetime.now(UTC).isoformat(timespec="seconds")
    with scratch_directory() as scratch:
        contenders = Contenders(
            arguments.lockstep, arguments.data_dir, scratch, cores, jax_python=arguments.jax_python
        )
        for key in arguments.only:
            if key == PEAK:
                results.peak = figures(run(Command(peer_command("peak"))))
            else:
                measure_row(key, contenders, arguments, results, began)
            results.write(arguments.output)


def main() -> None:
    arguments = parse_arguments()
    results = Results.read(arguments.output) if arguments.output.exists() else Results()
    if arguments.merge is None:
        measure_all(arguments, results)
    for file in arguments.merge or []:
        results.take(Results.read(file))
        results.write(arguments.output)
    print(f"\n{report(results)}", end="")
    print(f"The figures are in {arguments.output}.", file=sys.stderr)


if __name__ == "__main__":
    main()
