"""What the engine's fit loop calls: Lightning's hooks in order, with its counters kept true."""

import contextlib
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from .. import metric_states
from ..errors import UsageError
from ..native import engine
from ..replacing import replaced
from . import data, progress
from . import lightning_names as names
from .evaluation import refuse_dataloader_iter
from .hooks import Hooks, overrides
from .optimization import Optimization
from .outputs import Outputs
from .results import Results
from .training_data import TrainingData, Turn

if TYPE_CHECKING:
    from .session import Session


class FitLoop(names.FitLoop):  # type: ignore[misc]
    members: list[data.Member] = []  # noqa: RUF012
    batches_a_round = 1

    def setup_data(self) -> None:
        data.set_up(self, super().setup_data)

    def choose_batching(self) -> None:
        """The loaders may have been set up before this session began."""
        self.trainer.strategy.batches_a_round(self.members[0], is_training=True)

    def _load_combined_loader_states(self) -> None:
        """`Training` does, once the stand-ins have gone."""

    def run(self) -> None:
        with self.trainer.strategy.session.for_loop() as session:
            if session.is_replaying:
                data.reload_as_in(self.trainer, session.checkpoints.own["reloaded"])
            self.setup_data()
            has_batches = self._combined_loader is not None and self.max_batches != 0
            # A run that was killed after its last checkpoint has still to write its model.
            if (session.is_resumed or not self.skip) and has_batches:
                Training(self.trainer, session).run()

    def teardown(self) -> None:
        data.close(self)
        super().teardown()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "members"}


class EpochLoop(names.EpochLoop):  # type: ignore[misc]
    accumulates = False

    def _should_accumulate(self) -> bool:
        return self.accumulates


def _is_on_cpu(batch: object) -> bool:
    if type(batch) in (list, tuple):
        return all(type(one) is torch.Tensor and one.is_cpu for one in batch)  # type: ignore[attr-defined]
    return type(batch) is torch.Tensor and batch.is_cpu


