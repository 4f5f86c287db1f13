"""One hash on any number of ranks, and after any number of kills."""

import contextlib
import os
import random
import signal
import time
from pathlib import Path

import pytest

from harness import (
    LOCKSTEP,
    Job,
    alive,
    metric_rows,
    rank_pid,
    require_program,
    run,
    summary,
    train,
    wait_until,
)  # fmt: skip
from idx_files import write_mnist
from scenarios import play

CNN = (
    "--dataset synthetic --model-arch cnn --drop-prob 0.2 --deterministic --global-batch-size 40 "
    "--micro-batch-size 6 --gradient-clip-val 1 --seed 3 --max-steps 6 --limit-val-batches 2"
).split()
KILLS = int(os.environ.get("LOCKSTEP_CHAOS_KILLS", "20"))


def outcome(result):
    return result["weights_sha256"], result["metrics"]


@pytest.fixture(scope="module")
def on_one_rank(tmp_path_factory):
    return outcome(train(tmp_path_factory.mktemp("one"), *CNN))


@pytest.mark.parametrize("flags", ["2", "3", "4", "5", "8", "3 --backend gloo"])
def test_deterministic_cnn(flags, on_one_rank):
    assert outcome(train("run", *CNN, "--devices", *flags.split())) == on_one_rank


def test_deterministic_cnn_on_mpi(on_one_rank):
    require_program("mpirun")
    mpirun = "mpirun -n 3 --allow-run-as-root --oversubscribe --bind-to none --mca btl self,vader"
    flags = [*CNN, "--backend", "mpi", "--run-dir", "run"]
    run(*mpirun.split(), "--mca", "oob_tcp_if_include", "lo", LOCKSTEP, "train", *flags).expect(0)
    assert outcome(summary("run")) == on_one_rank


def test_deterministic_cnn_stopped_on_four_ranks_and_resumed_on_three(on_one_rank):
    train("run", *CNN, "--devices", 4, "--max-steps", 3)
    assert outcome(train("run", *CNN, "--devices", 3)) == on_one_rank


def test_every_logged_value_is_the_same_across_a_change_of_ranks():
    flags = "--deterministic --samples 77 --global-batch-size 8 --max-steps 25"
    flags += " --log-every-n-steps 1"
    play("stateful", f"{flags} --at-step 0 --run-dir one").expect(0)
    play("stateful", f"{flags} --at-step 14 --devices 3").expect(143)
    play("stateful", f"{flags} --at-step 0 --devices 2").expect(0)
    assert outcome(summary("run")) == outcome(summary("one"))
    assert metric_rows("run") == metric_rows("one")


@pytest.mark.slow
def test_sigkill_at_random_moments():
    """Every second step is saved, so most kills land in or near a save."""
    write_mnist("data", train=75, test=20, side=12)
    steps = 30 * KILLS
    flags = "--dataset mnist --data-dir data --model-arch cnn --drop-prob 0.3 --batch-size 8"
    flags += f" --devices 2 --seed 5 --max-steps {steps} --log-every-n-steps 1"
    flags = [*flags.split(), "--checkpoint-every-n-steps", 2]
    unbroken = train("unbroken", *flags, timeout=1200)

    chance = random.Random(11)
    starts = set()
    for _ in range(KILLS):
        with Job(LOCKSTEP, "train", *flags, "--run-dir", "run") as job:
            wait_until(lambda job=job: "seed 5" in job.so_far().out)
            starts.add(Path("run/checkpoints/last").resolve().name)
            ranks = [rank_pid("run", 0), wait_until(lambda: live_pid(1))]
            victim = chance.choice([job.pid, *ranks])
            if chance.random() < 0.8:  # The rest strike while the checkpoint is being read.
                rows = logged_bytes() + chance.randrange(400)
                wait_until(lambda rows=rows: logged_bytes() > rows)
            time.sleep(chance.random() * 0.02)
            os.kill(victim, signal.SIGKILL)
            assert job.wait(30).status in (1, -signal.SIGKILL)
            wait_until(lambda ranks=ranks: not any(map(alive, ranks)), timeout=10)

    assert len(starts) > KILLS / 4
    assert outcome(train("run", *flags, timeout=1200)) == outcome(unbroken)
    assert [int(row["step"]) for row in metric_rows("run")] == list(range(1, steps + 1))
    assert metric_rows("run") == metric_rows("unbroken")


def live_pid(rank):
    with contextlib.suppress(FileNotFoundError, IndexError):
        return alive(pid := rank_pid("run", rank)) and pid


def logged_bytes():
    csv = Path("run/metrics.csv")
    return csv.stat().st_size if csv.exists() else 0
