"""One call of fit, validate, test or predict on a rank, from before its set-up to its teardown."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from .. import seeding
from ..collectives import Collectives
from ..errors import UsageError
from ..native import engine
from ..options import Options
from . import hyperparameters
from .checkpoints import Checkpoints, Files
from .lightning_files import LightningFiles
from .tensors import Tensors

if TYPE_CHECKING:
    from .training import Training

SHARDING = ("zero1", "zero2", "fsdp")


def is_checkpoint_directory(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and os.path.isfile(
        os.path.join(path, "manifest.json")
    )


class Session:
    def __init__(
        self,
        trainer: Any,
        job: engine.Job,
        options: Options,
        setup: dict[str, Any],
        *,
        is_trial: bool = False,
    ) -> None:
        """`setup` is for `CallSetup`. A trial, as the Tuner's, writes nothing and may diverge."""
        self._trainer = trainer
        self._job = job
        self._options = options
        self._setup = setup
        self.is_trial = is_trial
        self.ranks = Collectives(job)
        self.tensors = Tensors(trainer)
        self.call = engine.Call(job, options.native(), self.tensors, engine.CallSetup(**setup))
        self.shards = options["strategy"] in SHARDING and job.world_size > 1
        self.is_exact = bool(options["deterministic"])
        self.checkpoints = Checkpoints(trainer, self, None)
        self.lightning_files = LightningFiles(trainer, None)
        self.training: Training | None = None
        self.seed_of_setup = 0
        self.is_in_stage = False
        self.is_resumed = False
        self.has_fitted = False
        self.unpublished: set[str] = set()
        self.published: set[str] = set()
        self.leave_loop()

    @property
    def is_replaying(self) -> bool:
        """Whether the run's checkpoint has still to be loaded for the last time."""
        return self.checkpoints.files is not None

    def leave_loop(self) -> None:
        self.call.enter(False, False)

    def open_fit(self, ckpt_path: object) -> None:
        """Collective."""
        trainer = self._trainer
        recorded, free = hyperparameters.record(trainer.lightning_module, trainer.datamodule)
        named = self.ranks.broadcast(
            "fit()", str(ckpt_path) if is_checkpoint_directory(ckpt_path) else ""
        )
        files = self.call.open_fit(named, recorded, free)
        self.is_resumed = files is not None
        self.checkpoints = Checkpoints(trainer, self, files)
        keeps_journal = (
            self._setup["is_resumed_by_itself"]
            and self._setup["run_dir"] is not None
            and self.ranks.rank == 0
        )
        self.lightning_files = LightningFiles(trainer, self.call.fit_dir if keeps_journal else None)
        if self.is_resumed:
            self.lightning_files.keep_versions(self.checkpoints.own["files"])
        self.leave_loop()

    def files_to_start_from(self, ckpt_path: object) -> Files | None:
        """The run's own checkpoint beats a `.ckpt`."""
        if self._trainer.state.fn == "fit":
            return self.checkpoints.files
        if not self.ranks.broadcast("reading a checkpoint", is_checkpoint_directory(ckpt_path)):
            return None
        files = self.call.read_checkpoint(str(ckpt_path))
        self.leave_loop()
        return files

    def before_setup(self) -> None:
        """All ranks and all starts must make the same data in `setup`."""
        if self._setup["stated_seed"] is None:
            seeding.seed_script(engine.derive_seed(self.call.seed, seeding.Use.SETUP, 0, 0))
        self.call.enter(True, self._options["timeout"] is not None)

    def after_setup(self) -> None:
        """Collective. The script may have seeded each rank by itself."""
        self.seed_of_setup = torch.initial_seed() % seeding.SEEDS
        self.call.start_weights()

    def publish(self, metrics: dict[str, Any], *, to_loggers: bool) -> None:
        if not metrics or self._setup["run_dir"] is None:
            return
        scalars = {
            name: float(value)
            for name, value in metrics.items()
            if name not in self.unpublished
            and (
                isinstance(value, int | float)
                or (isinstance(value, torch.Tensor) and value.numel() == 1)
            )
        }
        self.published.update(scalars)
        self.call.publish(scalars, to_loggers)

    @contextlib.contextmanager
    def for_loop(self) -> Iterator["Session"]:
        """This one or, for a loop that a callback runs before the call's own, a trial."""
        if self.is_in_stage and self.training is None:
            try:
                yield self
            except BaseException:
                self.call.untime()
                raise
            self.leave_loop()
            return
        if self.training is not None:
            raise UsageError(
                "a loop was started from a hook of the fit loop",
                "call fit, validate, test and predict one after another",
            )
        setup = {**self._setup, "run_dir": None, "stated_seed": self.call.seed}
        trial = Session(
            self._trainer, self._job, self._options.changed(init_weights=None), setup, is_trial=True
        )
        trial.is_in_stage = True
        if self._trainer.state.fn == "fit":
            trial.open_fit(None)
        self._trainer.strategy.session = trial
        try:
            yield trial
        finally:
            self._trainer.strategy.session = self
            trial.call.close()
            self.call.show_run()
            self.leave_loop()

    def fit(self, training: "Training", request: engine.FitRequest) -> None:
        trainer = self._trainer
        self.checkpoints.describe(request)
        request.saves = (
            self._setup["run_dir"] is not None
            and self._options["enable_checkpointing"] is not False
        )
        self.training = training
        with contextlib.ExitStack() as undo:
            undo.callback(setattr, self, "training", None)
            if self.shards:
                undo.callback(self.tensors.own_memory)
                if self._options["strategy"] == "fsdp":
                    undo.enter_context(self.tensors.as_blocks(trainer._launch.sharded_blocks))
            if request.saves and self._setup["is_resumed_by_itself"]:
                request.saves_within_validation = self.is_resumed or self.checkpoints.try_out(
                    training
                )
                undo.enter_context(self.lightning_files.reusing_names())
            self.call.fit(request)
        self.has_fitted = True

    @property
    def run_dir(self) -> Path | None:
        return None if self._setup["run_dir"] is None else self.call.run_dir
