"""Lightning's two packages, whose classes are distinct, and lockstep's Trainer for each."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

ADAPTERS = {
    "lightning.pytorch": "lockstep.adapters",
    "pytorch_lightning": "lockstep.adapters_pl",
}


def trainer_of(package: str) -> Any:
    return importlib.import_module(f"{ADAPTERS[package]}.trainer").Trainer


def likeliest_package() -> str:
    """The one that the program has imported, else the one that is installed."""
    for package in ADAPTERS:
        if package in sys.modules:
            return package
    return "lightning.pytorch" if importlib.util.find_spec("lightning") else "pytorch_lightning"


def package_of(objects: Iterable[object]) -> str | None:
    """The one from whose classes any of `objects` derives."""
    for one in objects:
        for base in type(one).__mro__:
            for package in ADAPTERS:
                if base.__module__.startswith(f"{package}."):
                    return package
    return None


def replace_trainer(package: str) -> None:
    """Puts lockstep's Trainer wherever the package, which has been imported, shows its own."""
    trainer = trainer_of(package)
    for name in {
        package.split(".")[0],
        package,
        f"{package}.trainer",
        f"{package}.trainer.trainer",
    }:
        vars(sys.modules[name])["Trainer"] = trainer


class TrainerReplacer(importlib.abc.MetaPathFinder):
    """Calls `replace_trainer` as soon as either package has been imported, which takes seconds."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        package = next((one for one in ADAPTERS if one.split(".")[0] == name), None)
        if package is None:
            return None
        others = (one.find_spec(name, path, target) for one in sys.meta_path if one is not self)
        spec = next(filter(None, others), None)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_replace(module: ModuleType) -> None:
            execute(module)
            replace_trainer(package)

        vars(spec.loader)["exec_module"] = execute_and_replace
        return spec
