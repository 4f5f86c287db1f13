"""The lists in which a module gathers its steps' outputs for an epoch's end, across a resume."""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ..loaders import fingerprint

_MOST_BYTES = 64 << 20
_BYTES_A_VALUE = 512  # What a checkpoint spends on the smallest tensor.
_PLAIN = (torch.Tensor, bool, int, float, str, type(None))


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) in _PLAIN and _is_plain(one) for key, one in value.items())
    return all(map(_is_plain, value)) if type(value) in (list, tuple) else type(value) in _PLAIN


def _can_keep(values: list[Any]) -> bool:
    if len(values) * _BYTES_A_VALUE > _MOST_BYTES or not _is_plain(values):
        return False
    sizes = (_BYTES_A_VALUE + getattr(one, "nbytes", 0) for one in tree_leaves(values))
    return sum(sizes) <= _MOST_BYTES


class Outputs:
    """They are the module's lists that were empty, or not there, when the fit began."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self._others = {name for name, one in vars(module).items() if type(one) is list and one}

    def state(self) -> dict[str, list[Any]]:
        return {
            name: tree_map_only(torch.Tensor, lambda one: one.detach().clone(), values)
            for name, values in vars(self._module).items()
            if type(values) is list and name not in self._others and _can_keep(values)
        }

    def load(self, states: list[dict[str, list[Any]]]) -> None:
        """`states` are those of the ranks whose place this one takes."""
        for name in {name for state in states for name in state}:
            if type(vars(self._module).get(name)) is not list:
                setattr(self._module, name, [])
            # What the ranks kept alike, such as a history, is kept once.
            lists = {fingerprint(one): one for state in states if (one := state.get(name))}
            getattr(self._module, name)[:] = [value for one in lists.values() for value in one]
