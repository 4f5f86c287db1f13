"""lockstep's checkpoints of a Lightning fit: Lightning's dictionary, and what that leaves out."""

import contextlib
import copy
import functools
import json
from typing import TYPE_CHECKING, Any

import torch

from .. import metric_states, optimizers, serialization
from ..errors import UsageError
from ..native import engine
from ..replacing import replaced
from . import data, progress
from . import lightning_names as names
from .lightning_names import pl

if TYPE_CHECKING:
    from .session import Session
    from .training import Training

Files = dict[str, dict[str, torch.Tensor]]

_LIGHTNINGS, _OWN = "python/lightning", "python/lockstep"
_OPTIMIZER = "optimizer/"
_HPARAMS = ("hyper_parameters", "hparams_name", "hparams_type")
_NOT_READY = (AttributeError, LookupError)  # From a hook that expects training to have begun.
_SHOWN = ("_callback_metrics", "_logged_metrics", "_progress_bar_metrics")


def _take_out_optimizers(checkpoint: dict[str, Any]) -> dict[str, torch.Tensor]:
    """Their tensors go to the optimizer's file, and leave None behind."""
    tensors = {}
    for number, optimizer in enumerate(checkpoint.get("optimizer_states", ())):
        states = optimizer.get("state", {})
        for index, state in list(states.items()):
            large = (
                [name for name, value in state.items() if serialization.suits_safetensors(value)]
                if isinstance(state, dict)
                else []
            )
            if large:
                tensors.update({f"{number}/{index}/{name}": state[name] for name in large})
                states[index] = {**state, **dict.fromkeys(large)}
    return tensors


def _dictionary(trainer: Any, weights: dict[str, Any]) -> dict[str, Any]:
    """Lightning's, without what the program or the engine gives a resume."""
    copied = functools.partial(copy.copy, weights)  # Unlike dict.copy, it keeps their versions.
    with replaced(trainer.strategy, "lightning_module_state_dict", copied):
        checkpoint: dict[str, Any] = trainer._checkpoint_connector.dump_checkpoint(False)
    for key in _HPARAMS:
        checkpoint.pop(key, None)
        checkpoint.pop(f"datamodule_{key}", None)
    of_loop = checkpoint.get("loops", {}).get("fit_loop", {}).get("state_dict", {})
    of_loop.pop("combined_loader", None)
    return checkpoint


def _load_dictionary(content: bytes, trainer: Any) -> Any:
    """Besides plain data, it may hold only such objects as this program would save itself."""
    with contextlib.suppress(UsageError):
        return serialization.load(content)
    classes = []
    with contextlib.suppress(*_NOT_READY):
        with replaced(trainer.strategy, "optimizer_state", lambda _optimizer: {}):
            own = _dictionary(trainer, trainer.lightning_module.state_dict())
        weights = own.pop("state_dict", {})
        extras = [one for one in weights.values() if not isinstance(one, torch.Tensor)]
        classes = serialization.classes_in([own, extras])
    return serialization.load(content, classes)


def _own_part(files: Files) -> dict[str, Any]:
    if _OWN not in files["state"]:
        raise UsageError(
            "that checkpoint is of a C++ program",
            "choose a new run_dir; init_weights carries the weights over",
        )
    return dict(serialization.load(serialization.from_tensor(files["state"][_OWN])))


def unpack(files: Files, trainer: Any) -> dict[str, Any]:
    """Lightning's dictionary."""
    own = _own_part(files)
    content = serialization.from_tensor(files["state"][_LIGHTNINGS])
    checkpoint: dict[str, Any] = _load_dictionary(content, trainer)
    for name in own["in_model_file"]:
        checkpoint["state_dict"][name] = files["model"][name]
    for number, optimizer in enumerate(checkpoint.get("optimizer_states", ())):
        for index, state in optimizer.get("state", {}).items():
            for name in state if isinstance(state, dict) else ():
                state[name] = files["optimizer"].get(f"{number}/{index}/{name}", state[name])
    for owner in (trainer.lightning_module, trainer.datamodule):
        if owner is not None and owner.hparams:
            checkpoint[owner.CHECKPOINT_HYPER_PARAMS_KEY] = dict(owner.hparams)
    return checkpoint


