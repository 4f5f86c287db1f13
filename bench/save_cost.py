"""The share of the training time that the default saves by the clock take."""

import argparse
import csv
import itertools
import time
from pathlib import Path

import psutil  # type: ignore[import-untyped]

from lib.markdown import table
from lib.processes import Command, Running, scratch_directory

ENDLESS = "--max-epochs -1 --checkpoint-every-n-epochs 0 --threads 1 --limit-val-batches 0".split()


def measure(words: list[object]) -> list[str]:
    """Waits for a second save, so that the interval follows from a cost that was measured."""
    with (
        scratch_directory() as run_dir,
        Running(Command([*words, *ENDLESS, "--run-dir", run_dir])) as job,
    ):
        log = run_dir / "logs/rank-0.log"
        moments: list[float] = []
        threads: dict[int, float] = {}
        while job.busy() and (len(moments) < 2 or time.monotonic() < moments[-1] + 10):
            time.sleep(0.05)
            text = log.read_text() if log.exists() else ""
            if text.count("saving ") > len(moments):
                moments.append(time.monotonic())
            if len(moments) == 1:
                rank = psutil.Process(int(text.split("pid ")[1].split()[0]))
                threads |= {one.id: one.user_time + one.system_time for one in rank.threads()}
                for lasting in (
                    one.id for one in rank.threads() if time.monotonic() > moments[0] + 30
                ):
                    threads.pop(lasting, None)
        rows = list(csv.DictReader((run_dir / "system.csv").read_text().splitlines()))
    stalls = [
        (float(row["time"]) - float(before["time"])) * float(row["checkpoint_share"])
        for before, row in itertools.pairwise(rows)
    ]
    stall, writing, interval = sum(stalls) / 2, sum(threads.values()), moments[1] - moments[0]
    return [
        f"{interval:.0f}",
        f"{stall:.3f}",
        f"{writing:.2f}",
        f"{(stall + writing) / interval:.2%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lockstep", type=Path, required=True, help="the lockstep program")
    program = parser.parse_args().lockstep
    rows = [
        ["`mlp`", *measure([program, "train", "--dataset", "synthetic"])],
        ["1 GB", *measure([program.with_name("heavy_state"), "--megabytes", 1000])],
    ]
    heads = [
        "State",
        "Seconds between saves",
        "Training waits",
        "The writer's processor time",
        "Both",
    ]
    print(table("Saves by the clock", heads, rows))


if __name__ == "__main__":
    main()
