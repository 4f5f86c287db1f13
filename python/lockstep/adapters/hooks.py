"""Calls the hooks of each batch. Lightning's own way costs more than a small model's step."""

from collections.abc import Callable
from typing import Any

from . import lightning_names as names
from .lightning_names import pl

_EMPTY = {
    function
    for base in (pl.Callback, pl.LightningModule, pl.LightningDataModule)
    for name in dir(base)
    if callable(function := getattr(base, name, None)) and not isinstance(function, type)
}


def overrides(owner: object, name: str) -> bool:
    method = getattr(owner, name, None)
    return callable(method) and getattr(method, "__func__", None) not in _EMPTY


class Hooks:
    """Passes over those that nobody overrides, unless a profiler is to see them."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._module = trainer.lightning_module
        self.is_profiled = type(trainer.profiler) is not pl.profilers.PassThroughProfiler

    def anyone_overrides(self, *hooks: str) -> bool:
        owners = [*self._trainer.callbacks, self._module, self._trainer.datamodule]
        return self.is_profiled or any(overrides(one, name) for one in owners for name in hooks)

    def as_hook(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """`self.log` takes its defaults from the name."""
        state = vars(self._module)  # Setting a Module's attribute is slow.
        outer, state["_current_fx_name"] = state["_current_fx_name"], name
        result = function(*arguments)
        state["_current_fx_name"] = outer
        return result

    def call(self, name: str, *arguments: Any) -> Any:
        """The callbacks', and then the module's, whose result is returned."""
        trainer, module = self._trainer, self._module
        if self.is_profiled:
            names.call._call_callback_hooks(trainer, name, *arguments)
            return names.call._call_lightning_module_hook(trainer, name, *arguments)
        for callback in trainer.callbacks:
            if overrides(callback, name):
                self.as_hook(name, getattr(callback, name), trainer, module, *arguments)
        return (
            self.as_hook(name, getattr(module, name), *arguments)
            if overrides(module, name)
            else None
        )

    def call_module(self, name: str, *arguments: Any) -> Any:
        if self.is_profiled:
            return names.call._call_lightning_module_hook(self._trainer, name, *arguments)
        return self.as_hook(name, getattr(self._module, name), *arguments)
