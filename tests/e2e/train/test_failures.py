"""A failure ends every rank, and the last lines give the first cause."""

import os
import resource
import signal
import socket
from pathlib import Path

import pytest

from harness import (
    LOCKSTEP,
    SGD_MLP,
    Job,
    alive,
    free_port,
    rank_pid,
    run,
    summary,
    train,
    wait_until,
)
from scenarios import command, play

HOST = socket.gethostname()
SLOW = "--devices 2 --variant slow --seconds 0.05 --max-epochs 1000 --log-every-n-steps 1"


def assert_failed_cleanly(result, *words, status=1):
    result.expect(status)
    assert result.err.count("error:") == 1, result.err
    cause = result.err[result.err.index("error:") :]
    assert all(word in cause for word in words), result.err
    assert "onnection" not in result.err
    assert summary("run")["status"] == "failed"
    assert not any(alive(rank_pid("run", rank)) for rank in (0, 1))


def wait_for_steps():
    wait_until(Path("run/metrics.csv").exists)


@pytest.mark.parametrize("backend", ["auto", "gloo"])
@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize(
    ("variant", "words"),
    [("throw", ["out of cheese", "step 3", "training step"]), ("signal-9", ["SIGKILL"])],
)
def test_the_first_cause_comes_last(variant, words, rank, backend):
    before = set(os.listdir("/dev/shm"))
    flags = f"--devices 2 --variant {variant} --at-rank {rank} --backend {backend}"
    assert_failed_cleanly(play("fault", flags, timeout=30), f"rank {rank}", HOST, *words)
    assert not [name for name in set(os.listdir("/dev/shm")) - before if "lockstep" in name]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--variant shape", ["step 3", "cannot be multiplied"]),
        ("--variant loader --shuffle false", ["sample 11", "the disk is on fire", "step 3"]),
        ("--variant loader --shuffle false --num-workers 2", ["sample 11", "the disk is on fire"]),
        ("--variant nan", ["step 3", "loss is not finite"]),
        ("--variant nan-gradient", ["step 3", "head.bias"]),
        ("--variant nan-gradient --deterministic", ["step 3", "head.bias"]),
        ("--variant barrier", ["barrier()", "gradient exchange", "rank 0"]),
        ("--variant barrier --backend gloo", ["barrier()", "gradient exchange", "rank 0"]),
        ("--variant last-barrier", ["barrier()", "the end of the program"]),
    ],
)
def test_other_failures_of_one_rank(flags, words):
    result = play("fault", f"--devices 2 {flags}", timeout=30)
    assert_failed_cleanly(result, "rank 1", *words)
    assert "frame #" not in result.err


def test_a_crash_has_a_stack_trace():
    result = play("fault", f"--devices 2 --variant signal-{signal.SIGSEGV}", timeout=30)
    assert_failed_cleanly(result, "rank 1", "step 3", "SIGSEGV")
    assert "TrainingStep" in result.err


def test_exit_on_one_rank():
    result = play("fault", "--devices 2 --variant exit", timeout=30)
    assert_failed_cleanly(result, "rank 1", "status 3", status=3)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_frozen_rank_is_named_and_ended(rank):
    with Job(*command("fault", f"{SLOW} --timeout 4")) as job:
        wait_for_steps()
        os.kill(rank_pid("run", rank), signal.SIGSTOP)
        result = job.wait(30)
    assert_failed_cleanly(result, f"error: rank {rank} on host {HOST} has not answered", "step")


def test_a_rank_asleep_in_its_dataset():
    result = play("fault", "--devices 2 --variant slow-loader --shuffle false --timeout 4")
    assert_failed_cleanly(result, "rank 1", "step 3", "loading data", "gradient exchange")


@pytest.mark.parametrize(
    "flags", ["--variant slow-validation --seconds 1", "--variant slow-outside --seconds 6"]
)
def test_slow_is_not_stuck(flags):
    play("fault", f"--devices 2 --timeout 4 --num-sanity-val-steps 0 {flags}").expect(0)


def test_ranks_started_by_hand_each_give_the_cause():
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": 2}
    fault = command("fault", "--variant throw")
    with Job(*fault, env=env | {"RANK": 0}) as first, Job(*fault, env=env | {"RANK": 1}) as second:
        for job in (first, second):
            assert "out of cheese" in job.wait(30).expect(1).last_lines


def test_no_rank_outlives_its_supervisor():
    with Job(*command("fault", SLOW)) as job:
        wait_for_steps()
        ranks = [rank_pid("run", rank) for rank in (0, 1)]
        job.process.kill()
        wait_until(lambda: not any(map(alive, ranks)), timeout=10)
    play("fault", "--devices 2").expect(0)


@pytest.mark.parametrize("variant", ["throw-once", "kill-once"])
def test_restarts_go_on_from_the_last_checkpoint(variant):
    play("fault", "--devices 2 --run-dir unbroken").expect(0)
    flags = f"--devices 2 --variant {variant} --at-step 7 --checkpoint-every-n-steps 2"
    play("fault", f"{flags} --max-restarts 1").expect(0)
    assert summary("run")["resumed_from_step"] in (4, 6)  # Rank 0 may not have begun its save.
    assert summary("run")["weights_sha256"] == summary("unbroken")["weights_sha256"]


def test_restarts_run_out():
    assert (
        play("fault", "--variant throw --at-rank 0 --max-restarts 2").expect(1).out.count("seed")
        == 3
    )


def test_restarts_end_when_a_node_is_gone():
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    node = command("fault", f"{SLOW} --devices 1 --num-nodes 2 --max-restarts 9 --timeout 6")
    with (
        Job(*node, env=env | {"NODE_RANK": 0}) as first,
        Job(*node, env=env | {"NODE_RANK": 1}) as lost,
    ):
        wait_for_steps()
        lost.process.kill()
        result = first.wait(30).expect(1)
    assert result.err.count("starting all ranks again") == 1
    assert "ended unexpectedly" in result.last_lines


@pytest.mark.parametrize("flags", ["", "--backend gloo", "--deterministic --micro-batch-size 16"])
def test_finite_gradients_whose_sum_is_not(flags):
    result = play("fault", f"--devices 2 --variant huge-gradient --global-batch-size 32 {flags}")
    assert_failed_cleanly(result, "sum of the ranks' gradients of head.bias")


def test_weights_that_are_not_finite_replace_no_checkpoint():
    flags = "--devices 2 --variant overflow --checkpoint-every-n-steps 1 --max-steps 3"
    assert_failed_cleanly(play("fault", f"{flags} --limit-val-batches 0"), "head.bias")
    assert Path("run/checkpoints/last").resolve().name == "step-000000002"
    assert not Path("run/model.safetensors").exists()


def test_a_file_size_limit_leaves_the_earlier_checkpoint_whole():
    flags = [*SGD_MLP, "--devices", 2, "--checkpoint-every-n-steps", 5]
    unbroken = train("unbroken", *flags)
    train("run", *flags, "--max-steps", 5)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    result = run(LOCKSTEP, "train", *flags, "--run-dir", "run", preexec_fn=limit)
    assert_failed_cleanly(result, "checkpoints", "File too large")
    assert sorted(os.listdir("run/checkpoints")) == ["best", "last", "step-000000005"]
    assert train("run", *flags)["weights_sha256"] == unbroken["weights_sha256"]


def test_an_unusable_run_directory_fails_before_the_first_step():
    Path("file").touch()
    result = play("fault", "--devices 2 --run-dir file/run").expect(1)
    assert "file/run" in result.last_lines
    assert "train_loss" not in result.out
