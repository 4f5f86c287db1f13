"""What each rank of a Python peer starts with: its work, its batches and its clock."""

import argparse
import dataclasses
import os
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from lib.workloads import GPU_WORKLOADS, WORKLOADS
from peers import data


class Rank:
    """Iterating gives the batches. The first steps are not timed."""

    def __init__(self) -> None:
        parser = argparse.ArgumentParser()
        workloads = WORKLOADS | GPU_WORKLOADS
        parser.add_argument("workload", choices=workloads)
        parser.add_argument("--steps", type=int, required=True)
        parser.add_argument("--data", type=Path)
        parser.add_argument("--compile", action="store_true")
        arguments = parser.parse_args()
        torch.set_num_threads(1)
        torch.manual_seed(1)
        self.work = dataclasses.replace(workloads[arguments.workload], steps=arguments.steps)
        self.compile: bool = arguments.compile
        self.rank, self.ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        self._data = data.load(self.work, arguments.data)
        self._untimed_steps = self.work.untimed_steps
        self._steps_done = 0
        self._timed_from = 0.0

    def __len__(self) -> int:
        return self.work.steps

    def __iter__(self) -> Iterator[data.Batch]:
        self._timed_from = time.monotonic()
        batches = data.shuffled_batches(self._data, self.work.batch_size, self.rank, self.ranks)
        return (next(batches) for _ in range(self.work.steps))

    def _now(self) -> float:
        if self.work.on_gpu:
            torch.cuda.synchronize()
        return time.monotonic()

    def step_done(self) -> None:
        """After the last step, rank 0 prints its figures."""
        self._steps_done += 1
        if self._steps_done == self._untimed_steps:
            self._timed_from = self._now()
        if self._steps_done == self.work.steps and self.rank == 0:
            now = self._now()
            samples = (self.work.steps - self._untimed_steps) * self.work.batch_size * self.ranks
            print(f"\nfigure rate {samples / (now - self._timed_from)}\nfigure ended {now}")
