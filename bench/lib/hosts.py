"""Hosts that are network namespaces of this machine: see tests/testcluster."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lib.processes import BENCH, Command, run, scratch_directory

TESTCLUSTER = BENCH.parent / "tests" / "testcluster"
NEEDS = "testcluster needs root on Debian"


@dataclass(frozen=True)
class Hosts:
    directory: Path
    count: int

    def control(self, *words: object, **env: str) -> Command:
        return Command([TESTCLUSTER, *words], {"TESTCLUSTER_DIR": str(self.directory), **env})

    def on(self, rank: int, words: Sequence[object], **env: str) -> Command:
        return self.control("on", f"node{rank + 1}", *words, **env)

    def as_ranks(self, words: Sequence[object], count: int | None = None) -> list[Command]:
        """One rank on each of the first `count` hosts, by default all."""
        count = count or self.count
        job = {
            "MASTER_ADDR": "node1",
            "MASTER_PORT": "29500",
            "WORLD_SIZE": str(count),
            "LOCAL_RANK": "0",
            "GLOO_SOCKET_IFNAME": "eth0",
        }
        return [self.on(rank, words, RANK=str(rank), **job) for rank in range(count)]


def available() -> bool:
    return os.geteuid() == 0 and Path("/etc/debian_version").exists()


@contextlib.contextmanager
def started(count: int) -> Iterator[Hosts]:
    with scratch_directory() as scratch:
        hosts = Hosts(scratch / "cluster", count)
        try:
            run(hosts.control("up", count))
            yield hosts
        finally:
            run(hosts.control("down"))
