"""lockstep's Trainer: Lightning's, with the engine's loops in place of its own."""

import contextlib
import functools
import inspect
import math
import os
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import torch

from .. import origin, packages, seeding
from ..errors import Error, UsageError
from ..options import RECORDED, Options, arguments_of_flags
from ..replacing import replaced
from . import choices
from . import lightning_names as names
from .checkpoints import CheckpointConnector
from .data import DataConnector
from .evaluation import EvaluationLoop, PredictionLoop
from .launch import Launch
from .lightning_names import pl
from .results import LoggerConnector, Results
from .strategy import Environment, OneRank, Ranks
from .training import EpochLoop, FitLoop

if TYPE_CHECKING:
    from lightning.pytorch import Trainer as LightningTrainer
else:
    LightningTrainer = names.LightningTrainer


# Lightning's profilers name their actions after these.
EpochLoop.__name__ = names.EpochLoop.__name__
EvaluationLoop.__name__ = names.EvaluationLoop.__name__
PredictionLoop.__name__ = names.PredictionLoop.__name__


class _SignalConnector(names.SignalConnector):  # type: ignore[misc]
    def register_signal_handlers(self) -> None:
        """The engine takes the signals, for as long as its loops run."""


def _read_devices(devices: Any) -> tuple[int | None, list[int] | None]:
    """A count, and the GPUs if they are listed. Lightning refuses what is neither."""
    if isinstance(devices, str):
        words = [word.strip() for word in devices.strip("[] ").split(",") if word.strip()]
        numbers = [int(word) for word in words if word.isdecimal()]
        devices = numbers if "," in devices or "[" in devices else numbers[0] if numbers else None
    if isinstance(devices, Iterable):
        ids = [one for one in devices if isinstance(one, int)]
        return len(ids) or None, ids or None
    return devices if isinstance(devices, int) and devices > 0 else None, None


def _logging_uncompiled(module: Any) -> contextlib.AbstractContextManager[None]:
    """`torch.compile` fails on what `self.log` does before it reaches the results."""
    if module._compiler_ctx is None:
        return contextlib.nullcontext()
    return replaced(module, "log", torch.compiler.disable(module.log))