class Checkpoints:
    """A resume goes through Lightning's own steps twice: early, and again after the start hooks."""

    def __init__(self, trainer: Any, session: "Session", files: Files | None) -> None:
        self._trainer = trainer
        self._session = session
        self.files = files
        self.own: dict[str, Any] = _own_part(files) if files else {}
        self._settings: dict[str, Any] = {}
        self._is_accepted = False

    @property
    def has_optimizers(self) -> bool:
        return bool(self._settings)

    def note_optimizers(self) -> None:
        """As `configure_optimizers` made them."""
        trainer = self._trainer
        self._settings = {
            "groups": [
                [optimizers.plain_settings(group) for group in one.param_groups]
                for one in trainer.optimizers
            ],
            "schedulers": [
                optimizers.plain_settings(vars(one.scheduler))
                for one in trainer.lr_scheduler_configs
            ],
            "length": [trainer.max_epochs, trainer.max_steps],
        }

    def describe(self, request: engine.FitRequest) -> None:
        trainer = self._trainer

        def text(owner: object, settings: dict[str, Any]) -> str:
            shown = (
                f"{name}={json.dumps(value)}"
                for name, value in sorted(settings.items())
                if value not in (None, False) and not name.startswith("_")
            )
            return f"{type(owner).__name__} ({' '.join(shown)})"

        pairs = zip(trainer.optimizers, self._settings.get("groups", ()), strict=False)
        schedules = zip(
            trainer.lr_scheduler_configs, self._settings.get("schedulers", ()), strict=False
        )
        request.fixed = {
            "the optimizer": "; ".join(
                text(one, group) for one, groups in pairs for group in groups
            ),
            "the schedule": "; ".join(text(one.scheduler, settings) for one, settings in schedules)
            or "none",
        }
        if self.own and self.own["settings"]["length"] != self._settings["length"]:
            request.accepted = {"schedule"}  # It is laid over the run's new length.

    def _reasons_to_stop(self) -> str:
        """A stop holds on a resume for as long as these do."""
        kept = (
            "monitor",
            "mode",
            "patience",
            "min_delta",
            "stopping_threshold",
            "divergence_threshold",
            "_duration",
        )
        stoppers = (pl.callbacks.EarlyStopping, pl.callbacks.Timer)
        return repr(
            [
                [getattr(one, name, None) for name in kept]
                for one in self._trainer.callbacks
                if isinstance(one, stoppers)
            ]
        )

    def save(self, training: "Training") -> dict[str, torch.Tensor]:
        """Collective."""
        trainer, tensors, ranks = self._trainer, self._session.tensors, self._session.ranks
        weights = trainer.lightning_module.state_dict()
        checkpoint = _dictionary(trainer, weights)
        saved = checkpoint.get("state_dict", {})
        in_model_file = [
            name
            for name, one in saved.items()
            if one is weights.get(name) and serialization.suits_safetensors(one)
        ]
        saved.update(dict.fromkeys(in_model_file))
        of_optimizers = _take_out_optimizers(checkpoint)

        mine = {
            "metrics": {name: metric_states.read(one) for name, one in tensors.metrics().items()},
            "loaders": training.data.states(),
            "outputs": training.outputs.state(),
        }
        name_of = {one: name for name, one in tensors.parameters()}
        keeps_gradients = training.optimization.is_manual or training.optimization.keeps_gradients
        own = {
            "in_model_file": in_model_file,
            "ranks": ranks.all_gather("saving a checkpoint", serialization.dump(mine)),
            "results": trainer.fit_loop.epoch_loop._results.state(ranks),
            "shown": [getattr(trainer._logger_connector, name) for name in _SHOWN],
            "settings": self._settings,
            "groups": [
                [[name_of[one] for one in group["params"]] for group in optimizer.param_groups]
                for optimizer in trainer.optimizers
            ],
            "gradients": {
                name: one.grad.clone()
                for one, name in name_of.items()
                if keeps_gradients and one.grad is not None
            },
            "outside_parameters": {
                name: one.detach() for name, one in tensors.outside_parameters()
            },
            "unsaved_buffers": tensors.unsaved_buffers(),
            "reloaded": data.reload_epochs(trainer),
            "optimizers": [type(one).__name__ for one in trainer.optimizers],
            "accumulation": trainer.accumulate_grad_batches,
            "stop": self._reasons_to_stop() if trainer.should_stop else None,
            "files": self._session.lightning_files.state(),
        }
        if ranks.rank != 0:
            return {}
        state = {_OPTIMIZER + name: one for name, one in of_optimizers.items()}
        for name, part in ((_LIGHTNINGS, checkpoint), (_OWN, own)):
            state[name] = serialization.to_tensor(serialization.dump(part))
        return state

    def try_out(self, training: "Training") -> bool:
        """Collective. Throws now what a resume would. False if the hooks cannot save as yet."""
        try:
            state = self.save(training)
        except _NOT_READY:
            return False
        if state:
            serialization.load(_own_part({"state": state})["ranks"][0])
            _load_dictionary(serialization.from_tensor(state[_LIGHTNINGS]), self._trainer)
        return True

    def has_same_groups(self) -> bool:
        counts = [
            [len(group["params"]) for group in one.param_groups] for one in self._trainer.optimizers
        ]
        kinds = [type(one).__name__ for one in self._trainer.optimizers]
        saved = [list(map(len, groups)) for groups in self.own["groups"]]
        return (kinds, counts) == (self.own["optimizers"], saved)

    def can_load_optimizers(self) -> bool:
        """Changed ones have still to be refused, or accepted, by the engine."""
        return self.has_same_groups() and (
            self._is_accepted or self.own["settings"] == self._settings
        )

    def _regroup(self) -> None:
        """For what a hook of an earlier epoch did to the optimizers."""
        by_name = dict(self._session.tensors.parameters())
        made, rebuilt = self._trainer.optimizers, []
        for index, kind in enumerate(self.own["optimizers"]):
            groups = [
                {"params": [by_name[name] for name in one]} for one in self.own["groups"][index]
            ]
            if index < len(made) and type(made[index]).__name__ == kind:
                made[index].param_groups[:] = [{**made[index].defaults, **one} for one in groups]
                rebuilt.append(made[index])
            elif hasattr(torch.optim, kind) and not self._trainer.lr_scheduler_configs:
                rebuilt.append(getattr(torch.optim, kind)(groups))
            else:
                raise UsageError(
                    f"the checkpoint is of a {kind}, which configure_optimizers does not make",
                    "have it make the optimizer and schedule that the run had then",
                )
        self._trainer.optimizers = rebuilt

    def _take_changes(self, checkpoint: dict[str, Any]) -> None:
        before, now = self.own["settings"], self._settings
        for loaded, old, new in zip(
            checkpoint.get("optimizer_states", ()), before["groups"], now["groups"], strict=False
        ):
            for arguments in zip(loaded.get("param_groups", ()), old, new, strict=False):
                optimizers.take_changes(*arguments)
        for arguments in zip(
            checkpoint.get("lr_schedulers", ()),
            before["schedulers"],
            now["schedulers"],
            strict=False,
        ):
            optimizers.take_changes(*arguments)

    def load(self, training: "Training") -> None:
        trainer, own, tensors, ranks = (
            self._trainer,
            self.own,
            self._session.tensors,
            self._session.ranks,
        )
        connector, module = trainer._checkpoint_connector, trainer.lightning_module
        assert self.files is not None
        checkpoint = unpack(self.files, trainer)
        self._is_accepted = True
        self._take_changes(checkpoint)
        if not self.has_same_groups():
            self._regroup()
        with replaced(connector, "_loaded_checkpoint", checkpoint):
            for restore in (
                connector.restore_model,
                connector.restore_datamodule,
                connector.restore_callbacks,
                connector.restore_training_state,
            ):
                restore()
        self.files = None

        device = trainer.strategy.root_device
        parameters = dict(tensors.parameters())
        with torch.no_grad():
            for name, values in own["outside_parameters"].items():
                parameters[name].copy_(values)
        for name, gradient in own["gradients"].items():
            parameters[name].grad = gradient.to(parameters[name].device)
        for name, buffer in own["unsaved_buffers"].items():
            prefix, _, last = name.rpartition(".")
            module.get_submodule(prefix)._buffers[last] = buffer.to(device)

        mine = [
            serialization.load(one, gpu=device) for one in own["ranks"][ranks.rank :: ranks.size]
        ]
        training.outputs.load([one["outputs"] for one in mine])
        for name, metric in tensors.metrics().items():
            states = [one["metrics"][name] for one in mine if name in one["metrics"]]
            metric_states.write(
                metric,
                states[0] if len(states) == 1 else metric_states.combine(metric, name, states),
            )
        if mine and mine[0]["loaders"]:
            training.data.load_states(mine[0]["loaders"])
        trainer.fit_loop.epoch_loop._results.load(own["results"])
        for name, shown in zip(_SHOWN, own["shown"], strict=True):
            setattr(trainer._logger_connector, name, names.move_data_to_device(shown, device))
        trainer.accumulate_grad_batches = own["accumulation"]
        trainer.should_stop = own["stop"] == self._reasons_to_stop()
        is_over = progress.is_over(trainer.fit_loop, self._session.call.position)
        self._session.lightning_files.go_on_from(own["files"], is_over=is_over)
        self.own = {"settings": own["settings"]}


