"""torch.distributed's default group, for torchmetrics and the program's own collectives."""

import atexit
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

# These would abort the process, or call into Python from a thread, before our watchdog has spoken.
_NCCL_WATCHDOG = [
    f"TORCH_NCCL_{name}"
    for name in (
        "ASYNC_ERROR_HANDLING",
        "DUMP_ON_TIMEOUT",
        "ENABLE_MONITORING",
        "RETHROW_CUDA_ERRORS",
    )
]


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


_stores: list[LinkStore] = []  # LibTorch does not keep a store's Python side alive.


def _end_default(owner: int) -> None:
    """NCCL's threads must end before the interpreter does."""
    if os.getpid() == owner and dist.is_initialized():
        dist.destroy_process_group()


def make_default(job: engine.Job, backend_option: str | None) -> bool:
    """False if the program has made one itself."""
    if dist.is_initialized():
        return False
    os.environ["GLOO_SOCKET_IFNAME"] = job.interface
    backend = "gloo"
    if job.device != "cpu" and backend_option not in ("gloo", "mpi") and dist.is_nccl_available():
        backend = "cpu:gloo,cuda:nccl"
        os.environ.update(dict.fromkeys(_NCCL_WATCHDOG, "0"))
        atexit.register(_end_default, os.getpid())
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
        elif wants_group and make_default(job, None):
            stack.callback(lambda: dist.is_initialized() and dist.destroy_process_group())
        yield
