"""Mixed precision, and the loss scale that all ranks share."""

import math
from pathlib import Path

import pytest

from harness import LOCKSTEP, SGD_MLP, run, summary, train, weight_distance
from scenarios import play, told

HALF = "--precision 16-mixed --devices 2 --global-batch-size 8 --samples 48"
pytestmark = pytest.mark.also_on_gpus


@pytest.mark.parametrize(("precision", "arithmetic"), [("bf16-mixed", "BFloat16"), ("16", "Half")])
def test_steps_compute_in_the_narrow_type(precision, arithmetic):
    result = play("overflowing", f"--precision {precision} --at-step 0").expect(0)
    assert set(told(result)["type"]) == {arithmetic}


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_mixed_precision_follows_float32_and_cannot_change_on_resume(precision):
    train("full", *SGD_MLP)
    train("mixed", *SGD_MLP, "--precision", precision, "--devices", 2, "--strategy", "fsdp")
    assert 0 < weight_distance("full", "mixed") < 0.01
    again = run(LOCKSTEP, "train", *SGD_MLP, "--run-dir", "mixed", "--precision", 32)
    assert "--precision was" in again.expect(2).err


@pytest.mark.parametrize("flags", ["", "--variant forward", "--strategy zero2", "--deterministic"])
def test_an_overflow_on_one_rank_skips_the_step_on_all(flags):
    result = play("overflowing", f"{HALF} --at-rank 1 --at-step 3 {flags}").expect(0)
    weights = told(result, 0)["weights"]
    assert weights == told(result, 1)["weights"]
    assert [weights[step] == weights[step - 1] for step in range(1, 6)] == [0, 1, 0, 0, 0]
    assert all(map(math.isfinite, told(result, 0)["statistics"][-1]))
    assert "the loss scale is now 32768" in Path("run/logs/rank-0.log").read_text()


def test_checkpoints_keep_the_loss_scale():
    from safetensors.numpy import load_file

    play("overflowing", f"{HALF} --run-dir unbroken").expect(0)
    play("overflowing", f"{HALF} --max-steps 4").expect(0)
    play("overflowing", HALF).expect(0)
    assert summary("run")["weights_sha256"] == summary("unbroken")["weights_sha256"]
    state = load_file("run/checkpoints/last/state.safetensors")
    assert (state["scaler/scale"], state["scaler/good_steps"]) == (32768, 3)


def test_a_loss_that_never_becomes_finite_ends_the_run():
    result = play("overflowing", f"{HALF} --variant always --max-epochs 20").expect(1)
    assert "not finite at any loss scale" in result.last_lines
