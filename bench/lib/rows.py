"""What `./dev bench` measures, against whom, and the lead that lockstep aims at."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from lib.contenders import (
    ALONE,
    BARE,
    CHANNELS_LAST,
    COMPILED,
    DDP,
    INDEPENDENT,
    JAX,
    LIGHTNING,
    OPEN_MPI,
)

Kind = Literal[
    "rate",
    "layout",
    "crowded",
    "scaling",
    "cluster",
    "overhead",
    "all-reduce",
    "start-up",
    "memory",
]


@dataclass(frozen=True)
class Row:
    title: str
    kind: Kind
    workload: str
    # The peers that run by default. A target is lockstep's figure over the peer's: the least for
    # rates, and otherwise the most. For the overhead it is their difference.
    targets: Mapping[str, float | None]
    busy_processes: int = 0  # Beside lockstep, in a crowded row.

    @property
    def is_rate(self) -> bool:
        return self.kind in ("rate", "layout", "crowded", "scaling", "cluster")

    @property
    def possible_peers(self) -> list[str]:
        others = {"rate": [LIGHTNING, DDP, COMPILED], "start-up": [DDP], "memory": [DDP]}
        return list(dict.fromkeys([*self.targets, *others.get(self.kind, [])]))


AHEAD_OF_ALL = {LIGHTNING: 1.4, DDP: 1, COMPILED: 1}
ROWS = {
    "mlp": Row("mlp", "rate", "mlp", {LIGHTNING: 10, DDP: 6, COMPILED: None, JAX: 1.2}),
    "cnn": Row("cnn", "rate", "cnn", {LIGHTNING: 2.5, DDP: 2, COMPILED: None}),
    "resnet18": Row("ResNet-18", "rate", "resnet18", {LIGHTNING: 2.5, DDP: 1.2, COMPILED: None}),
    "resnet18-bf16": Row("ResNet-18, bf16-mixed", "rate", "resnet18-bf16", {LIGHTNING: 1.5}),
    "jpeg": Row("ResNet-18 from JPEGs", "rate", "jpeg", {LIGHTNING: 1.5}),
    "jpeg-224": Row("ResNet-18 from JPEGs, 224 px", "rate", "jpeg-224", {LIGHTNING: None}),
    "transformer": Row(
        "Transformer", "rate", "transformer", {LIGHTNING: 2.2, DDP: None, COMPILED: None}
    ),
    "python-mlp": Row("mlp, from Python", "rate", "python-mlp", {LIGHTNING: 3}),
    "python-cnn": Row("cnn, from Python", "rate", "python-cnn", {LIGHTNING: 1.4}),
    "python-resnet18": Row("ResNet-18, from Python", "rate", "python-resnet18", {LIGHTNING: 1.6}),
    "written-cnn": Row("cnn, as written", "rate", "written-cnn", {LIGHTNING: 2.5}),
    "written-resnet18": Row("ResNet-18, as written", "rate", "written-resnet18", {LIGHTNING: 1.8}),
    "written-resnet50": Row("ResNet-50, as written", "rate", "written-resnet50", AHEAD_OF_ALL),
    "written-mobilenet": Row("MobileNetV3, as written", "rate", "written-mobilenet", AHEAD_OF_ALL),
    "written-unet": Row("U-Net, as written", "rate", "written-unet", AHEAD_OF_ALL),
    "written-vit": Row("ViT-Tiny, as written", "rate", "written-vit", AHEAD_OF_ALL),
    "written-distilgpt2": Row(
        "distilgpt2, as written", "rate", "written-distilgpt2", {LIGHTNING: 1.4}
    ),
    "layout-cnn": Row("cnn, default layout", "layout", "layout-cnn", {CHANNELS_LAST: 0.9}),
    "layout-resnet18": Row(
        "ResNet-18, default layout", "layout", "layout-resnet18", {CHANNELS_LAST: 0.9}
    ),
    "crowded-1": Row("mlp, beside one busy process", "crowded", "mlp", {ALONE: 0.45}, 1),
    "crowded-2": Row("mlp, beside two busy processes", "crowded", "mlp", {ALONE: 0.30}, 2),
    "scaling-mlp": Row("mlp, scaling", "scaling", "mlp", {INDEPENDENT: 0.95}),
    "scaling-resnet18": Row("ResNet-18, scaling", "scaling", "resnet18", {INDEPENDENT: 0.95}),
    "cluster-mlp": Row("mlp, two nodes", "cluster", "mlp", {DDP: 1.3}),
    "cluster-resnet18": Row("ResNet-18, two nodes", "cluster", "resnet18", {DDP: 1.1}),
    "overhead": Row("A tiny model, one rank", "overhead", "", {BARE: 20}),
    "all-reduce": Row("All-reduce", "all-reduce", "", {OPEN_MPI: 1}),
    "start-up": Row("mlp", "start-up", "mlp", {LIGHTNING: 0.25}),
    "memory-mlp": Row("mlp", "memory", "mlp", {LIGHTNING: 0.5}),
    "memory-resnet18": Row("ResNet-18", "memory", "resnet18", {LIGHTNING: 0.75}),
    "memory-python-mlp": Row("mlp, from Python", "memory", "python-mlp", {LIGHTNING: 1}),
    "memory-python-resnet18": Row(
        "ResNet-18, from Python", "memory", "python-resnet18", {LIGHTNING: 1}
    ),
}
TOO_SLOW_BY_DEFAULT = {"jpeg-224"}
PEAK = "peak"  # Not a contest, so not a row.
