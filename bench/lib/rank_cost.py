"""What start-up and waiting cost a rank other than 0, seen from outside while rank 0 pauses."""

import re
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from lib.hosts import Hosts
from lib.processes import Command, Running, run

SETTLE = 1  # Seconds for the other ranks to reach the exchange.
WATCH = 4


@dataclass(frozen=True)
class Traffic:
    bytes: int
    packets: int  # Those that carry data.


@dataclass(frozen=True)
class RankCost:
    start_seconds: float  # Of processor time, to the end of the first step; the ranks' median.
    waiting_share: float  # Of one core; the most that any rank used.
    # The rest are rank 1's.
    sockets: int
    start_bytes: int  # To and from rank 0's watchdog, heartbeats included.
    bytes_a_second: float
    packets_a_second: float


def processor_seconds(pid: int) -> float:
    """From the clock that clock_getcpuclockid(3) gives, since /proc counts only in ticks."""
    return time.clock_gettime((~pid << 3) | 2)


def rank_pid(run_dir: Path, rank: int) -> int:
    return int(re.findall(r"pid (\d+)", (run_dir / "logs" / f"rank-{rank}.log").read_text())[0])


def traffic(pid: int, hosts: Hosts | None) -> dict[str, Traffic]:
    """Rank 1's TCP connections, by local and peer address."""
    words = ["ss", "--tcp", "--info", "--numeric", "--processes", "--oneline"]
    lines = run(hosts.on(1, words) if hosts else Command(words)).splitlines()

    def total(line: str, names: str) -> int:
        return sum(map(int, re.findall(rf"\b(?:{names}):(\d+)", line)))

    return {
        " ".join(line.split()[3:5]): Traffic(
            total(line, "bytes_sent|bytes_received"), total(line, "data_segs_out|data_segs_in")
        )
        for line in lines
        if f"pid={pid}," in line
    }


def measure(program: Path, ranks: int, scratch: Path, hosts: Hosts | None = None) -> RankCost:
    hold, run_dir = scratch / "hold", scratch / "run"
    words = [program.with_name("tiny_run"), "--hold", hold, "--run-dir", run_dir]
    flags = f"--devices {1 if hosts else ranks} --accelerator cpu --threads 1 --max-steps 2"
    job = [*words, *flags.split()]
    with Running(*(hosts.as_ranks(job, ranks) if hosts else [Command(job)])) as running:
        running.wait(until=hold.exists)
        time.sleep(SETTLE)
        pids = [rank_pid(run_dir, rank) for rank in range(1, ranks)]
        before, began = traffic(pids[0], hosts), time.monotonic()
        started = [processor_seconds(pid) for pid in pids]
        time.sleep(WATCH)
        burnt = max(processor_seconds(pid) - then for pid, then in zip(pids, started, strict=True))
        after, seconds = traffic(pids[0], hosts), time.monotonic() - began
        hold.unlink()
        running.wait()
    link = max(after, key=lambda name: after[name].bytes - before[name].bytes)  # Gloo's are idle.
    return RankCost(
        start_seconds=statistics.median(started),
        waiting_share=burnt / WATCH,
        sockets=len(after),
        start_bytes=before[link].bytes,
        bytes_a_second=(after[link].bytes - before[link].bytes) / seconds,
        packets_a_second=(after[link].packets - before[link].packets) / seconds,
    )
