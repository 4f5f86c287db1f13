"""torch.distributed's default group, for torchmetrics and the program's own collectives."""

import contextlib
import itertools
import os
import sys
from collections.abc import Iterator
from datetime import timedelta

import torch.distributed as dist
from torch._C._distributed_c10d import Store

from .native import engine

_NEVER = timedelta(days=365)  # The watchdog ends a job that is stuck, and says why.
_groups = itertools.count()


class LinkStore(Store):
    """Rides on the job's authenticated link, where a TCPStore would listen to anyone."""

    def __init__(self, job: engine.Job) -> None:
        super().__init__()
        self._job = job
        self._prefix = f"torch.distributed/{next(_groups)}/"

    def set(self, key: str, value: str | bytes) -> None:
        self._job.put(self._prefix + key, value)

    def get(self, key: str) -> bytes:
        return self._job.get(self._prefix + key)

    def wait(self, keys: list[str], timeout: timedelta = _NEVER) -> None:
        for key in keys:
            self.get(key)

    def check(self, keys: list[str]) -> bool:
        """NCCL's monitor polls for other ranks' errors, which travel on the link instead."""
        return False


_stores: list[LinkStore] = []  # LibTorch does not keep a store's Python side alive.


def make_default(job: engine.Job) -> bool:
    """False if the program has made one itself."""
    if dist.is_initialized():
        return False
    os.environ["GLOO_SOCKET_IFNAME"] = job.interface
    uses_nccl = job.device != "cpu" and dist.is_nccl_available()
    backend = "cpu:gloo,cuda:nccl" if uses_nccl else "gloo"
    _stores.append(LinkStore(job))
    hook = sys.excepthook
    dist.init_process_group(
        backend, store=_stores[-1], rank=job.rank, world_size=job.world_size, timeout=_NEVER
    )
    sys.excepthook = hook  # torch's would tag each line with the rank.
    return True


@contextlib.contextmanager
def for_lone_rank(job: engine.Job, *, wants_group: bool, hides_group: bool) -> Iterator[None]:
    """While a process trains by itself, a group must not lead torchmetrics to the other ranks."""
    with contextlib.ExitStack() as stack:
        if hides_group and dist.is_initialized():
            stack.callback(setattr, dist.group, "WORLD", dist.group.WORLD)
            dist.group.WORLD = None
        elif wants_group and make_default(job):
            stack.callback(lambda: dist.is_initialized() and dist.destroy_process_group())
        yield
