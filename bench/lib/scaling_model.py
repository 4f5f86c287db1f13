"""A model, and no measurement, of how much of its speed a rank keeps in a large job."""

import math
from dataclasses import dataclass
from typing import Self

from lib.workloads import RANKS

PARAMETERS = {"mlp": 235_146, "cnn": 421_834, "resnet18": 11_181_642}


@dataclass(frozen=True)
class Network:
    latency: float  # Seconds a message.
    bandwidth: float  # Bytes a second, each way.

    @classmethod
    def from_two_nodes(cls, small_seconds: float, large_seconds: float, large_bytes: int) -> Self:
        """The network on which two nodes take these times for a few bytes, and for many."""
        return cls(small_seconds, large_bytes / (large_seconds - 2 * small_seconds))

    def ring_seconds(self, size: int, nodes: int) -> float:
        """A ring all-reduce passes one node's share of `size` bytes on, 2 (nodes - 1) times."""
        return 2 * (nodes - 1) * (self.latency + size / nodes / self.bandwidth)

    def all_reduce_seconds(self, size: int, nodes: int) -> float:
        """For a power of two of nodes. Small sums may instead be swapped whole, in pairs."""
        doubling = math.log2(nodes) * (self.latency + size / self.bandwidth)
        return min(self.ring_seconds(size, nodes), doubling if size < 2**20 else math.inf)


def efficiency(model: str, step_seconds: float, ranks: int, network: Network) -> float:
    """Against one node of RANKS ranks, whose step takes `step_seconds`. Nothing overlaps."""
    exchange = network.all_reduce_seconds(4 * PARAMETERS[model], ranks // RANKS)
    return step_seconds / (step_seconds + exchange)
