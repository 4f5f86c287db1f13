"""The engine, loaded after the torch that it was built for."""

import torch

from .installation import mismatch

if _problem := mismatch(torch.__version__):
    raise ImportError(_problem)

from . import _engine as engine

__all__ = ["engine"]
