"""Python's values between the ranks of a job."""

import pickle
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from .native import engine

T = TypeVar("T")
_events: Counter[str] = Counter()


class Collectives:
    """`name` tells users what a rank was waiting in. Ranks that differ in it fail the job."""

    def __init__(self, job: engine.Job | None) -> None:
        """Without a job, or with one rank, every call returns at once."""
        self.rank = job.rank if job else 0
        self.size = job.world_size if job else 1
        self.job = job if self.size > 1 else None

    def barrier(self, name: str) -> None:
        if self.job is not None:
            self.job.barrier(name)

    def follow_rank_0(self, event: str) -> None:
        """Rank 0 returns at once, and any other that calls this waits until rank 0 has."""
        if self.job is not None:
            _events[event] += 1
            key = f"{event} ({_events[event]})"
            self.job.put(key, b"") if self.rank == 0 else self.job.get(key)

    def broadcast(self, name: str, value: T, root: int = 0) -> T:
        if self.job is None:
            return value
        content = self.job.broadcast(name, pickle.dumps(value) if self.rank == root else b"", root)
        return value if self.rank == root else pickle.loads(content)

    def all_gather(self, name: str, value: T) -> list[T]:
        if self.job is None:
            return [value]
        return [pickle.loads(one) for one in self.job.all_gather(name, pickle.dumps(value))]

    def any(self, name: str, *truths: bool) -> list[bool]:
        """For each, whether it holds on some rank. Takes microseconds."""
        counts = truths if self.job is None else self.job.sum(name, [float(one) for one in truths])
        return [count > 0 for count in counts]


class Gather:
    """One all_gather of tensors, to which a rank may give one of any length, or none."""

    def __init__(
        self, ranks: Collectives, tensor: torch.Tensor | None, device: torch.device
    ) -> None:
        """Collective."""
        self._ranks = ranks
        said = ranks.all_gather(
            "all_gather()", None if tensor is None else (tuple(tensor.shape), tensor.dtype)
        )
        self._shapes = [None if one is None else torch.Size(one[0]) for one in said]
        self._counts = [0 if one is None else one.numel() for one in self._shapes]
        dtype = next((one[1] for one in said if one is not None), torch.float32)
        self._padded = torch.zeros(ranks.size, max(self._counts), dtype=dtype, device=device)
        if tensor is not None:
            self._padded[ranks.rank, : tensor.numel()] = tensor.detach().flatten()
        if self._padded.numel() > 0:
            as_bytes = self._padded.view(torch.uint8)
            dist.all_gather(list(as_bytes.unbind()), as_bytes[ranks.rank].clone())

    @property
    def is_even(self) -> bool:
        return len({one for one in self._shapes if one is not None}) <= 1

    def joined(self) -> torch.Tensor:
        """Stacked by rank or, if their lengths differ, as the rows of a single rank."""
        parts = [
            row[: shape.numel()].view(shape)
            for row, shape in zip(self._padded, self._shapes, strict=True)
            if shape is not None
        ]
        if self.is_even:
            return torch.stack(parts)
        return torch.cat([one for one in parts if one.numel() > 0]).unsqueeze(0)

    def own_gradient(self, of_joined: torch.Tensor | None) -> torch.Tensor | None:
        """Collective. Every rank's loss may depend on this rank's rows, so it is their sum."""
        total = self._padded.new_zeros(sum(self._counts))
        if of_joined is not None:
            total.copy_(of_joined.flatten())
        dist.all_reduce(total)
        shape = self._shapes[self._ranks.rank]
        return None if shape is None else total.split(self._counts)[self._ranks.rank].view(shape)


class Differentiable(torch.autograd.Function):
    """`result`, as a function of `tensor` whose gradient `gradient_of` computes."""

    @staticmethod
    def forward(
        context: Any,
        tensor: torch.Tensor,
        result: Callable[[], torch.Tensor],
        gradient_of: Callable[[torch.Tensor], torch.Tensor | None],
    ) -> torch.Tensor:
        context.gradient_of = gradient_of
        return result()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, None, None]:
        return context.gradient_of(gradient), None, None
