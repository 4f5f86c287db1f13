"""A module's and a DataModule's `hparams`, as a run records them and a resume compares them."""

import argparse
import enum
import hashlib
import json
import math
import numbers
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from .. import origin

_MOST_CHARACTERS = 500
_MOST_LEVELS = 8

# Limits, resources and places, which scripts keep among their hyperparameters too.
_MAY_CHANGE = re.compile(
    r"(^|\.)((max|min)_(epochs|steps|time)|((num|n)_)?(epochs|workers|nodes|devices|gpus)"
    r"|accelerator|strategy|pin_memory|persistent_workers|prefetch_factor|resume\w*"
    r"|(local|node)_rank|verbose|patience)$"
    r"|(^|[._])(?<!name_or_)(dir|dirpath|directory|folder|path|root|file|ckpt)$"
)


def _plain(value: object, level: int = 0) -> Any:
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Sequence) and level < _MOST_LEVELS:
        return [_plain(one, level + 1) for one in value]
    if isinstance(value, torch.Tensor | np.ndarray):
        head = value.reshape(-1)[:1000].tolist()  # Rounded below, since processors differ.
        return [f"{one:.4g}" if isinstance(one, float) else _plain(one) for one in head]
    if isinstance(value, torch.nn.Module):
        return re.sub(r" at 0x\w+|\s+", " ", repr(value))
    return getattr(value, "__name__", None) or type(value).__name__  # A repr may hold an address.


def _flattened(prefix: str, value: object, level: int) -> Iterator[tuple[str, object]]:
    value = vars(value) if isinstance(value, argparse.Namespace) else value
    if isinstance(value, Mapping) and level < _MOST_LEVELS:
        for name, inner in value.items():
            yield from _flattened(f"{prefix}.{name}" if prefix else str(name), inner, level + 1)
    else:
        yield prefix, value


def record(module: Any, datamodule: Any) -> tuple[dict[str, str], set[str]]:
    """JSON scalars by name, and the names that a resume may change."""
    found = dict(_flattened("", getattr(module, "hparams", {}), 0))
    for name, value in _flattened("", getattr(datamodule, "hparams", {}), 0):
        found[f"data.{name}" if name in found else name] = value
    if origin.script_seed is not None:
        found["script-seed"] = origin.script_seed
    recorded, free = {}, {"script-seed"}
    for name, value in found.items():
        plain = _plain(value)
        plain = json.dumps(plain, default=str) if isinstance(plain, list) else plain
        if isinstance(plain, str):
            whole = plain.encode(errors="replace")
            plain = whole.decode()
            if len(plain) > _MOST_CHARACTERS:
                plain = f"{plain[:_MOST_CHARACTERS]}... ({hashlib.sha256(whole).hexdigest()[:12]})"
        recorded[name] = json.dumps(plain)
        if isinstance(value, os.PathLike) or _MAY_CHANGE.search(name):
            free.add(name)
    return recorded, free
