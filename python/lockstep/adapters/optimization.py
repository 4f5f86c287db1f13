"""A training batch's step, backward pass and update, with Lightning's hooks around each."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import optimizers
from ..errors import UsageError
from ..native import engine
from ..replacing import replaced
from . import lightning_names as names
from .hooks import Hooks, overrides
from .training_data import Turn

_PLAIN_PRECISIONS = (
    names.plugins.Precision,
    names.plugins.DoublePrecision,
    names.plugins.HalfPrecision,
    names.plugins.MixedPrecision,
)


class _Closure(names.Closure):  # type: ignore[misc]
    def __init__(self, run: Callable[[], torch.Tensor | None]) -> None:
        super().__init__(step_fn=run)
        self._run = run

    def __call__(self, *_: Any, **__: Any) -> torch.Tensor | None:
        self._result = True
        with torch.enable_grad():
            return self._run()


class Optimization:
    def __init__(self, trainer: Any, call: engine.Call, hooks: Hooks, *, shards: bool) -> None:
        self._trainer = trainer
        self._module = trainer.lightning_module
        self._loop = trainer.fit_loop.epoch_loop
        self._call = call
        self._hooks = hooks
        self._plugin = trainer.precision_plugin
        self.is_manual = not self._module.automatic_optimization
        self.sharded: optimizers.ShardedOptimizer | None = None
        self.scales_loss = False
        if shards and not self.is_manual:
            self._shard()
        self.turns: list[Turn] = []
        """This step's so far. Only the last has a batch, unless the closure may run again."""
        self._loss: torch.Tensor | None = None
        self._result: Any = None
        self._awaits_hook: torch.Tensor | None = None
        self._update: Callable[[], None] | None = None
        self.look_again()

    def _shard(self) -> None:
        if type(self._plugin) not in _PLAIN_PRECISIONS:
            raise UsageError(
                f"{type(self._plugin).__name__} cannot be used with a strategy that shards",
                "use strategy='ddp'",
            )
        self.sharded = optimizers.ShardedOptimizer(
            self._trainer.optimizers[0], self._call, self._trainer.strategy.ranks
        )
        self.sharded.note_strides(self._module)
        self._trainer.strategy.sharded = self.sharded
        # A GradScaler needs whole gradients, so the engine scales the loss.
        self.scales_loss = getattr(self._plugin, "scaler", None) is not None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            if self.sharded is not None:
                undo.enter_context(replaced(self._plugin, "clip_gradients", self._clip_shards))
            if self.scales_loss:
                undo.enter_context(replaced(self._plugin, "scaler", None))
            yield

    def _clip_shards(self, _optimizer: object, limit: float = 0, algorithm: str = "norm") -> None:
        if limit > 0:
            self._call.accept_gradients()
            self._call.clip_gradients(algorithm == "value", limit)

    @property
    def has_own_scaler(self) -> bool:
        return getattr(self._plugin, "scaler", None) is not None and not self.scales_loss

    @property
    def reruns_closure(self) -> bool:
        is_stock = all(type(one) in optimizers.ELEMENTWISE for one in self._trainer.optimizers)
        return not self.is_manual and (not is_stock or overrides(self._module, "optimizer_step"))

    @property
    def keeps_gradients(self) -> bool:
        return self._hooks.anyone_overrides("optimizer_zero_grad", "on_before_zero_grad")

    def look_again(self) -> None:
        """At each epoch's start: which of Lightning's layers would do nothing, and can go."""
        step = self._module.training_step
        self._takes_batch_idx = names.is_param_in_hook_signature(step, "batch_idx", min_args=2)
        self._is_plain = (
            type(self._plugin) in _PLAIN_PRECISIONS
            and not self.has_own_scaler
            and not self._hooks.is_profiled
        )
        self._has_no_context = self._is_plain and type(self._plugin) is names.plugins.Precision
        self._has_backward_hooks = not self._is_plain or self._hooks.anyone_overrides(
            "on_before_backward", "backward", "on_after_backward"
        )

    def training_step(self, index: int) -> torch.Tensor | None:
        turn = self.turns[index]
        turn.output = None if turn.batch is None else {}
        self._loss = self._result = None
        if turn.batch is None:
            return None
        arguments = (turn.batch, turn.batch_idx) if self._takes_batch_idx else (turn.batch,)
        if turn.samples == 1 or self._trainer.strategy.syncs_batch_norm:
            # The engine's batch norm then uses the running statistics, or the other ranks' samples.
            with replaced(torch.nn.functional, "_verify_batch_size", lambda _size: None):
                return self._run_step(turn, arguments, is_first=index == 0)
        return self._run_step(turn, arguments, is_first=index == 0)

    def _run_step(
        self, turn: Turn, arguments: tuple[Any, ...], *, is_first: bool
    ) -> torch.Tensor | None:
        trainer = self._trainer
        if self.is_manual:
            turn.output = self._loop.manual_optimization.run(OrderedDict(enumerate(arguments)))
            return None
        if self._has_no_context:
            output = self._hooks.call_module("training_step", *arguments)
        else:
            output = names.call._call_strategy_hook(trainer, "training_step", *arguments)
        result = self._result = names.ClosureResult.from_training_step_output(
            output, trainer.accumulate_grad_batches
        )
        if result.loss is not None:
            turn.output = result.asdict()
        elif trainer.world_size == 1:
            names.Closure(step_fn=lambda: result).closure()  # Lightning warns of it.
        if torch.is_anomaly_enabled() and result.loss is not None and result.loss.isnan().any():
            result.closure_loss.backward()  # PyTorch names the operation; the engine would not.
        if self._loop.automatic_optimization._skip_backward:
            return None
        if is_first:
            self._zero_gradients(turn)
        self._loss = (
            output if output is None or isinstance(output, torch.Tensor) else output["loss"]
        )
        return self._loss

    def _zero_gradients(self, turn: Turn) -> None:
        optimizer = self._trainer.optimizers[0]
        progress = self._loop.automatic_optimization.optim_progress.optimizer.zero_grad
        progress.increment_ready()
        self._hooks.call("on_before_zero_grad", optimizer)
        progress.increment_started()
        self._hooks.call_module(
            "optimizer_zero_grad", self._trainer.current_epoch, turn.batch_idx, optimizer
        )
        progress.increment_completed()

    def backward(self, factor: float) -> None:
        """`factor` is the loss's share of the step."""
        loss, result, self._loss, self._result = self._loss, self._result, None, None
        assert loss is not None
        if not self._has_backward_hooks:
            loss = loss.float() if loss.element_size() < 4 else loss
            torch.autograd.backward(loss, torch.full_like(loss, factor))
            return
        # The hooks see the loss as Lightning would give it.
        rest = factor * self._trainer.accumulate_grad_batches
        self._backward(result.closure_loss, rest, self._trainer.optimizers[0])
        if not self.turns[-1].ends_step:
            self._after_backward()

    def _backward(self, loss: torch.Tensor, factor: float, *arguments: Any, **options: Any) -> None:
        def run() -> torch.Tensor:
            prepared: torch.Tensor = self._plugin.pre_backward(loss, self._module)
            with contextlib.ExitStack() as undo:
                if factor != 1 and loss.requires_grad:
                    undo.enter_context(loss.register_hook(lambda gradient: gradient * factor))
                self._plugin.backward(prepared, self._module, *arguments, **options)
            return prepared

        strategy = type(self._trainer.strategy).__name__
        with self._trainer.profiler.profile(f"[Strategy]{strategy}.backward"):
            self._awaits_hook = self._hooks.as_hook(
                self._module._current_fx_name or "backward", run
            )

    def _after_backward(self) -> None:
        """For a step's last pass, this waits until the gradients are those of all ranks."""
        loss, self._awaits_hook = self._awaits_hook, None
        if loss is not None:
            self._plugin.post_backward(loss, self._module)

    def manual_backward(self, loss: torch.Tensor, *arguments: Any, **options: Any) -> None:
        self._backward(loss, self._call.share_of_loss(), None, *arguments, **options)
        self._call.average_gradients()
        self._after_backward()

    def optimizer_step(
        self, compute: Callable[[], float | None], update: Callable[[], None]
    ) -> None:
        trainer = self._trainer

        def run() -> torch.Tensor | None:
            mean = compute()
            is_everyones = trainer.world_size > 1 and mean is not None and self._has_backward_hooks
            if self._awaits_hook is None and is_everyones:  # This rank's batch was skipped.
                self._awaits_hook = torch.tensor(mean)
            self._after_backward()
            output = self.turns[-1].output
            if trainer.world_size == 1 and len(self.turns) == 1:
                return output["loss"] if output else None
            return (
                None
                if mean is None
                else torch.tensor(
                    mean, dtype=torch.float64 if self._module.dtype == torch.float64 else None
                )
            )

        closure = _Closure(run)
        self._update = update
        try:
            self._loop.automatic_optimization._optimizer_step(self.turns[-1].batch_idx, closure)
        finally:
            self._update = None
        closure.consume_result()  # Lightning refuses an override that has not run it.

    def owns(self, optimizer: torch.optim.Optimizer) -> bool:
        return self._update is not None and optimizer is self._trainer.optimizers[0]

    def step(
        self, optimizer: torch.optim.Optimizer, closure: Callable[[], Any], **options: Any
    ) -> Any:
        """`optimizer.step(closure)`, as the module's `optimizer_step` calls it."""
        trainer, module, plugin = self._trainer, self._module, self._plugin
        if type(plugin) not in _PLAIN_PRECISIONS or self.has_own_scaler:

            def checked() -> Any:
                loss = closure()
                self._call.accept_gradients()
                return loss

            return plugin.optimizer_step(optimizer, model=module, closure=checked, **options)

        def until_update() -> Any:
            loss = closure()
            self._hooks.call("on_before_optimizer_step", optimizer)
            if (
                trainer.gradient_clip_val
                or self._hooks.is_profiled
                or overrides(module, "configure_gradient_clipping")
            ):
                plugin._clip_gradients(
                    module, optimizer, trainer.gradient_clip_val, trainer.gradient_clip_algorithm
                )
            self._call.accept_gradients()
            if self.sharded is not None:
                undo.enter_context(self.sharded.on_shards())
            optimizers.fuse(optimizer, undo)
            return loss

        with contextlib.ExitStack() as undo:
            result = optimizer.step(closure=until_update, **options)
        if self.sharded is not None and self._update is not None:
            self._update()
        return result
