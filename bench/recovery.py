"""How soon `mlp` trains again after one of three nodes is lost, beside torchrun's restart."""

import argparse
import contextlib
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from lib import hosts as testcluster
from lib.markdown import table
from lib.processes import BENCH, Failed, Running, run, scratch_directory

TIMEOUT = 3
MEETING = "--nnodes 2:3 --rdzv-backend c10d --rdzv-endpoint node1:29400 --rdzv-id bench".split()


def moment_of(event: Callable[[], object], jobs: list[Running]) -> float:
    began = time.monotonic()
    while not event():
        if not all(job.busy() for job in jobs) or time.monotonic() - began > 300:
            raise Failed("".join(job.output() for job in jobs) + "\nerror: it did not recover")
        time.sleep(0.01)
    return time.monotonic()


def recover(
    hosts: testcluster.Hosts, words: list[object], verdict: str, steps: Callable[[], int]
) -> tuple[float, float]:
    """The seconds from the loss to the verdict, and from there to the first new step."""
    with contextlib.ExitStack() as stack:
        commands = [hosts.on(node, words, GLOO_SOCKET_IFNAME="eth0") for node in range(3)]
        jobs = [stack.enter_context(Running(command)) for command in commands]
        moment_of(lambda: steps() > 300, jobs)
        lost = time.monotonic()
        run(hosts.control("kill-node", "node3"))
        noticed = moment_of(lambda: verdict in jobs[0].output() + jobs[1].output(), jobs[:2])
        reached = steps()
        going = moment_of(lambda: steps() > reached, jobs[:2])
    run(hosts.control("heal", "node3"))
    return noticed - lost, going - noticed


def rows_in(file: Path) -> Callable[[], int]:
    return lambda: file.read_bytes().count(b"\n") if file.exists() else 0


def under_lockstep(hosts: testcluster.Hosts, program: Path, scratch: Path) -> tuple[float, float]:
    flags = f"--dataset synthetic --global-batch-size 192 --max-epochs -1 --timeout {TIMEOUT}"
    flags += " --log-every-n-steps 1 --limit-val-batches 0 --threads 1"
    words = [program, "run", *MEETING, program, "train", *flags.split(), "--run-dir", scratch]
    return recover(hosts, list(words), "has not answered", rows_in(scratch / "metrics.csv"))


def under_torchrun(hosts: testcluster.Hosts, scratch: Path, tuning: str) -> tuple[float, float]:
    launch = ["env", f"PYTHONPATH={BENCH}", sys.executable, "-m", "torch.distributed.run", *MEETING]
    flags = ["--max-restarts", 9, "--rdzv-conf", tuning, "-m", "peers.elastic", scratch, TIMEOUT]
    return recover(hosts, [*launch, *flags], "Timed out", rows_in(scratch / "steps"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lockstep", type=Path, required=True, help="the lockstep program")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if not testcluster.available():
        sys.exit(testcluster.NEEDS)
    tuning = "last_call_timeout=1,keep_alive_interval=1,keep_alive_max_attempt=3"
    contenders: dict[str, Callable[[testcluster.Hosts, Path], tuple[float, float]]] = {
        "lockstep run": lambda hosts, scratch: under_lockstep(hosts, arguments.lockstep, scratch),
        "torchrun": lambda hosts, scratch: under_torchrun(hosts, scratch, tuning),
    }
    found: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
    with testcluster.started(3) as hosts:
        for _ in range(arguments.rounds):
            for name, contender in contenders.items():
                with scratch_directory() as scratch:
                    found[name].append(contender(hosts, scratch))
    rows = [
        [
            name,
            *(
                f"{statistics.median(x):.1f} ({min(x):.1f} to {max(x):.1f})"
                for x in zip(*each, strict=True)
            ),
        ]
        for name, each in found.items()
    ]
    print(table("Seconds", ["", "To the verdict", "From there to a new step"], rows))


if __name__ == "__main__":
    main()
