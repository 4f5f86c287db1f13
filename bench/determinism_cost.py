"""The cost of --deterministic on two ranks, at equal micro-batch size, in interleaved runs."""

import argparse
import statistics
from pathlib import Path

from lib.processes import train

# The model, the micro-batch size within a global batch of 128, and the steps of one run.
WORK = [("cnn", 64, 60), ("cnn", 32, 60), ("mlp", 64, 1000), ("mlp", 32, 1000)]


def rate(program: Path, flags: str) -> float:
    common = "--dataset synthetic --devices 2 --threads 1 --global-batch-size 128 --seed 1"
    common += " --limit-val-batches 0 --enable-checkpointing false"
    return float(train(program, *f"{common} {flags}".split())["samples_per_second"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lockstep", type=Path, required=True, help="the lockstep program")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    for model, micro, steps in WORK:
        flags = f"--model-arch {model} --micro-batch-size {micro} --max-steps {steps}"
        costs = [
            rate(arguments.lockstep, flags) / rate(arguments.lockstep, f"{flags} --deterministic")
            - 1
            for _ in range(arguments.rounds)
        ]
        spread = f"{min(costs):+.0%} to {max(costs):+.0%}"
        print(f"{model}, micro-batches of {micro}: {statistics.median(costs):+.0%} time ({spread})")


if __name__ == "__main__":
    main()
