"""For `lockstep export`: replaces a safetensors file of the image job's with its ONNX model."""

import importlib.util
import json
import logging
import sys
import warnings
from collections import OrderedDict

import torch
from torch import nn

from . import timm_models
from .errors import UsageError

_NEEDED = ("onnx", "onnxscript", "safetensors")


def _small_network(tensors: dict[str, torch.Tensor]) -> nn.Module:
    """`mlp` or `cnn`, with the sizes that its tensors have."""
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for n in (1, 2):
        if (weight := tensors.get(f"conv{n}.weight")) is not None:
            layers[f"conv{n}"] = nn.Conv2d(weight.shape[1], weight.shape[0], 3, padding=1)
            layers[f"bn{n}"] = nn.BatchNorm2d(weight.shape[0])
            layers[f"pool{n}"] = nn.Sequential(nn.ReLU(), nn.MaxPool2d(2))
    for n in (1, 2, 3):
        if (weight := tensors.get(f"fc{n}.weight")) is not None:
            layers[f"before{n}"] = nn.Flatten() if n == 1 else nn.ReLU()
            layers[f"fc{n}"] = nn.Linear(weight.shape[1], weight.shape[0])
    return nn.Sequential(layers)


def convert(path: str) -> bytes:
    if missing := [name for name in _NEEDED if importlib.util.find_spec(name) is None]:
        raise UsageError(f"ONNX needs {', '.join(missing)}", f"run pip install {' '.join(missing)}")
    import safetensors

    with safetensors.safe_open(path, "pt") as file:
        card = file.metadata()
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    # timm's ResNets have the names and the arithmetic of lockstep's.
    is_small = card["architecture"] in ("mlp", "cnn")
    model = _small_network(tensors) if is_small else timm_models.create(card)
    model.load_state_dict(tensors)
    images = torch.zeros(2, *json.loads(card["preprocessing"])["input_size"])
    program = torch.onnx.export(
        model.eval(),
        (images,),
        input_names=["images"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    )
    assert program is not None
    proto = program.model_proto
    proto.producer_name = "lockstep"
    for key in ("architecture", "classes", "preprocessing"):
        proto.metadata_props.add(key=key, value=card[key])
    return bytes(proto.SerializeToString())


def main() -> None:
    warnings.simplefilter("ignore")  # The exporter's own, about which a user can do nothing.
    logging.disable(logging.WARNING)
    try:
        converted = convert(sys.argv[1])
    except UsageError as error:
        sys.exit(f"error: {error}")
    with open(sys.argv[1], "wb") as file:
        file.write(converted)


if __name__ == "__main__":
    main()
