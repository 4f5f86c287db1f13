"""Twins of `lockstep train`'s models and of examples/char_transformer.cpp, and their optimizers."""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.lr_scheduler import LambdaLR

from lib.workloads import ADAM_RATE, MOMENTUM, SGD_RATE, Workload
from peers import as_written

PADDING = -100  # The target that cross-entropy ignores.
ALPHABET, CONTEXT, HEADS, WIDTH, LAYERS = 256, 64, 4, 64, 2
ADAMW_RATE, WARM_UP_STEPS = 3e-3, 50
FINE_TUNING_RATE = 5e-5


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.attention_norm(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        query, key, value = parts[0], parts[1], parts[2]
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        x = x + self.mlp(x)
        return x


class CharTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.letters = nn.Parameter(torch.randn(ALPHABET, WIDTH) * 0.1)
        self.places = nn.Parameter(torch.randn(CONTEXT, WIDTH) * 0.1)
        self.body = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH))

    def forward(self, text: Tensor) -> Tensor:
        x = functional.embedding(text, self.letters) + self.places[: text.size(1)]
        return functional.linear(self.body(x), self.letters).flatten(0, 1)


def convolution_block(inputs: int, outputs: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True), nn.MaxPool2d(2)]


def dense(*widths: int) -> list[nn.Module]:
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
    return layers[:-1]


def network(work: Workload) -> nn.Module:
    if work.as_written:
        return as_written.network(work.model)
    if work.model == "transformer":
        return CharTransformer()
    if work.model == "mlp":
        return nn.Sequential(*dense(784, 256, 128, 10))
    model: nn.Module
    if work.model == "cnn":
        blocks = [*convolution_block(1, 32), *convolution_block(32, 64)]
        model = nn.Sequential(*blocks, *dense(3136, 128, 10))
    else:
        # Imported here, so that it adds nothing to the other workloads' start-up and memory.
        from torchvision.models import get_model  # type: ignore[import-untyped]

        model = get_model(work.model, num_classes=10)
    return model.to(memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


def loss(model: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    if len(batch) == 1:  # A language model of transformers' works out its own.
        own: Tensor = model(input_ids=batch[0], labels=batch[0]).loss
        return own
    inputs, targets = batch
    scores = model(inputs)
    targets = targets.flatten() if scores.dim() == 2 else targets  # Or else, one for each pixel.
    return functional.cross_entropy(scores, targets, ignore_index=PADDING)


def optimizer(work: Workload, model: nn.Module, fused: bool | None = None) -> torch.optim.Optimizer:
    if work.optimizer == "adam":
        return torch.optim.Adam(model.parameters(), ADAM_RATE, fused=fused)
    if work.optimizer == "sgd":
        return torch.optim.SGD(model.parameters(), SGD_RATE, MOMENTUM, fused=fused)
    if work.as_written:
        return torch.optim.AdamW(model.parameters(), FINE_TUNING_RATE, fused=fused)
    groups: list[dict[str, object]] = [
        {"params": [each for each in model.parameters() if each.dim() > 1]},
        {"params": [each for each in model.parameters() if each.dim() <= 1], "weight_decay": 0},
    ]
    return torch.optim.AdamW(groups, ADAMW_RATE, fused=fused)


def warm_up_and_cosine(steps: int, step: int) -> float:
    return min(1, (step + 1) / WARM_UP_STEPS) * (1 + math.cos(math.pi * step / steps)) / 2


def schedule(work: Workload, of: torch.optim.Optimizer) -> LambdaLR | None:
    if work.model != "transformer":
        return None
    return LambdaLR(of, partial(warm_up_and_cosine, work.steps))


def largest_gradient_norm(work: Workload) -> float | None:
    return 1.0 if work.model == "transformer" else None
