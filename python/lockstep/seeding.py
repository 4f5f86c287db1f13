"""The global generators of torch, NumPy and `random`, seeded by position."""

import enum
import os
import random
from typing import Any

import numpy as np
import torch

from .native import engine

SEEDS = 2**31


class Use(enum.IntEnum):
    """As in engine/data/seeding.h. Stored runs depend on these values."""

    ORDER = 1
    LOADING = 2
    SETUP = 7
    AFTER_CALL = 8


def seed_others(seed: int) -> None:
    """The engine calls this whenever it seeds torch."""
    random.seed(seed)
    np.random.seed(seed & 0xFFFFFFFF)


def seed_all(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    seed_others(seed)


def seed_script(seed: int) -> None:
    """As a script would itself, GPUs included."""
    torch.manual_seed(seed)
    seed_others(seed)


def seed_of_lightning() -> int | None:
    """What `seed_everything` was given."""
    text = os.environ.get("PL_GLOBAL_SEED", "")
    return int(text) if text.isdecimal() else None


def seed_and_return(seed: int, value: Any) -> Any:
    seed_all(seed)
    return value


class SeedsOnArrival:
    """Reaches a loader's worker as `value`, and seeds it just before it reads those samples."""

    def __init__(self, seed: int, value: Any) -> None:
        self._arguments = (seed, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return seed_and_return, self._arguments


class CallCounter:
    """Counts the Trainers' calls since the program last seeded torch itself."""

    def __init__(self) -> None:
        self._calls = 0
        self._left: int | None = None

    def before_call(self) -> int:
        self._calls = self._calls + 1 if torch.initial_seed() == self._left else 0
        return self._calls

    def after_call(self, seed: int) -> None:
        """The ranks' last batches differed, and what the program makes next must not."""
        self._left = engine.derive_seed(seed, Use.AFTER_CALL, self._calls, 0)
        seed_script(self._left)
