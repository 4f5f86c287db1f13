"""The program's own optimizers: run faster, run on shards, and described for a resume."""

import contextlib
import copy
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch import optim

from .collectives import Collectives
from .errors import UsageError
from .native import engine

ELEMENTWISE = (
    *(optim.SGD, optim.Adam, optim.AdamW, optim.Adamax, optim.NAdam, optim.RAdam),
    *(optim.RMSprop, optim.Adagrad, optim.Adadelta, optim.ASGD, optim.Rprop),
)
"""These run their closure once, and update each element by itself."""


_FUSED_STATE: dict[type, str] = {
    optim.Adam: "exp_avg",
    optim.AdamW: "exp_avg",
    optim.SGD: "momentum_buffer",
}


def _can_fuse(optimizer: optim.Optimizer, group: dict[str, Any]) -> bool:
    if (
        group["fused"] is not None
        or group["foreach"] is not None
        or group["differentiable"]
        or group.get("capturable")
        or group.get("dampening")
    ):
        return False
    name, is_sgd = _FUSED_STATE[type(optimizer)], type(optimizer) is optim.SGD
    for parameter in group["params"]:
        gradient = parameter.grad
        if gradient is None:
            continue
        is_dense = gradient.layout == torch.strided
        if parameter.dtype != torch.float32 or not parameter.is_cpu or not is_dense:
            return False
        if is_sgd and not parameter.is_contiguous():
            return False  # The kernel would make a copy, which costs more than it saves.
        # The kernel walks all tensors in the order of their memory.
        strides = parameter.stride()
        state = optimizer.state.get(parameter, {}).get(name)
        if gradient.stride() != strides or (state is not None and state.stride() != strides):
            return False
    return True


def _begin_momenta(optimizer: optim.Optimizer, group: dict[str, Any]) -> None:
    """SGD's kernel cannot begin some while others go on. Undampened, zeros give the same."""
    for parameter in group["params"]:
        if parameter.grad is not None and optimizer.state[parameter].get("momentum_buffer") is None:
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)


def fuse(optimizer: optim.Optimizer, undo: contextlib.ExitStack) -> None:
    """Has a stock Adam or SGD on the CPU take PyTorch's fused kernel, for this update alone."""
    for group in optimizer.param_groups if type(optimizer) in _FUSED_STATE else ():
        if _can_fuse(optimizer, group):
            group["fused"] = True
            undo.callback(group.__setitem__, "fused", None)
            # The kernel changes the weights without telling autograd.
            updated = [one for one in group["params"] if one.grad is not None]
            undo.callback(torch.autograd.graph.increment_version, updated)
            if type(optimizer) is optim.SGD and group["momentum"]:
                _begin_momenta(optimizer, group)


def lay_out_state(optimizer: optim.Optimizer) -> None:
    """Gives loaded state its parameters' order in memory, which decides how kernels round."""
    for parameter, state in optimizer.state.items():
        for name, value in state.items() if isinstance(state, dict) else ():
            is_like = (
                isinstance(value, torch.Tensor)
                and isinstance(parameter, torch.Tensor)
                and value.shape == parameter.shape
            )
            if is_like and value.layout == torch.strided and value.stride() != parameter.stride():
                state[name] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)