class Training:
    """One run of the fit loop. The methods without an underscore are the engine's to call."""

    def __init__(self, trainer: Any, session: "Session") -> None:
        self._trainer = trainer
        self._session = session
        self._call = session.call
        self._ranks = session.ranks
        self._position = session.call.position
        self._loop = trainer.fit_loop
        self._epoch_loop = self._loop.epoch_loop
        self._batches = self._epoch_loop.batch_progress
        self._results: Results = self._epoch_loop._results
        self._connector = trainer._logger_connector
        self._hooks = Hooks(trainer)
        self.data = TrainingData(self._loop, self._ranks, self._call.seed)
        self.data.is_profiled = self._hooks.is_profiled
        self.optimization = Optimization(trainer, self._call, self._hooks, shards=session.shards)
        self.backward = self.optimization.backward
        self._limits: tuple[Any, ...] = ()
        self._begins_epoch = self._stops_before_epoch = False
        self._metrics_before_filler: list[tuple[Any, metric_states.State]] = []
        self._parameter_count = 0
        self._first_loop_iter: bool | None = None
        self._replay = contextlib.ExitStack()
        self._epoch_timer = contextlib.ExitStack()
        self._batch_timer = contextlib.ExitStack()

    def run(self) -> None:
        trainer, loop, session = self._trainer, self._loop, self._session
        refuse_dataloader_iter(trainer.lightning_module, "training_step")
        loop.choose_batching()
        if loop._combined_loader._mode == "sequential":
            loop.advance()  # Lightning refuses it.
        torch.set_grad_enabled(True)
        self.outputs = Outputs(trainer.lightning_module)
        request = engine.FitRequest(self, self.data, self._epoch_loop.val_loop)
        if not session.is_resumed:
            if loop.restarting and self.data.is_stateful and loop._combined_loader_states_to_load:
                names.FitLoop._load_combined_loader_states(loop)
                self.data.has_resumed_itself = True
            request.position, self._begins_epoch = progress.position_of(loop)
        progress.end_restart(loop)
        request.validation_description = self._describe_validation()
        request.is_manual = self.optimization.is_manual
        request.reruns_closure = self._reruns_closure = self.optimization.reruns_closure
        request.keeps_gradients = self.optimization.keeps_gradients
        request.tolerates_overflow = self.optimization.has_own_scaler or session.is_trial
        request.scales_loss = self.optimization.scales_loss
        request.syncs_batch_norm = trainer.strategy.syncs_batch_norm
        self._follow_limits(session.call.saved_position or request.position)
        self._look_again()
        with self._replay, self._epoch_timer, self._batch_timer, self.optimization.running():
            try:
                session.fit(self, request)
            finally:
                self._results.is_muted = False
                self.data.end_epoch(was_read_whole=False)

    def _describe_validation(self) -> str | None:
        trainer, val_loop = self._trainer, self._epoch_loop.val_loop
        if not trainer.enable_validation:
            return None
        if self._epoch_loop._should_check_val_epoch() and trainer.val_dataloaders is None:
            trainer.validating = True
            val_loop.setup_data()
            trainer.training = True
        is_always_loaded = (
            trainer.check_val_every_n_epoch in (1, None)
            and not trainer.reload_dataloaders_every_n_epochs
        )
        return (
            " and ".join(one.describe() for one in val_loop.members)
            if is_always_loaded
            else "loaded later"
        )

    def _look_again(self) -> None:
        """At each epoch's start, for what hooks may have changed."""
        trainer = self._trainer
        self.optimization.look_again()
        transfers = (
            "on_before_batch_transfer",
            "transfer_batch_to_device",
            "on_after_batch_transfer",
        )
        self._moves_plainly = (
            type(trainer.precision_plugin).convert_input is names.plugins.Precision.convert_input
            and not self._hooks.anyone_overrides(*transfers)
        )
        self._trains_on_cpu = trainer.strategy.root_device.type == "cpu"
        self._metrics = (
            list(self._session.tensors.metrics().values()) if self._ranks.size > 1 else []
        )
        watchers = [one for one in trainer.checkpoint_callbacks if getattr(one, "monitor", None)]
        self._watches_steps = any(
            getattr(one, "_every_n_train_steps", 0) or getattr(one, "_train_time_interval", None)
            for one in watchers
        ) or any(
            one.reduce_on_plateau and one.interval == "step" for one in trainer.lr_scheduler_configs
        )
        self._call.note_new_tensors()

    def _follow_limits(self, position: engine.Position) -> None:
        limits = progress.limits_of(self._loop, position)
        if limits != self._limits:
            self._limits = limits
            self._call.set_limits(*limits)

    def _agree(self, *, may_validate: bool = False) -> None:
        """Collective. What any rank's hooks have asked for holds on all."""
        trainer = self._trainer
        is_timed = may_validate and trainer.val_check_batch is None
        stops, validates = self._ranks.any(
            "agreeing whether to stop",
            bool(trainer.should_stop),
            is_timed and self._epoch_loop._should_check_val_fx(None),
        )
        trainer.should_stop = stops
        self._call.set_stop(stops)
        if stops and may_validate:
            if self._loop._can_stop_early:
                validates = self._epoch_loop._should_check_val_epoch()
            else:
                _ = self._epoch_loop.done  # Lightning says why training goes on.
        if validates:
            self._call.validate_now()
        self._follow_limits(self._position)

    def on_train_start(self) -> None:
        if self._session.is_replaying:
            self._replay_start()
        else:
            self._loop.on_run_start()
        if self._begins_epoch:
            done = self._position.batches
            self.on_train_epoch_start()
            for stage in vars(self._batches.current):
                setattr(self._batches.current, stage, done)
        self._look_again()
        if not self._session.is_resumed:
            self._agree()

    def _replay_start(self) -> None:
        trainer = self._trainer
        for logger in trainer.loggers:
            self._replay.enter_context(replaced(logger, "log_metrics", lambda *_, **__: None))
        with replaced(trainer, "accumulate_grad_batches", trainer._launch.accumulation):
            self._loop.on_run_start()
        # on_train_end may undo what the last epoch's start did.
        if progress.is_over(self._loop, self._position) and self._position.batches == 0:
            with progress.as_in_epoch(self._loop, max(self._position.epoch - 1, 0)):
                self._hooks.call("on_train_epoch_start")

    def on_train_epoch_start(self) -> None:
        self._loop.on_advance_start()
        self._epoch_loop.reset()
        self._look_again()
        self.data.shuffle(self._position.epoch)
        self._epoch_timer.enter_context(self._trainer.profiler.profile("run_training_epoch"))
        if not self._session.is_replaying:
            self._agree()
            self._stops_before_epoch = self._trainer.should_stop and self._loop._can_stop_early

    def _to_device(self, batch: Any) -> Any:
        trainer = self._trainer
        if self._moves_plainly:
            is_there = self._trains_on_cpu and _is_on_cpu(batch)
            return (
                batch
                if is_there
                else names.move_data_to_device(batch, trainer.strategy.root_device)
            )
        batch = trainer.precision_plugin.convert_input(batch)
        batch = trainer.lightning_module._on_before_batch_transfer(batch, dataloader_idx=0)
        return names.call._call_strategy_hook(trainer, "batch_to_device", batch, dataloader_idx=0)

    def begin_batch(self) -> int | None:
        """The turn's index in its step, or None to end the epoch."""
        trainer, turn, turns = self._trainer, self.data.turn, self.optimization.turns
        if turn is None or (not turns and self._stops_before_epoch):
            return None
        turns.append(turn)
        self._epoch_loop.accumulates = not turn.ends_step
        self._batches.is_last_batch = turn.ends_epoch
        stamp = self._position.total_batches - self._position.batches + turn.batch_idx + 1
        self._results.begin_batch(stamp, turn.samples, is_muted=turn.is_filler)
        if turn.is_filler:
            self._metrics_before_filler = [(one, metric_states.read(one)) for one in self._metrics]
        turn.batch = self._to_device(turn.batch)
        progress.count_up_to(self._batches, "ready", turn.batch_idx + 1)
        self._connector.on_batch_start(turn.batch)
        response = None
        if turn.batch is None:
            warnings.warn("train_dataloader yielded None, so that batch is skipped", stacklevel=1)
        else:
            response = self._hooks.call("on_train_batch_start", turn.batch, turn.batch_idx)
        if (
            overrides(trainer.lightning_module, "on_train_batch_start")
            and self._ranks.any("on_train_batch_start", response == -1)[0]
        ):
            self._skip_rest_of_epoch(turn)
            return None
        progress.count_up_to(self._batches, "started", turn.batch_idx + 1)
        count = sum(
            len(group["params"]) for one in trainer.optimizers for group in one.param_groups
        )
        if count != self._parameter_count:
            self._parameter_count = count
            self._call.note_new_tensors()
        if self._hooks.is_profiled:
            self._batch_timer.enter_context(trainer.profiler.profile("run_training_batch"))
        return len(turns) - 1

    def _skip_rest_of_epoch(self, turn: Turn) -> None:
        self._batches.is_last_batch, self._epoch_loop.accumulates = True, False
        progress.count_up_to(self._batches, "processed", turn.batch_idx + 1)
        self._step_schedulers()
        self._leave_turn()

    def training_step(self, index: int) -> torch.Tensor | None:
        return self.optimization.training_step(index)

    def optimizer_step(
        self, compute: Callable[[], float | None], update: Callable[[], None]
    ) -> None:
        self.optimization.optimizer_step(compute, update)

    def _step_schedulers(self) -> None:
        self._epoch_loop.update_lr_schedulers("step", update_plateau_schedulers=False)
        if self._batches.is_last_batch:
            self._epoch_loop.update_lr_schedulers("epoch", update_plateau_schedulers=False)

    def _call_end_hooks(self, turn: Turn, batches: int) -> None:
        if turn.batch is not None:
            self._hooks.call("on_train_batch_end", turn.output, turn.batch, turn.batch_idx)
        self._connector.on_batch_end()
        progress.count_up_to(self._batches, "completed", batches)
        self._leave_turn()

    def _leave_turn(self) -> None:
        self._results.is_muted = False
        while self._metrics_before_filler:
            metric_states.write(*self._metrics_before_filler.pop())

    def end_batch(self) -> None:
        """For a turn that does not end its step."""
        turn = self.optimization.turns[-1]
        self._batch_timer.close()
        progress.count_up_to(self._batches, "processed", turn.batch_idx + 1)
        self._call_end_hooks(turn, turn.batch_idx + 1)
        turn.output = None
        if not self._reruns_closure:
            turn.batch = None

    def on_train_batch_end(self) -> None:
        trainer, results, done = self._trainer, self._results, self._position.batches
        turn = self.optimization.turns[-1]
        self._batch_timer.close()
        for stage in ("ready", "started", "processed"):
            progress.count_up_to(self._batches, stage, done)
        self._step_schedulers()
        if self._watches_steps or results.wants_each_step_merged:
            results.merge_steps(self._ranks)
        self._call_end_hooks(turn, done)
        self.optimization.turns.clear()
        self._agree(may_validate=True)
        is_logged = self._connector.should_update_logs or trainer.fast_dev_run
        # The first merge also tells whether a name is logged with sync_dist.
        if (
            is_logged
            or self._position.validation_due
            or self._epoch_loop._batches_that_stepped == 0
        ):
            self._show_steps()
        if is_logged:
            self._connector.update_train_step_metrics()
        if not self._position.validation_due:
            self._end_step()

    def _show_steps(self) -> None:
        self._results.merge_steps(self._ranks)
        self._session.publish(self._connector.show(self._results, on_step=True), to_loggers=False)

    def before_validation(self) -> None:
        self._trainer.validating = True
        self._first_loop_iter = self._connector._first_loop_iter
        names.call._call_lightning_module_hook(self._trainer, "on_validation_model_zero_grad")

    def after_validation(self) -> None:
        self._trainer.training = True
        self._connector._first_loop_iter = self._first_loop_iter
        self._agree()
        self._end_step()

    def _end_step(self) -> None:
        self._epoch_loop.update_lr_schedulers("step", update_plateau_schedulers=True)
        self._epoch_loop._batches_that_stepped += 1
        self._epoch_loop._save_loggers_on_train_batch_end()

    def on_train_epoch_end(self) -> None:
        trainer, loop, results = self._trainer, self._loop, self._results
        self.optimization.turns.clear()
        self._epoch_loop.accumulates = False
        self._epoch_timer.close()
        self.data.end_epoch(
            was_read_whole=self._batches.is_last_batch
            and self._batches.current.started == loop.max_batches
        )
        if self._batches.current.ready == 0 and loop.max_epochs == -1 and not trainer.should_stop:
            raise UsageError(
                f"the training loader gave no batch in epoch {trainer.current_epoch}",
                "give one that can be iterated again",
            )
        self._show_steps()
        self._session.tensors.even_out_metrics(self._ranks)
        self._connector.epoch_end_reached()
        loop.epoch_progress.increment_processed()
        results.merge_epoch(self._ranks)
        names.call._call_callback_hooks(trainer, "on_train_epoch_end", monitoring_callbacks=False)
        names.call._call_lightning_module_hook(trainer, "on_train_epoch_end")
        results.merge_epoch(self._ranks)
        names.call._call_callback_hooks(trainer, "on_train_epoch_end", monitoring_callbacks=True)
        results.merge_epoch(self._ranks)
        self._connector.on_epoch_end()
        if self._epoch_loop._num_ready_batches_reached():
            self._epoch_loop.update_lr_schedulers("epoch", update_plateau_schedulers=True)
        # Lightning's loggers number an epoch's values as its last step's.
        with replaced(
            self._epoch_loop, "_batches_that_stepped", self._epoch_loop._batches_that_stepped - 1
        ):
            self._connector.update_train_epoch_metrics()
        loop.epoch_progress.increment_completed()
        self._agree()

    def on_train_end(self) -> None:
        _ = self._loop.done  # Lightning says why it has stopped.
        self._loop.on_run_end()

    def save_state(self) -> dict[str, torch.Tensor]:
        return self._session.checkpoints.save(self)

    def load_state(self) -> None:
        """After the start hooks of a resumed run, whose effects on its state are thus undone."""
        self._replay.close()
        self._session.checkpoints.load(self)
        progress.end_restart(self._loop)
        self._connector._first_loop_iter = False if self._position.batches > 0 else None
        self._look_again()
        self._follow_limits(self._position)
        self._call.set_stop(self._trainer.should_stop)
