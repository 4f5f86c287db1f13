"""The work that all contenders do, stated once."""

from dataclasses import dataclass, replace

RANKS = 2
ADAM_RATE = 0.001
SGD_RATE, MOMENTUM = 0.01, 0.9


@dataclass(frozen=True)
class Workload:
    name: str
    model: str
    batch_size: int  # On each rank.
    steps: int
    optimizer: str
    image_size: int = 28
    precision: str = "32-true"
    from_jpegs: bool = False
    from_python: bool = False  # lockstep then runs the very script that Lightning does.
    on_gpu: bool = False
    as_written: bool = False  # Weights and batches in PyTorch's default layout, not channels-last.
    warm_up: int = 1  # The fewest steps that a Python program leaves untimed.

    @property
    def ranks(self) -> int:
        return 1 if self.on_gpu else RANKS

    @property
    def channels(self) -> int:
        return 1 if self.model in ("mlp", "cnn") else 3

    @property
    def untimed_steps(self) -> int:
        """The first tenth, as in lockstep, or more of a short run. Never the last step."""
        return min(max(self.steps // 10, self.warm_up), self.steps - 1)


WORKLOADS = {
    work.name: work
    for work in (
        Workload("mlp", "mlp", 64, 1000, "adam"),
        Workload("cnn", "cnn", 64, 80, "adam"),
        Workload("resnet18", "resnet18", 32, 30, "sgd", 64),
        Workload("resnet18-bf16", "resnet18", 32, 30, "sgd", 64, precision="bf16-mixed"),
        Workload("jpeg", "resnet18", 32, 20, "sgd", 64, from_jpegs=True),
        Workload("jpeg-224", "resnet18", 32, 10, "sgd", 224, from_jpegs=True),
        Workload("transformer", "transformer", 64, 300, "adamw"),
    )
}
WORKLOADS |= {
    f"python-{name}": replace(WORKLOADS[name], name=f"python-{name}", from_python=True)
    for name in ("mlp", "cnn", "resnet18")
}
WORKLOADS |= {
    f"layout-{name}": replace(WORKLOADS[name], name=f"layout-{name}", as_written=True)
    for name in ("cnn", "resnet18")
}
# DDP rebuilds its buckets in the second step, or with a static graph in the third.
WORKLOADS |= {
    work.name: replace(work, from_python=True, as_written=True)
    for work in (
        Workload("written-cnn", "cnn", 64, 80, "adam"),
        Workload("written-resnet18", "resnet18", 32, 12, "sgd", 64, warm_up=3),
        Workload("written-resnet50", "resnet50", 32, 8, "sgd", 64, warm_up=3),
        Workload("written-mobilenet", "mobilenet_v3_large", 32, 13, "sgd", 96, warm_up=3),
        Workload("written-unet", "unet", 8, 12, "adam", 64, warm_up=3),
        Workload("written-vit", "vit_tiny_patch16_224", 8, 8, "adamw", 224, warm_up=3),
        Workload("written-distilgpt2", "distilgpt2", 4, 5, "adamw", warm_up=2),
    )
}
GPU_WORKLOADS = {
    work.name: work
    for work in (
        Workload("gpu-mlp", "mlp", 64, 3000, "adam", on_gpu=True),
        Workload("gpu-resnet50", "resnet50", 128, 100, "sgd", 224, "bf16-mixed", on_gpu=True),
    )
}
