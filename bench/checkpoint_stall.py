"""How long saving 100 MB of state holds training up, beside a synced torch.save of as much."""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import torch

from lib.processes import Command, run

INTERVAL = 30  # Steps; enough for one save to end before the next begins.
SAVES = 5


def lockstep_stalls(program: Path, scratch: Path) -> list[float]:
    flags = f"--max-steps {INTERVAL * SAVES + 1} --checkpoint-every-n-steps {INTERVAL} --threads 1"
    output = run(Command([program, *flags.split(), "--run-dir", scratch / "run"]))
    gaps = [float(line.split()[1]) for line in output.splitlines() if line.startswith("gap ")]
    return gaps[INTERVAL - 1 :: INTERVAL]


def torch_stalls(scratch: Path) -> list[float]:
    state = {name: torch.randn(100_000_000 // 12) for name in ("weight", "exp_avg", "exp_avg_sq")}
    stalls = []
    for number in range(SAVES):
        began = time.perf_counter()
        with open(scratch / f"{number}.pt", "wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())
        stalls.append(time.perf_counter() - began)
    return stalls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lockstep", type=Path, required=True, help="the lockstep program")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    ours: list[list[float]] = []
    theirs: list[float] = []
    for _ in range(arguments.rounds):
        with tempfile.TemporaryDirectory(dir=".") as scratch:
            ours.append(lockstep_stalls(arguments.lockstep.with_name("heavy_state"), Path(scratch)))
            theirs += torch_stalls(Path(scratch))
    reference = statistics.median(theirs)
    for name, stalls in (
        ("torch.save and fsync", theirs),
        ("lockstep", [stall for saves in ours for stall in saves]),
        ("lockstep, a run's first save", [saves[0] for saves in ours]),
    ):
        median = statistics.median(stalls)
        spread = f"{1000 * min(stalls):.0f} to {1000 * max(stalls):.0f}"
        print(
            f"{name:30}{1000 * median:7.1f} ms ({spread})  {median / reference:.2f} of torch.save"
        )


if __name__ == "__main__":
    main()
