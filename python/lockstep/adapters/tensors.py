"""A module's tensors and modes, as the engine's `Model` asks for them."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves
from torchmetrics import Metric

from .. import metric_states
from ..collectives import Collectives
from ..errors import UsageError
from ..native import engine
from ..serialization import suits_safetensors

Named = list[tuple[str, torch.Tensor]]


class Tensors:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._buffers: list[tuple[dict[str, Any], str, torch.Tensor]] = []
        self._blocks: dict[nn.Module, engine.Block] = {}

    @property
    def _module(self) -> nn.Module:
        module: nn.Module = self._trainer.lightning_module
        return module

    def parameters(self) -> Named:
        return [*self._module.named_parameters(remove_duplicate=False), *self.outside_parameters()]

    def outside_parameters(self) -> Named:
        """Those that an optimizer has and the module does not."""
        own = set(self._module.parameters())
        held = (
            one
            for optimizer in self._trainer.optimizers
            for group in optimizer.param_groups
            for one in group["params"]
        )
        outside = [one for one in held if one not in own] if self._trainer.state.fn == "fit" else []
        return [(f"the optimizer's tensor {index}", one) for index, one in enumerate(outside)]

    def sparse_parameters(self) -> list[torch.Tensor]:
        kinds = (nn.Embedding, nn.EmbeddingBag)
        return [
            one.weight for one in self._module.modules() if isinstance(one, kinds) and one.sparse
        ]

    def buffers(self) -> Named:
        """The persistent ones. The rest are caches, which may grow."""
        self._buffers, named = [], []
        for prefix, module in self._module.named_modules():
            for name, buffer in module._buffers.items():
                if (
                    suits_safetensors(buffer)
                    and buffer is not None
                    and name not in module._non_persistent_buffers_set
                ):
                    self._buffers.append((module._buffers, name, buffer))
                    named.append((f"{prefix}.{name}", buffer))
        return named

    def replaced_buffers(self) -> list[torch.Tensor] | None:
        if all(owner.get(name) is buffer for owner, name, buffer in self._buffers):
            return None
        self._buffers = [
            (owner, name, old if owner.get(name) is None else owner[name])
            for owner, name, old in self._buffers
        ]
        return [buffer for _, _, buffer in self._buffers]

    def unsaved_buffers(self) -> dict[str, torch.Tensor]:
        saved = self._module.state_dict(keep_vars=True)
        return {name: one for name, one in self._module.named_buffers() if name not in saved}

    def state_dict(self) -> dict[str, torch.Tensor]:
        state = self._module.state_dict(keep_vars=True)
        return {name: one for name, one in state.items() if suits_safetensors(one)}

    def metrics(self) -> dict[str, Metric]:
        """Those of the module and the callbacks, in their plain dictionaries and lists too."""
        roots: dict[str, nn.Module] = {"": self._module}
        owners = {"": self._module} | {one.state_key: one for one in self._trainer.callbacks}
        for prefix, owner in owners.items():
            for name, value in vars(owner).items():
                if name == "_modules":
                    continue
                held = {0: value} if not isinstance(value, dict | list | tuple) else value
                for key, one in held.items() if isinstance(held, dict) else enumerate(held[:100]):
                    if isinstance(one, nn.Module) and one is not self._module:
                        roots[f"{prefix}.{name}.{key}"] = one
        seen: set[nn.Module] = set()
        return {
            name: one
            for prefix, root in roots.items()
            for name, one in root.named_modules(seen, prefix)
            if isinstance(one, Metric)
        }

    def even_out_metrics(self, ranks: Collectives) -> None:
        """Collective."""
        if ranks.size > 1:
            metric_states.fill_empty_lists(self.metrics(), ranks)

    def modes(self) -> list[tuple[str, bool]]:
        return [(name, one.training) for name, one in self._module.named_modules()]

    def set_modes(self, modes: list[tuple[str, bool]]) -> None:
        for name, training in modes:
            self._module.get_submodule(name).training = training

    def norm_layers(self) -> list[tuple[Any, ...]]:
        return [
            (name, one.running_mean, one.weight, one.num_batches_tracked)
            for name, one in self._module.named_modules()
            if isinstance(one, nn.modules.batchnorm._BatchNorm)
        ]

    def blocks(self) -> list[tuple[engine.Block, list[torch.Tensor]]]:
        """Each with the parameters that are its alone. The innermost block counts."""
        owners: dict[torch.Tensor, set[nn.Module | None]] = {}
        waiting: list[tuple[nn.Module, nn.Module | None]] = [(self._module, None)]
        for module, outer in waiting:
            block = module if module in self._blocks else outer
            for parameter in module.parameters(recurse=False):
                owners.setdefault(parameter, set()).add(block)
            waiting.extend((child, block) for child in module.children())
        own: dict[nn.Module | None, list[torch.Tensor]] = {}
        for tensor, blocks in owners.items():
            if len(blocks) == 1:
                own.setdefault(blocks.pop(), []).append(tensor)
        return [(block, own.get(module, [])) for module, block in self._blocks.items()]

    @contextlib.contextmanager
    def as_blocks(self, classes: list[type | str] | None) -> Iterator[None]:
        """Has fsdp gather the modules of these classes around their passes.

        With none, they are those that a Hugging Face model names.
        """
        modules = list(self._module.modules())[1:]
        wanted = classes or [
            name for one in modules for name in getattr(one, "_no_split_modules", None) or ()
        ]

        def is_of(module: nn.Module, kind: type | str) -> bool:
            return any(base is kind or base.__name__ == kind for base in type(module).__mro__)

        for kind in classes or ():
            if not any(is_of(one, kind) for one in modules):
                known = sorted({type(one).__name__ for one in modules})
                raise UsageError(
                    f"sharded_blocks names {getattr(kind, '__name__', kind)}, but there is none",
                    f"name some of {', '.join(known)}",
                )
        with contextlib.ExitStack() as hooks:
            hooks.callback(self._blocks.clear)
            for module in modules:
                if any(is_of(module, kind) for kind in wanted):
                    block = self._blocks[module] = engine.Block()
                    before = functools.partial(_before_forward, block)
                    after = functools.partial(_after_forward, block)
                    hooks.enter_context(module.register_forward_pre_hook(before, prepend=True))
                    hooks.enter_context(module.register_forward_hook(after, always_call=True))
            yield

    def own_memory(self) -> None:
        """After a sharded fit, whose parameters are views of a few large tensors."""
        copies: dict[int, torch.Tensor] = {}
        for one in self._module.parameters():
            with contextlib.suppress(RuntimeError):  # A failure may have left it divided.
                if one.untyped_storage().nbytes() > one.nbytes:
                    one.data = copies.setdefault(one.data_ptr(), one.detach().clone())


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _before_forward(block: engine.Block, *_: object) -> None:
    block.before_forward()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _after_forward(block: engine.Block, _module: object, _inputs: object, output: object) -> None:
    leaves = [
        inner
        for one in tree_leaves(output)
        for inner in (vars(one).values() if hasattr(one, "__dataclass_fields__") else [one])
    ]
    block.after_forward([one for one in leaves if isinstance(one, torch.Tensor)])
