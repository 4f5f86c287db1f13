"""timm's networks for the image job. A card is the metadata that docs/images.md describes."""

import difflib
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .errors import UsageError

Card = Mapping[str, str]
_Named = list[tuple[str, torch.Tensor]]


def _library() -> Any:
    """Imported late, since a supervisor has no use for it."""
    try:
        import timm
    except ModuleNotFoundError as error:
        raise UsageError(f"this Python lacks {error.name}", "run pip install timm") from None
    return timm


def _configuration(architecture: str) -> Any:
    timm, name = _library(), architecture.removeprefix("timm/")
    tagged = timm.list_pretrained()
    if timm.is_model(name) and ("." not in name or name in tagged):
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    close = difflib.get_close_matches(name, tagged if "." in name else timm.list_models(), 1)
    raise UsageError(
        f"timm {timm.__version__} has no model {name}",
        f"did you mean timm/{close[0]}?" if close else "timm.list_models() gives their names",
    )


def describe(architecture: str) -> dict[str, str]:
    given = _configuration(architecture)
    side = max(given.input_size[1:])
    preprocessing = {"input_size": [3, side, side], "mean": given.mean, "std": given.std}
    return {
        "architecture": architecture,
        "classes": '[""]',
        "preprocessing": json.dumps(preprocessing),
    }


def create(card: Card, weights: str = "", drop_prob: float = 0) -> torch.nn.Module:
    """`weights` is a file, the architecture's own name for timm's, or empty for random ones."""
    architecture, classes = card["architecture"], len(json.loads(card["classes"]))
    size = tuple(json.loads(card["preprocessing"])["input_size"][1:])
    given = _configuration(architecture)
    options: dict[str, Any] = {"drop_rate": drop_prob} if drop_prob else {}
    if given.fixed_input_size and size != tuple(given.input_size[1:]):
        options["img_size"] = size
    if weights not in ("", architecture):
        if not os.path.isfile(weights):
            raise UsageError(f"there is no file {weights}", "give true, false or a file of weights")
        options["pretrained_cfg_overlay"] = {
            "file": weights,
            "custom_load": weights.endswith("npz"),
        }
    name = architecture.removeprefix("timm/")
    try:
        model: torch.nn.Module = _library().create_model(
            name, pretrained=bool(weights), num_classes=classes, **options
        )
    except Exception as error:
        remedy = "check --image-size and --drop-prob"
        if weights:
            remedy += "; --prepare-only fetches weights where there is a network"
        raise UsageError(f"timm cannot make {name}: {error}", remedy) from None
    if weights and classes == given.num_classes:  # timm has then kept ImageNet's head.
        model.reset_classifier(classes)  # type: ignore[operator]
    return model


class Network:
    """A model whose tensors the Trainer holds, and whose modes it sets."""

    def __init__(self, card: Card, weights: str, drop_prob: float, device: str) -> None:
        self._model = create(card, weights, drop_prob).to(device)
        self._modules = dict(self._model.named_modules(remove_duplicate=False))
        # The Trainer's batch norm can take one value a channel, as an epoch's last batch may have.
        torch.nn.functional._verify_batch_size = lambda size: None  # type: ignore[attr-defined]

    def parts(self) -> list[tuple[int, str, str, _Named, _Named]]:
        """Each module's parent, name, class, parameters and stored buffers; parents first."""
        places = {path: place for place, path in enumerate(self._modules)}
        stored = self._model.state_dict().keys()
        parts = []
        for path, module in self._modules.items():
            parent, _, name = path.rpartition(".")
            parameters: _Named = list(
                module.named_parameters(recurse=False, remove_duplicate=False)
            )
            buffers = [
                (key, buffer)
                for key, buffer in module.named_buffers(recurse=False, remove_duplicate=False)
                if f"{path}.{key}".lstrip(".") in stored
            ]
            parts.append((places[parent], name, type(module).__name__, parameters, buffers))
        return parts

    def __call__(self, images: torch.Tensor, modes: Sequence[bool]) -> torch.Tensor:
        self._model.train()  # Some models keep what they derive from their weights until this.
        for module, is_training in zip(self._modules.values(), modes, strict=True):
            if not is_training:
                module.training = False
        try:
            scores = self._model(images)
        except (AssertionError, RuntimeError) as error:
            if isinstance(error, (torch.OutOfMemoryError, torch.AcceleratorError)):
                raise
            raise UsageError(
                f"the model fails on a batch of {list(images.shape)}: {error}",
                "see whether it takes that --image-size",
            ) from None
        first: torch.Tensor = scores[0] if isinstance(scores, tuple) else scores
        return first
