"""Trains unchanged Lightning modules on lockstep's engine.

`lockstep.Trainer` stands in for Lightning's. Nothing heavy is imported until it is asked for.
"""

from typing import TYPE_CHECKING, Any

from . import origin
from .errors import Error, RanksFailed, Stopped, UsageError

if TYPE_CHECKING:
    from .adapters.trainer import Trainer

__all__ = ["Error", "RanksFailed", "Stopped", "Trainer", "UsageError"]

origin.remember()


def __getattr__(name: str) -> Any:
    if name == "Trainer":
        from .packages import likeliest_package, trainer_of

        return trainer_of(likeliest_package())
    if name == "__version__":
        from .native import engine

        return engine.VERSION
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
