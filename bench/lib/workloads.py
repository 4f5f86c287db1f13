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

    @property
    def ranks(self) -> int:
        return 1 if self.on_gpu else RANKS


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
GPU_WORKLOADS = {
    work.name: work
    for work in (
        Workload("gpu-mlp", "mlp", 64, 3000, "adam", on_gpu=True),
        Workload("gpu-resnet50", "resnet50", 128, 100, "sgd", 224, "bf16-mixed", on_gpu=True),
    )
}
