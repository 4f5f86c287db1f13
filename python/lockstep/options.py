"""From a Trainer's arguments and the command line to the engine's options."""

import dataclasses
import json
import os
import sys
from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Any

from . import origin
from .errors import UsageError
from .native import engine

_OF_LOADERS = {
    "batch-size": "batch_size",
    "micro-batch-size": "batch_size",
    "shuffle": "shuffle",
    "drop-last": "drop_last",
    "num-workers": "num_workers",
    "prefetch-factor": "prefetch_factor",
}

_PATHS = ("run_dir", "init_weights", "default_root_dir")

RECORDED = (
    "max_epochs max_steps min_epochs min_steps accumulate_grad_batches limit_train_batches "
    "limit_val_batches limit_test_batches limit_predict_batches gradient_clip_val "
    "val_check_interval check_val_every_n_epoch num_sanity_val_steps precision log_every_n_steps"
).split()
"""Lightning's options that the run records, and checks on a resume as it does in C++."""


def parse_flags(words: list[str], *, is_quiet: bool) -> dict[str, Any] | None:
    """None if --help or --version was answered."""
    return engine.parse_flags(words, is_quiet, set(_OF_LOADERS))


def arguments_of_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The Trainer's arguments that the flags of `python -m lockstep` stand for."""
    for flag in flags.keys() & _OF_LOADERS.keys():
        raise UsageError(
            f"--{flag} cannot be honoured, since the script's own DataLoaders make its batches",
            f"set their {_OF_LOADERS[flag]}; put the script's own flags after its name",
        )
    given = {name.replace("-", "_"): value for name, value in flags.items()}
    # One limit lifts the script's other, which would otherwise end the run first.
    if given.get("max_steps") not in (None, -1):
        given.setdefault("max_epochs", None)
    elif "max_epochs" in given or "max_steps" in given:
        given["max_steps"] = -1
    if ids := given.pop("device_ids", ""):
        given["devices"] = [int(one) for one in ids.split(",")]
    respellings: dict[str, Any] = {
        "devices": lambda count: count or "auto",
        "num_nodes": lambda count: count or 1,
        "max_time": lambda seconds: seconds and timedelta(seconds=seconds),
        "check_val_every_n_epoch": lambda count: count or None,
        "profiler": lambda name: None if name == "none" else name,
        # The script may leave the directory in which these were typed.
        **dict.fromkeys(_PATHS, lambda path: path and os.path.join(origin.directory, path)),
    }
    return {name: respellings.get(name, lambda same: same)(value) for name, value in given.items()}


def _spell(value: object) -> str:
    if isinstance(value, timedelta):
        return str(value.total_seconds())
    if isinstance(value, Collection) and not isinstance(value, str):
        return ",".join(map(str, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


@dataclasses.dataclass
class Options:
    """Those that the engine acts on, by argument name. None leaves its default."""

    values: dict[str, Any]
    recorded: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.values.get(name)

    def changed(self, **values: Any) -> "Options":
        return Options({**self.values, **values}, self.recorded)

    def spelled(self) -> tuple[list[str], dict[str, str], str]:
        """The flags, what else is recorded, and what tells this script's runs from others'."""
        flags = [
            f"--{name.replace('_', '-')}={_spell(value)}"
            for name, value in self.values.items()
            if value is not None
        ]
        recorded = {
            name.replace("_", "-"): json.dumps(-1 if value == float("inf") else value)
            for name, value in self.recorded.items()
        }
        return (
            flags,
            recorded,
            " ".join(origin.command()[1:] if origin.can_run_again() else sys.argv[:1]),
        )

    def native(self) -> engine.Options:
        return engine.Options(*self.spelled())
