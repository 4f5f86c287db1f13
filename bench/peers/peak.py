"""Prints each model's floating-point operations a sample, and the most that one core can do."""

import time
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from lib.workloads import WORKLOADS, Workload
from peers import data, models


def convolution_backward(
    output: torch.Size, inputs: torch.Size, weight: torch.Size, *rest: Any, **_: object
) -> int:
    """Each gradient costs what the forward pass does. The counter's own rule overlooks groups."""
    *_sizes, transposed, _output_padding, _groups, wanted = rest
    places = inputs if transposed else output
    return 2 * weight.numel() * (places.numel() // places[1]) * int(sum(wanted[:2]))


def operations_a_sample(work: Workload) -> float:
    """Of the matrix products and convolutions, forward and backward. None is carried out."""
    samples = data.load(work, None)[1](torch.arange(work.batch_size))
    with torch.device("meta"):
        model = models.network(work)
    rules = {torch.ops.aten.convolution_backward: convolution_backward}
    counter = FlopCounterMode(display=False, custom_mapping=rules)
    # The counter does not know the CPU's fused attention.
    with sdpa_kernel(SDPBackend.MATH), counter:
        models.loss(model, [tensor.to("meta") for tensor in samples]).backward()
    return float(counter.get_total_flops()) / work.batch_size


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
    counted: dict[tuple[str, int], float] = {}
    for work in WORKLOADS.values():
        if (model := (work.model, work.image_size)) not in counted:
            counted[model] = operations_a_sample(work)
        print(f"figure {work.name} {counted[model]}")
    precisions = {"32-true": torch.float32}
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        precisions["bf16-mixed"] = torch.bfloat16
    for name, dtype in precisions.items():
        print(f"figure {name} {max(best_rate(dtype, side) for side in (512, 1024, 2048))}")


if __name__ == "__main__":
    main()
