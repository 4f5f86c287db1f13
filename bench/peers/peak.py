"""Prints each model's floating-point operations a sample, and the most that one core can do."""

import time

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from lib.workloads import WORKLOADS, Workload
from peers import data, models


def operations_a_sample(work: Workload) -> float:
    """Of the matrix products and convolutions, forward and backward."""
    if work.model == "transformer":
        batch = data.sums()[1](torch.arange(work.batch_size))
    else:
        shape = (2, 3 if work.model == "resnet18" else 1, work.image_size, work.image_size)
        batch = torch.zeros(shape), torch.zeros(2, dtype=torch.long)
    model = models.network(work)
    # The counter does not know the CPU's fused attention.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        models.loss(model, batch).backward()
    return float(counter.get_total_flops()) / len(batch[0])


def best_rate(dtype: torch.dtype, side: int) -> float:
    """Of a square product by oneDNN, with its weights laid out beforehand."""
    onednn = torch.ops.mkldnn
    inputs = torch.randn(side, side, dtype=dtype)
    weights = onednn._reorder_linear_weight(torch.randn(side, side, dtype=dtype), side)
    seconds = []
    for _ in range(8):
        began = time.perf_counter()
        onednn._linear_pointwise(inputs, weights, None, "none", [], "")
        seconds.append(time.perf_counter() - began)
    return 2 * side**3 / min(seconds)


def main() -> None:
    torch.set_num_threads(1)
    for work in WORKLOADS.values():
        print(f"figure {work.name} {operations_a_sample(work)}")
    precisions = {"32-true": torch.float32}
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        precisions["bf16-mixed"] = torch.bfloat16
    for name, dtype in precisions.items():
        print(f"figure {name} {max(best_rate(dtype, side) for side in (512, 1024, 2048))}")


if __name__ == "__main__":
    main()
