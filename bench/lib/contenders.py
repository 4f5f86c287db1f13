"""The commands with which each contender does a workload, and what one run of them measures."""

import dataclasses
import sys
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lib.hosts import Hosts
from lib.photos import write_photos
from lib.processes import (
    PATIENCE,
    Command,
    Running,
    as_ranks,
    figures,
    peer_command,
    run,
    scratch_directory,
    summary,
)
from lib.workloads import ADAM_RATE, MOMENTUM, SGD_RATE, Workload

LOCKSTEP, LIGHTNING, DDP, COMPILED = "lockstep", "Lightning", "tuned DDP", "torch.compile"
INDEPENDENT, BARE, OPEN_MPI = "independent runs", "bare loop", "Open MPI"
JAX, CHANNELS_LAST, ALONE = "JAX", "channels-last", "itself, alone"
JPEGS = 1280
OUT_OF_TIME = 138  # lockstep's exit status when --max-time stops it.
ALL_CORES = ["env", "-u", "OMP_NUM_THREADS"]  # Running sets it for every command.
SPIN = Command([sys.executable, "-c", "while True: pass"])


@dataclass
class Contenders:
    program: Path
    fashion_mnist: Path | None
    scratch: Path
    cores: list[int]
    patience: float = PATIENCE
    jax_python: Path | None = None

    def rate(self, name: str, work: Workload, hosts: Hosts | None = None) -> float:
        """Samples a second, over all ranks."""
        with scratch_directory() as run_dir:
            output = run(*self._commands(name, work, run_dir, hosts), patience=self.patience)
            if work.from_python or name not in (LOCKSTEP, CHANNELS_LAST, INDEPENDENT):
                return figures(output)["rate"]
            run_dirs = list(run_dir.iterdir()) if name == INDEPENDENT else [run_dir]
            return sum(float(summary(each)["samples_per_second"]) for each in run_dirs)

    def rate_beside(self, busy_processes: int, work: Workload, most_seconds: int) -> float:
        """Samples a second when lockstep chooses its own ranks and threads."""
        with scratch_directory() as run_dir, Running(*[SPIN] * busy_processes):
            words = [
                *ALL_CORES,
                *self.lockstep(work, run_dir, None),
                "--max-time",
                f"{most_seconds}s",
            ]
            run(Command(words, good_statuses=(0, OUT_OF_TIME)), patience=self.patience)
            return float(summary(run_dir)["samples_per_second"])

    def seconds_to_first_step(self, name: str, work: Workload) -> float:
        """To its end. For lockstep, to its exit after that step, which only counts against it."""
        one_step = dataclasses.replace(work, steps=1)
        with (
            scratch_directory() as run_dir,
            Running(*self._commands(name, one_step, run_dir)) as job,
        ):
            while job.busy():
                time.sleep(0.005)
            ended = time.monotonic() if name == LOCKSTEP else figures(job.output())["ended"]
            return ended - job.began

    def megabytes(self, name: str, work: Workload) -> list[float]:
        with scratch_directory() as run_dir, Running(*self._commands(name, work, run_dir)) as job:
            return job.memory_to_the_end()

    def _commands(
        self, name: str, work: Workload, run_dir: Path, hosts: Hosts | None = None
    ) -> list[Command]:
        if name == INDEPENDENT:
            return [
                Command(["taskset", "-c", core, *self.lockstep(work, run_dir / str(core), 1)])
                for core in self.cores
            ]
        if name == CHANNELS_LAST:
            return [Command([*self.lockstep(work, run_dir, work.ranks), "--channels-last"])]
        if name == JAX:
            words = peer_command("jax_mlp", *self._peer_flags(work), python=self.jax_python)
            return [Command([*ALL_CORES, *words])]
        if name == LOCKSTEP and not work.from_python:
            words = self.lockstep(work, run_dir, 1 if hosts else work.ranks)
            return hosts.as_ranks(words) if hosts else [Command(words)]
        module = "lightning_trainer" if name in (LIGHTNING, LOCKSTEP) else "ddp"
        package = self.program.parents[1] / "python" if name == LOCKSTEP else None
        words = peer_command(module, work.name, *self._peer_flags(work), under_lockstep=package)
        words += ["--compile"] if name == COMPILED else []
        cache = {"TORCHINDUCTOR_CACHE_DIR": str(self.program.parents[1] / "torch-compile")}
        return hosts.as_ranks(words) if hosts else as_ranks(words, work.ranks, cache)

    def _peer_flags(self, work: Workload) -> list[object]:
        data = self._data(work)
        return ["--steps", work.steps, *(["--data", data] if data else [])]

    def lockstep(self, work: Workload, run_dir: Path, devices: int | None) -> list[object]:
        """Without `devices`, it is told nothing about ranks or threads."""
        ranks = ["--devices", devices, "--threads", 1] if devices else []
        flags = (
            f"--batch-size {work.batch_size} --seed 1 "
            f"--max-steps {work.steps} --precision {work.precision} "
            f"--accelerator {'gpu' if work.on_gpu else 'cpu'} "
            "--limit-val-batches 0 --enable-checkpointing false"
        ).split()
        return [*self._program(work), *ranks, *flags, "--run-dir", run_dir]

    def _program(self, work: Workload) -> list[object]:
        if work.model == "transformer":
            return [self.program.with_name("char_transformer")]
        if work.as_written:
            return [self.program.with_name("default_layout"), "--model-arch", work.model]
        flags = f"--model-arch {work.model} --optimizer {work.optimizer} --weight-decay 0"
        if work.optimizer == "adam":
            flags += f" --learning-rate {ADAM_RATE}"
        else:
            flags += f" --learning-rate {SGD_RATE} --momentum {MOMENTUM} --nesterov=false"
            flags += f" --image-size {work.image_size} --model-arch-pretrained false"
        words: list[object] = [self.program, "train", *flags.split()]
        data = self._data(work)
        if work.from_jpegs:
            return [*words, "--train-images", data]
        return [*words, "--data-dir", data] if data else [*words, "--dataset", "synthetic"]

    def _data(self, work: Workload) -> Path | None:
        if work.from_jpegs:
            return self._jpegs
        return self.fashion_mnist if work.model in ("mlp", "cnn") else None

    @cached_property
    def _jpegs(self) -> Path:
        write_photos(self.scratch / "jpegs", JPEGS)
        return self.scratch / "jpegs"
