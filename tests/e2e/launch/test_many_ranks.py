"""Far more ranks than cores: the same answer, and no processor time spent in waiting."""

import os
import signal
import time
from pathlib import Path

import psutil
import pytest

from harness import LOCKSTEP, SGD_MLP, Job, rank_pid, summary, train, wait_until

RANKS = 16
FLAGS = [*SGD_MLP, *"--deterministic --micro-batch-size 1 --log-every-n-steps 1".split()]


def processor_seconds(ranks):
    return [sum(psutil.Process(rank_pid("many", rank)).cpu_times()[:2]) for rank in ranks]


@pytest.mark.slow
def test_ranks_wait_idly_for_a_slow_one_and_get_the_answer_of_one_rank():
    endless = [*FLAGS, "--max-steps", 1_000_000, "--devices", RANKS]
    with Job(LOCKSTEP, "train", "--run-dir", "many", *endless) as job:
        wait_until(Path("many/metrics.csv").exists, 300)
        slow = rank_pid("many", RANKS - 1)
        os.kill(slow, signal.SIGSTOP)

        def others_are_idle():
            before = processor_seconds(range(RANKS - 1))
            time.sleep(2)  # Even one rank that spun would get more than this on a busy machine.
            return sum(processor_seconds(range(RANKS - 1))) - sum(before) < 0.15

        wait_until(others_are_idle, 30)
        os.kill(slow, signal.SIGCONT)
        os.kill(job.pid, signal.SIGTERM)
        job.wait().expect(128 + signal.SIGTERM)

    many = summary("many")
    assert many["world_size"] == RANKS
    one = train("one", *FLAGS, "--max-steps", many["step"])
    assert many["weights_sha256"] == one["weights_sha256"]
