"""What successive halving saves and loses against the full grid: 27 mlp trials on Fashion-MNIST."""

import argparse
import csv
import tempfile
from pathlib import Path

from lib.processes import Command, run

GRID = ["learning-rate=0.0001,0.001,0.01", "drop-prob=0,0.2,0.5", "weight-decay=0,0.0001,0.001"]
VALIDATIONS = 18


def sweep(arguments: argparse.Namespace, *flags: str) -> tuple[float, int]:
    """The best trial's accuracy, and the steps that all trials ran."""
    interval = arguments.steps // VALIDATIONS
    train = f"train --model-arch mlp --seed {arguments.seed} --threads 1 --lr-schedule cosine"
    train += f" --max-steps {interval * VALIDATIONS} --val-check-interval {interval}"
    train += " --check-val-every-n-epoch 0 --num-sanity-val-steps 0 --enable-checkpointing false"
    data = ["--data-dir", str(arguments.data_dir)] if arguments.data_dir else []
    with tempfile.TemporaryDirectory() as scratch:
        command = [arguments.lockstep, "sweep", "--sweep-dir", scratch, "--metric", "val_accuracy"]
        command += ["--at-once", "2", *(f"--param={values}" for values in GRID), *flags]
        command += ["--", arguments.lockstep, *train.split(), *data]
        run(Command(command))
        with Path(scratch, "leaderboard.csv").open(newline="") as file:
            rows = list(csv.DictReader(file))
    if failed := [row["cause"] for row in rows if row["status"] == "failed"]:
        raise SystemExit(f"a trial failed: {failed[0]}")
    return float(rows[0]["val_accuracy"]), sum(int(row["step"]) for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lockstep", type=Path, required=True, help="the lockstep program")
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--steps", type=int, default=1800, help="of a trial that is not stopped")
    parser.add_argument("--seed", type=int, default=1, help="of every trial")
    parser.add_argument("--orders", type=int, default=3, help="sweeps with halving, seeds 0, 1...")
    arguments = parser.parse_args()
    best, all_steps = sweep(arguments)
    print(f"full grid: accuracy {best:.2%} in {all_steps} steps", flush=True)
    for seed in range(arguments.orders):
        found, steps = sweep(arguments, "--halving", "--seed", str(seed))
        print(
            f"halving, seed {seed}: accuracy {found:.2%} ({100 * (found - best):+.2f} points)"
            f" in {steps} steps ({steps / all_steps:.1%})",
            flush=True,
        )


if __name__ == "__main__":
    main()
