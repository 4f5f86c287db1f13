"""Python's state as a checkpoint holds it: bytes that load with `weights_only`, running no code."""

import argparse
import collections
import datetime
import io
import pathlib
import pickle
import pkgutil
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from .errors import UsageError

_PLAIN_DATA: list[Any] = [
    argparse.Namespace,
    collections.defaultdict,
    collections.deque,
    datetime.datetime,
    datetime.timedelta,
    pathlib.PosixPath,
    dict,
    list,
    int,
    float,
    range,
    np.ndarray,
    np.dtype,
    np.zeros(0).__reduce__()[0],
    np.float64(0).__reduce__()[0],
    *{type(np.dtype(code)) for code in "?bhilBHILefdFDUSOMm"},
]


def dump(value: object) -> bytes:
    stream = io.BytesIO()
    torch.save(value, stream)
    return stream.getvalue()


def classes_in(value: object) -> list[Any]:
    """Those that a checkpoint of `value` would name, with the functions that rebuild them."""
    found = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(dump(value)))
    return [(pkgutil.resolve_name(name), name) for name in found]


def load(content: bytes, classes: Iterable[Any] = (), *, gpu: torch.device | None = None) -> Any:
    """Tensors that were on any GPU go to `gpu`, or else to the CPU."""

    def place(storage: Any, origin: str) -> Any:
        return storage if gpu is None or origin == "cpu" else storage.to(device=gpu)

    # Leaving the context would withdraw what the program itself has allowed too.
    allowed = torch.serialization.get_safe_globals()
    added = [one for one in (*_PLAIN_DATA, *classes) if one not in allowed]
    try:
        with torch.serialization.safe_globals(added):
            return torch.load(io.BytesIO(content), map_location=place, weights_only=True)
    except pickle.UnpicklingError as error:
        found = re.search(r"GLOBAL (\S+)|but got (<class .*?>)", str(error))
        name = (found[1] or found[2]) if found else "an object"
        raise UsageError(
            f"the state of the module, a callback or a scheduler holds {name}, which a checkpoint "
            "cannot load without running code",
            "save tensors and plain values, or allow it with torch.serialization.add_safe_globals",
        ) from None


def to_tensor(content: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def from_tensor(tensor: torch.Tensor) -> bytes:
    return tensor.numpy().tobytes()


_STORABLE = {
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.bool),
    *(torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8),
    *(torch.uint16, torch.uint32, torch.uint64, torch.float8_e5m2, torch.float8_e4m3fn),
}


def suits_safetensors(value: object) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.dtype in _STORABLE
        and value.layout == torch.strided
    )
