"""How lockstep's costs grow with ranks, hosts and steps. docs/performance.md has the method."""

import argparse
import dataclasses
import os
import statistics
from pathlib import Path

from lib import all_reduce, hosts, rank_cost
from lib.choices import some_of
from lib.contenders import LOCKSTEP, Contenders
from lib.markdown import number, table
from lib.processes import Command, Running, run, scratch_directory, summary
from lib.scaling_model import PARAMETERS, Network, efficiency
from lib.workloads import RANKS, WORKLOADS

SAME_ANSWER = (
    "--dataset synthetic --model-arch mlp --drop-prob 0.2 --deterministic --global-batch-size 64 "
    "--micro-batch-size 2 --max-steps 5 --seed 1 --limit-val-batches 0 --accelerator cpu"
)
MODELLED_RANKS = (4, 8, 32, 128, 512)
ETHERNET = Network(latency=30e-6, bandwidth=25e9 / 8)
COST_HEADS = [
    "Ranks",
    "One rank's weights",
    "Start-up, CPU s",
    "Start-up, bytes",
    "Sockets",
    "Waiting, of a core",
    "Heartbeats a second",
    "Their bytes",
]


def weights(program: Path, ranks: int, nodes: hosts.Hosts | None = None) -> str:
    with scratch_directory() as run_dir:
        words = [program, "train", *SAME_ANSWER.split(), "--run-dir", run_dir]
        run(*(nodes.as_ranks(words, ranks) if nodes else [Command([*words, "--devices", ranks])]))
        return str(summary(run_dir)["weights_sha256"])


def costs(program: Path, counts: list[int], nodes: hosts.Hosts | None = None) -> list[list[object]]:
    reference, rows = weights(program, 1), []
    for ranks in counts:
        if weights(program, ranks, nodes) != reference:
            raise SystemExit(f"error: {ranks} ranks ended with other weights than one rank")
        with scratch_directory() as scratch:
            cost = rank_cost.measure(program, ranks, scratch, nodes)
        start = [f"{cost.start_seconds:.2f}", f"{cost.start_bytes:,}", cost.sockets]
        heartbeats = map(number, (cost.packets_a_second, cost.bytes_a_second))
        rows.append([ranks, "yes", *start, f"{cost.waiting_share:.2%}", *heartbeats])
    return rows


def with_ranks(arguments: argparse.Namespace) -> str:
    counts = [count for count in (2, 4, 8, 16, 32) if count <= arguments.ranks]
    return table("A rank other than 0, on one host", COST_HEADS, costs(arguments.lockstep, counts))


def with_hosts(arguments: argparse.Namespace) -> str:
    counts = [count for count in (2, 4, 8) if count <= arguments.ranks]
    with hosts.started(counts[-1]) as nodes:
        rows = costs(arguments.lockstep, counts, nodes)
    return table("A rank other than 0, each on a simulated host", COST_HEADS, rows)


def with_steps(arguments: argparse.Namespace) -> str:
    flags = f"--devices {RANKS} --threads 1 --accelerator cpu --max-steps {arguments.steps}"
    with scratch_directory() as run_dir:
        words = [arguments.lockstep.with_name("tiny_run"), *flags.split(), "--run-dir", run_dir]
        with Running(Command(words)) as running:
            samples = running.memory_to_the_end()
        epochs = summary(run_dir)["epoch"]
    return memory_table(f"Memory over {arguments.steps:,} steps and {epochs} epochs", samples)


def from_python(arguments: argparse.Namespace) -> str:
    work = dataclasses.replace(WORKLOADS["python-mlp"], steps=arguments.steps // 4)
    with scratch_directory() as scratch:
        samples = Contenders(arguments.lockstep, None, scratch, []).megabytes(LOCKSTEP, work)
    return memory_table(f"Memory over {work.steps:,} steps of a Lightning script", samples)


def memory_table(title: str, samples: list[float]) -> str:
    if len(samples) < 10:
        raise SystemExit("error: the run was too short to watch\n  fix: raise --steps")
    tenths = [samples[len(samples) * i // 10 : len(samples) * (i + 1) // 10] for i in range(10)]
    return table(
        title,
        ["Tenth of the time", *map(str, range(1, 11))],
        [["MB (PSS)", *(f"{statistics.median(tenth):.1f}" for tenth in tenths)]],
    )


def modelled(arguments: argparse.Namespace) -> str:
    large = all_reduce.SIZES["25 MB"]
    with hosts.started(2) as nodes:
        times = all_reduce.with_lockstep(arguments.lockstep, [4, large], 0.2, nodes)
    measured = Network.from_two_nodes(times[0] / 1e6, times[1] / 1e6, large)
    rows = []
    with scratch_directory() as scratch:
        cores = sorted(os.sched_getaffinity(0))[:RANKS]
        contenders = Contenders(arguments.lockstep, None, scratch, cores)
        for model in PARAMETERS:
            work = dataclasses.replace(WORKLOADS[model], steps=WORKLOADS[model].steps // 3)
            step = RANKS * work.batch_size / contenders.rate(LOCKSTEP, work)
            for origin, network in (("measured", measured), ("assumed", ETHERNET)):
                link = f"{number(network.latency * 1e6)} µs, {number(network.bandwidth / 1e9)} GB/s"
                shares = [efficiency(model, step, ranks, network) for ranks in MODELLED_RANKS]
                cells = [f"{share:.0%}" for share in shares]
                rows.append([model, number(1000 * step), f"{link} ({origin})", *cells])
    heads = ["Work", "ms a step", "Network", *(f"{ranks} ranks" for ranks in MODELLED_RANKS)]
    return table("Efficiency: a model, not a measurement", heads, rows)


PARTS = {
    "ranks": with_ranks,
    "hosts": with_hosts,
    "steps": with_steps,
    "python": from_python,
    "model": modelled,
}


def main() -> None:
    parser = argparse.ArgumentParser("./dev bench growth", description=__doc__)
    add = parser.add_argument
    add("--lockstep", type=Path, required=True, help="the lockstep program")
    add("--only", type=some_of(PARTS), metavar="A,B", help=f"of {', '.join(PARTS)}")
    add("--ranks", type=int, default=32, help="the most to start (default: 32)")
    add("--steps", type=int, default=200_000, help="over which to watch memory (default: 200000)")
    arguments = parser.parse_args()
    if arguments.ranks < 2:
        parser.error("--ranks must be at least 2")
    for part in arguments.only or PARTS:
        if part in ("hosts", "model") and not hosts.available():
            print(f"Left out: {part}, since {hosts.NEEDS}.\n")
        else:
            print(PARTS[part](arguments), end="", flush=True)


if __name__ == "__main__":
    main()