def _in_memory_order(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.as_strided((tensor.numel(),), (1,))


class ShardedOptimizer:
    """Has an optimizer update only this rank's part of each parameter, and keep only that state.

    Between updates it shows its own parameters and settings, and no state.
    """

    def __init__(self, optimizer: optim.Optimizer, call: engine.Call, ranks: Collectives) -> None:
        if type(optimizer) not in ELEMENTWISE:
            raise UsageError(
                f"{type(optimizer).__name__} cannot be sharded, since it may need whole tensors",
                f"use strategy='ddp', or one of {', '.join(one.__name__ for one in ELEMENTWISE)}",
            )
        self.optimizer = optimizer
        self._call = call
        self._ranks = ranks
        self._layout: int | None = None
        self._strides: dict[torch.Tensor, tuple[int, ...]] = {
            one: one.stride() for one in self._parameters()
        }
        self._pieces: dict[torch.Tensor, tuple[int, dict[str, Any]]] = {}

    def _parameters(self) -> list[torch.Tensor]:
        return [one for group in self.optimizer.param_groups for one in group["params"]]

    def note_strides(self, module: torch.nn.Module) -> None:
        """While they are whole. fsdp leaves placeholders in their places."""
        self._strides.update({one: one.stride() for one in module.parameters()})

    def forget(self) -> None:
        """For when the optimizer has been given whole state, which the next update divides."""
        self._layout, self._pieces = None, {}

    def _whole_like(self, parameter: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        strides = self._strides.get(parameter, parameter.stride())
        return torch.empty_strided(
            parameter.shape, strides, dtype=dtype, device=parameter.device
        ).zero_()

    def _divide(self, shards: "list[engine.Shard]") -> None:
        if self._layout is not None:
            self.optimizer.state.update(self._gather(everywhere=True))
        self._pieces = {}
        for parameter, begin, values, _ in shards:
            state = self.optimizer.state.pop(parameter, {})
            for name, value in state.items():
                if (
                    name != "step"
                    and isinstance(value, torch.Tensor)
                    and value.shape == parameter.shape
                ):
                    whole = self._whole_like(parameter, value.dtype).copy_(value)
                    state[name] = _in_memory_order(whole)[begin : begin + len(values)].clone()
            self._pieces[parameter] = begin, state
        self.optimizer.state.clear()
        self._layout = self._call.layouts()

    @contextlib.contextmanager
    def on_shards(self) -> Iterator[None]:
        """Collective."""
        shards = self._call.shards()
        if self._layout != self._call.layouts():
            self._divide(shards)
        optimizer = self.optimizer
        own_state, own_parameters = (
            optimizer.state,
            [group["params"] for group in optimizer.param_groups],
        )
        optimizer.state, parts = defaultdict(dict), {}
        for parameter, _, values, gradients in shards:
            is_dropped = gradients is None or (
                self._call.shows_gradients() and parameter.grad is None
            )
            if not is_dropped:
                parts[parameter] = part = values.detach()
                part.grad = gradients
                optimizer.state[part] = self._pieces[parameter][1]
        for group in optimizer.param_groups:
            group["params"] = [parts[one] for one in group["params"] if one in parts]
        try:
            yield
        finally:
            optimizer.state = own_state
            for group, parameters in zip(optimizer.param_groups, own_parameters, strict=True):
                group["params"] = parameters

    def _gather(self, *, everywhere: bool) -> dict[torch.Tensor, dict[str, Any]]:
        parameters = self._parameters()
        # Each name with its value or, for a tensor with an element for each weight, its type.
        mine = {
            index: {
                name: value.dtype if isinstance(value, torch.Tensor) and value.dim() > 0 else value
                for name, value in self._pieces[one][1].items()
            }
            for index, one in enumerate(parameters)
            if one in self._pieces and self._pieces[one][1]
        }
        outlines = {
            index: outline
            for theirs in self._ranks.all_gather("saving an optimizer", mine)
            for index, outline in theirs.items()
        }
        state: dict[torch.Tensor, dict[str, Any]] = {}
        for index, outline in sorted(outlines.items()):
            parameter = parameters[index]
            begin, own = self._pieces.get(parameter, (0, {}))
            for name, value in outline.items():
                if isinstance(value, torch.dtype):
                    value = self._whole_like(parameter, value)
                    if name in own:
                        _in_memory_order(value)[begin : begin + len(own[name])] = own[name]
                    torch.distributed.all_reduce(_in_memory_order(value))
                if everywhere or self._ranks.rank == 0:
                    state.setdefault(parameter, {})[name] = (
                        value.cpu() if not everywhere and isinstance(value, torch.Tensor) else value
                    )
        return state

    def state_dict(self) -> dict[str, Any]:
        """Collective. On rank 0, as the optimizer would give it if nothing were sharded."""
        if self._layout is None:
            return self.optimizer.state_dict()
        self.optimizer.state.update(self._gather(everywhere=False))
        try:
            return self.optimizer.state_dict()
        finally:
            self.optimizer.state.clear()


def plain_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Those of a parameter group or a scheduler that can be compared between two starts."""

    def is_plain(value: object) -> bool:
        if isinstance(value, dict):
            return all(map(is_plain, value.values()))
        if isinstance(value, list | tuple):
            return all(map(is_plain, value))
        return value is None or isinstance(value, bool | int | float | str)

    return {
        name: copy.deepcopy(value)
        for name, value in settings.items()
        if name != "params" and is_plain(value)
    }


def take_changes(loaded: dict[str, Any], before: dict[str, Any], now: dict[str, Any]) -> None:
    """Gives `loaded` the settings that the program has changed since its checkpoint's start."""
    for name in before.keys() & now.keys() & loaded.keys():
        if before[name] == now[name] or name == "_last_lr":
            continue
        is_rate = name == "lr" and before[name]  # A schedule may have moved it since.
        loaded[name] = loaded[name] * now[name] / before[name] if is_rate else now[name]