def _on_ranks(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def launched(self: "Trainer", *arguments: Any, **options: Any) -> Any:
        model = arguments[0] if arguments else options.get("model")
        if self._follow_package([getattr(model, "_orig_mod", model)]):
            return getattr(self, method.__name__)(*arguments, **options)
        if self._first_ckpt_path is not None:
            bound = inspect.signature(method).bind(self, *arguments, **options)
            bound.arguments["ckpt_path"] = self._first_ckpt_path
            arguments, options = bound.args[1:], bound.kwargs
            if method.__name__ == "fit":
                self._first_ckpt_path = None
        return self._launch.run(self, model, functools.partial(method, self, *arguments, **options))

    return launched


class Trainer(LightningTrainer):
    """Lightning's Trainer on lockstep's engine. It takes Lightning's arguments, and these."""

    def __init__(
        self,
        *,
        run_dir: str | os.PathLike[str] | None = None,
        seed: int | None = None,
        global_batch_size: int | None = None,
        sharded_blocks: Any = None,
        timeout: float | timedelta | None = None,
        grace_period: float | None = None,
        max_restarts: int | None = None,
        min_nodes: int | None = None,
        requeue_signal: str | None = None,
        checkpoint_every_n_steps: int | None = None,
        checkpoint_every_n_minutes: float | None = None,
        checkpoint_every_n_epochs: int | None = None,
        keep_last: int | None = None,
        save_top_k: int | None = None,
        monitor: str | None = None,
        monitor_mode: str | None = None,
        accept_change: str | list[str] | None = None,
        init_weights: str | os.PathLike[str] | None = None,
        init_weights_strip_prefix: str | None = None,
        init_weights_add_prefix: str | None = None,
        init_weights_strict: bool | None = None,
        register_model_as: str | None = None,
        backend: str | None = None,
        matmul_precision: str | None = None,
        gradient_compression: str | None = None,
        launcher: str | None = None,
        threads: int | None = None,
        enable_profiling: bool | None = None,
        **lightning: Any,
    ) -> None:
        """Each means what the flag of the same name does. None leaves the engine's default.

        Args:
            run_dir: Where the run is kept; the same one resumes.
            seed: Seeds everything random. Else it is that of `seed_everything`, stored, or drawn.
            global_batch_size: Samples an optimizer step, over all ranks. With `deterministic`, the
                weights are the same bits on any number of ranks.
            sharded_blocks: The classes, or their names, whose modules `fsdp` divides.
            timeout: The most seconds that a rank may go without progress, or take to arrive.
        """
        given = dict(locals())
        own = {name: given[name] for name in _OWN_ARGUMENTS}
        self._arguments = {**own, **lightning}
        held = ("callbacks", "logger", "strategy", "plugins", "profiler")
        if self._follow_package(
            one for name in held for one in choices.as_list(lightning.get(name))
        ):
            return
        request = (_read_devices(lightning.get("devices"))[0], lightning.get("num_nodes", 1))
        self._first_ckpt_path = _take_flags(own, lightning)
        launch = self._launch = _plan_launch(own, lightning, request)
        super().__init__(**lightning)

        launch.options.recorded = {name: getattr(self, name, None) for name in RECORDED}
        launch.options.recorded["gradient_clip_algorithm"] = (
            self.gradient_clip_algorithm and self.gradient_clip_algorithm.value
        ) or "norm"
        launch.options.native()  # Refuses what is out of range.
        launch.accumulation = self.accumulate_grad_batches
        if isinstance(self.accelerator, pl.accelerators.CUDAAccelerator):
            launch.device = torch.device("cuda", (launch.options["device_ids"] or [0])[0])
        if isinstance(self.strategy, Ranks):
            self.strategy.parallel_devices = [launch.device] * launch.place.local_world_size
            self.strategy.num_nodes = launch.place.num_nodes
        self._put_adapters_in_place()
        if own["seed"] is not None and "seed" not in origin.flags:
            seeding.seed_script(own["seed"])

    def _put_adapters_in_place(self) -> None:
        epoch_loop = self.fit_loop.epoch_loop
        for part, adapter in (
            (self.fit_loop, FitLoop),
            (epoch_loop, EpochLoop),
            (epoch_loop.val_loop, EvaluationLoop),
            (self.validate_loop, EvaluationLoop),
            (self.test_loop, EvaluationLoop),
            (self.predict_loop, PredictionLoop),
            (self._data_connector, DataConnector),
            (self._logger_connector, LoggerConnector),
            (self._checkpoint_connector, CheckpointConnector),
            (self._signal_connector, _SignalConnector),
        ):
            part.__class__ = adapter
        self._renew_results()

    def _renew_results(self) -> None:
        epoch_loop = self.fit_loop.epoch_loop
        for loop in (epoch_loop, epoch_loop.val_loop, self.validate_loop, self.test_loop):
            vars(loop)["_results"] = Results(self, training=loop is epoch_loop)

    def _follow_package(self, objects: Iterable[object]) -> bool:
        """Starts again as the other package's Trainer, if that is where `objects` come from."""
        package = packages.package_of(objects)
        if package is None or package == names.PACKAGE or type(self) is not Trainer:
            return False
        arguments = self._arguments
        vars(self).clear()
        self.__class__ = packages.trainer_of(package)
        self.__init__(**arguments)  # type: ignore[misc]
        return True

    if not TYPE_CHECKING:
        fit = _on_ranks(LightningTrainer.fit)
        validate = _on_ranks(LightningTrainer.validate)
        test = _on_ranks(LightningTrainer.test)
        predict = _on_ranks(LightningTrainer.predict)

    def _run(self, model: Any, ckpt_path: Any = None, *arguments: Any, **options: Any) -> Any:
        self._renew_results()
        try:
            self._launch.open_session(self, ckpt_path)
            with _logging_uncompiled(model):
                return super()._run(model, ckpt_path, *arguments, **options)
        except BaseException as error:
            self._launch.note_failure(self, error)
            raise

    @property
    def _session(self) -> Any:
        return vars(self.strategy).get("session")

    def _run_stage(self) -> Any:
        self._session.is_in_stage = True
        try:
            return super()._run_stage()
        finally:
            self._session.is_in_stage = False

    def _run_sanity_check(self) -> None:
        if not self._session.is_resumed:
            super()._run_sanity_check()

    def set_loss_weight(self, weight: float | torch.Tensor) -> None:
        """Says, in `training_step`, how many items the loss is the mean of: its tokens, say.

        The step's gradient is then that of the mean over all items of all its batches. Without
        this a batch weighs its number of samples. Outside a training step it does nothing.
        """
        weight = float(weight)
        if weight < 0 or not math.isfinite(weight):
            raise Error(f"the loss's weight is {weight}", "give a finite weight of 0 or more")
        if self._session is not None and self._session.call.is_fitting:
            self._session.call.set_loss_weight(weight)

    def with_whole_parameters(self, body: Callable[[], object]) -> None:
        """Runs `body`, from a hook and on all ranks, with the parameters that `fsdp` divides."""
        if self._session is not None and self._session.call.is_fitting:
            self._session.call.with_whole_parameters(body)
        else:
            body()

    @property
    def is_filler_batch(self) -> bool:
        """Whether this rank has no batch of its own, and repeats one that counts for nothing."""
        training = self._session and self._session.training
        turns = training.optimization.turns if training else []
        return bool(turns and turns[-1].is_filler)

    @property
    def run_dir(self) -> os.PathLike[str] | None:
        """The run directory, from the first call that keeps files."""
        return (self._session and self._session.run_dir) or self._launch.run_dir


_OWN_PARAMETERS = list(inspect.signature(Trainer.__init__).parameters.values())[1:-1]
_OWN_ARGUMENTS = [one.name for one in _OWN_PARAMETERS]
_of_lightning = inspect.signature(LightningTrainer.__init__)
# LightningCLI and libraries read the arguments from here.
vars(Trainer.__init__)["__signature__"] = _of_lightning.replace(
    parameters=[*_of_lightning.parameters.values(), *_OWN_PARAMETERS]
)


def _take_flags(own: dict[str, Any], lightning: dict[str, Any]) -> Any:
    """Puts the flags of `python -m lockstep` over the arguments. Returns --ckpt-path."""
    flags = arguments_of_flags(origin.flags)
    ckpt_path = flags.pop("ckpt_path", None)
    # A name means the run's own loggers, which leave the script's alone.
    own["logger"] = flags.pop("logger", None)
    if isinstance(lightning.get("logger"), str):
        own["logger"] = own["logger"] or lightning["logger"]
        lightning["logger"] = False
    if own["logger"] == "none":
        lightning["logger"] = False
    if flags.get("enable_checkpointing") is False:
        own["enable_checkpointing"] = False
    for name, kind in (
        ("enable_checkpointing", pl.callbacks.Checkpoint),
        ("enable_progress_bar", pl.callbacks.ProgressBar),
    ):
        if flags.get(name) is False or flags.get("barebones"):
            lightning["callbacks"] = [
                one
                for one in choices.as_list(lightning.get("callbacks"))
                if not isinstance(one, kind)
            ]
    for name, value in flags.items():
        (own if name in own and name != "enable_checkpointing" else lightning)[name] = value
    return ckpt_path


def _plan_launch(
    own: dict[str, Any], lightning: dict[str, Any], request: tuple[Any, Any]
) -> Launch:
    """Takes from `lightning` what the engine does, and leaves there the Strategy that shows it."""
    plugins = choices.as_list(lightning.get("plugins"))
    given = lightning.get("strategy", "auto")
    strategy = choices.read_strategy(given, own, plugins)
    if getattr(given, "_accelerator", None) is not None:
        lightning.setdefault("accelerator", given._accelerator)
    if strategy == "ddp_cpu":
        lightning["accelerator"] = "cpu"
    accelerator = choices.read_accelerator(lightning.get("accelerator", "auto"))
    plugins = choices.read_plugins(plugins, own)
    devices, ids = _read_devices(
        lightning.get("devices", len(getattr(given, "parallel_devices", None) or ()))
    )
    nodes = lightning.get("num_nodes", 1)
    blocks = own.pop("sharded_blocks")
    if isinstance(blocks, str | type):
        blocks = (
            [name.strip() for name in blocks.split(",")] if isinstance(blocks, str) else [blocks]
        )
    is_exact = lightning.get("deterministic") and own["global_batch_size"] is not None
    if is_exact and lightning.get("benchmark"):
        raise UsageError(
            "benchmark=True chooses kernels by their timing, so deterministic=True could not hold",
            "leave one of them out",
        )
    values = {
        **own,
        "strategy": strategy,
        "accelerator": accelerator,
        "devices": devices,
        "device_ids": None if accelerator == "cpu" else ids,
        "num_nodes": nodes if isinstance(nodes, int) and nodes > 1 else None,
        "deterministic": bool(is_exact),
        "sync_batchnorm": bool(lightning.pop("sync_batchnorm", False) or own.get("sync_batchnorm")),
    }
    launch = Launch(Options(values), request, blocks and list(blocks))
    if strategy is not None:
        has_ranks = launch.place.world_size > 1 or strategy not in ("auto", "dp")
        lightning["strategy"] = Ranks(launch) if has_ranks else OneRank(launch)
        plugins += [] if has_ranks else [Environment(launch)]
        if devices is not None and ids is None:  # Each rank may see only its own GPU.
            lightning["devices"] = 1
    lightning["plugins"] = plugins
    if not launch.is_alone:
        names.rank_zero_only.rank = launch.place.rank
    return launch