class CheckpointConnector(names.CheckpointConnector):  # type: ignore[misc]
    """Feeds Lightning's steps with one of lockstep's checkpoints, where there is one."""

    @property
    def _hpc_resume_path(self) -> None:
        return None

    @property
    def _own(self) -> Checkpoints | None:
        session = self.trainer.strategy.session
        return session.checkpoints if session is not None and session.is_replaying else None

    def _restore_modules_and_callbacks(
        self, checkpoint_path: Any = None, *arguments: Any, **options: Any
    ) -> None:
        session = self.trainer.strategy.session
        files = session.files_to_start_from(checkpoint_path) if session is not None else None
        if files is None:
            super()._restore_modules_and_callbacks(checkpoint_path, *arguments, **options)
            return
        self._loaded_checkpoint = unpack(files, self.trainer)
        try:
            self.restore_model()
        except RuntimeError as error:
            session.call.check_settings()
            raise UsageError(
                f"the checkpoint is of another model: {error}",
                "build the model as it was built then, or choose a new run_dir",
            ) from None
        self.restore_datamodule()
        self.restore_callbacks()
        if self._own is not None:
            self.trainer.accumulate_grad_batches = self._own.own["accumulation"]

    def restore_loops(self) -> None:
        if self._own is None or not self._loaded_checkpoint:
            super().restore_loops()
        else:  # A lower limit is no error: the run then takes no step.
            self.trainer.fit_loop.load_state_dict(self._loaded_checkpoint["loops"]["fit_loop"])

    def restore_optimizers_and_schedulers(self) -> None:
        own = self._own
        if own is None or own.can_load_optimizers():
            super().restore_optimizers_and_schedulers()
