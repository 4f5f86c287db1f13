"""The same command again ends with the weights of a run that was never stopped."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from harness import (
    LOCKSTEP,
    ROOT,
    SGD_MLP,
    Job,
    files_of,
    free_port,
    metric_rows,
    run,
    summary,
    train,
    wait_until,
    weight_distance,
)  # fmt: skip
from scenarios import command, last_told, play, told

# Ten steps an epoch, the last of them short.
STATEFUL = "--devices 2 --samples 77 --global-batch-size 8 --val-check-interval 5"
STATEFUL += " --log-every-n-steps 1 --max-steps 25"
NEVER = "--at-step 0"
pytestmark = pytest.mark.also_on_gpus(slow=True)


def assert_same_run(a, b):
    assert summary(a)["weights_sha256"] == summary(b)["weights_sha256"]
    assert summary(a)["metrics"] == summary(b)["metrics"]
    assert metric_rows(a) == metric_rows(b)


@pytest.mark.also_on_gpus
@pytest.mark.parametrize(
    ("variant", "stops"),
    [("fused", [7, 10, 13, 22]), ("torch", [7, 20]), ("in-validation", [5, 10, 25]),
     ("stream", [1, 4, 5, 7]), ("seeking-stream", [1, 4, 5, 7])],
)  # fmt: skip
def test_stops_anywhere_change_nothing(variant, stops):
    flags = f"{STATEFUL} --variant {variant} --num-workers 1 --at-rank 0"
    play("stateful", f"{flags} {NEVER} --run-dir unbroken").expect(0)
    for step in stops:
        play("stateful", f"{flags} --at-step {step}").expect(128 + signal.SIGTERM)
        assert (summary("run")["status"], summary("run")["step"]) == ("stopped", step)
    play("stateful", f"{flags} {NEVER}").expect(0)
    assert summary("run")["resumed_from_step"] == stops[-1]
    assert_same_run("run", "unbroken")


def test_a_resume_reads_only_the_samples_still_to_come():
    flags = f"{STATEFUL} --max-steps 10 --num-workers 0"
    results = [
        play("stateful", f"{flags} --at-step 7").expect(143),
        play("stateful", f"{flags} {NEVER}"),
    ]
    read = [index for result in results for rank in (0, 1) for index in told(result, rank)["read"]]
    assert sorted(read) == list(range(77))


@pytest.mark.also_on_gpus
def test_a_torch_optimizers_state_is_matched_by_name():
    play("stateful", f"{STATEFUL} --variant torch {NEVER} --run-dir unbroken").expect(0)
    play("stateful", f"{STATEFUL} --variant torch --at-step 7").expect(143)
    play("stateful", f"{STATEFUL} --variant torch-reordered {NEVER}").expect(0)
    assert_same_run("run", "unbroken")


def test_an_extended_run_equals_a_longer_one_and_patience_carries_over():
    play("stateful", f"{STATEFUL} {NEVER} --max-steps 100 --run-dir longer").expect(0)
    assert summary("longer")["step"] == 40  # The first validation, and seven with no gain.
    for steps, resumed in [(12, 0), (12, 12), (5, 12), (33, 12), (100, 33), (200, 40)]:
        play("stateful", f"{STATEFUL} {NEVER} --max-steps {steps}").expect(0)
        assert summary("run")["resumed_from_step"] == resumed
        assert summary("run")["step"] == max(resumed, min(steps, 40))
    assert summary("run")["weights_sha256"] == summary("longer")["weights_sha256"]
    assert summary("run")["metrics"] == summary("longer")["metrics"]


def test_a_finished_run_says_that_it_takes_no_step():
    def output(steps):
        result = run(LOCKSTEP, "train", "--run-dir", "run", *SGD_MLP, "--max-steps", steps)
        return result.expect(0).out + result.err

    output(5)
    assert "no step is left to take after step 5" in output(5)
    assert "resuming from step 5" in output(6)


@pytest.mark.also_on_gpus
def test_a_resume_on_other_ranks_keeps_the_global_batch():
    flags = [word for word in SGD_MLP if word not in ("--global-batch-size", "24")]
    train("unbroken", *SGD_MLP)
    train("run", *flags, "--batch-size", 12, "--devices", 2, "--max-steps", 9)
    assert train("run", *flags, "--batch-size", 12)["world_size"] == 1
    assert weight_distance("run", "unbroken") < 1e-5


def test_a_resume_needs_no_seed():
    flags = ["--dataset", "synthetic", "--max-steps"]
    seed = train("run", *flags, 2)["seed"]
    assert train("run", *flags, 4)["seed"] == seed
    os.remove("run/hparams.json")
    resumed = train("run", *flags, 6)
    assert resumed["weights_sha256"] == train("whole", *flags, 6, "--seed", seed)["weights_sha256"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("--model-arch cnn", ["--model-arch", "mlp", "cnn"]),
        ("--global-batch-size 32", ["batch size was 24 and is now 32"]),
        ("--seed 8", ["--seed was 7 and is now 8"]),
        ("--learning-rate 0.5", ["--learning-rate was 0.05 and is now 0.5"]),
        ("--deterministic", ["--deterministic"]),
    ],
)
def test_a_change_that_would_alter_training_is_refused(change, words):
    train("run", *SGD_MLP, "--max-steps", 5)
    before = files_of("run/checkpoints"), summary("run"), metric_rows("run")
    flags = [*SGD_MLP, "--run-dir", "run", "--devices", 2, *change.split()]
    error = run(LOCKSTEP, "train", *flags).expect(2).err
    assert all(word in error for word in words), error
    assert (files_of("run/checkpoints"), summary("run"), metric_rows("run")) == before


def test_changed_data_is_refused():
    play("sources").expect(0)
    error = play("sources", "--samples 41 --max-epochs 2").expect(2).err
    assert "was 40 samples" in error
    assert "is now 41 samples" in error


def flip_a_byte(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def cut_in_half(file):
    os.truncate(file, file.stat().st_size // 2)


@pytest.mark.parametrize(
    ("damage", "file"),
    [(flip_a_byte, "model.safetensors"), (cut_in_half, "optimizer.safetensors"),
     (flip_a_byte, "manifest.json"), (os.remove, "state.safetensors")],
)  # fmt: skip
def test_a_damaged_checkpoint_is_passed_over(damage, file):
    flags = f"{STATEFUL} --checkpoint-every-n-steps 2"
    play("stateful", f"{flags} {NEVER} --run-dir unbroken").expect(0)
    play("stateful", f"{flags} --at-step 14").expect(143)
    damage(Path("run/checkpoints/step-000000014", file))
    assert "step-000000014" in play("stateful", f"{flags} {NEVER}").expect(0).err
    assert summary("run")["resumed_from_step"] == 12
    assert_same_run("run", "unbroken")


def test_with_no_usable_checkpoint_the_run_does_not_start_over():
    play("sources", "--checkpoint-every-n-steps 2").expect(0)
    for model in Path("run/checkpoints").glob("step-*/model.safetensors"):
        flip_a_byte(model)
    before = files_of("run/checkpoints")
    assert "checkpoint" in play("sources", "--max-epochs 2").expect(1).last_lines
    assert files_of("run/checkpoints") == before


def test_a_second_job_on_a_live_run_is_refused():
    slow = "--devices 2 --variant slow --seconds 0.05 --max-epochs 1000 --log-every-n-steps 1"
    with Job(*command("fault", slow)) as job:
        wait_until(Path("run/metrics.csv").exists)
        logs = [Path(f"run/logs/rank-{rank}.log").read_text().splitlines()[0] for rank in (0, 1)]
        assert "pid" in play("fault", slow).expect(2).err
        assert not Path("run/summary.json").exists()
        assert all(Path(f"run/logs/rank-{r}.log").read_text().startswith(logs[r]) for r in (0, 1))
        job.process.terminate()
        job.wait().expect(143)


def test_only_rank_0_need_see_the_checkpoints():
    play("stateful", f"{STATEFUL} {NEVER} --run-dir unbroken").expect(0)
    for directory, step in (("zero", 13), ("one", 4)):
        os.mkdir(directory)
        play("stateful", f"{STATEFUL} --at-step {step}", cwd=directory).expect(143)
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": 2}
    resume = command("stateful", f"{STATEFUL} {NEVER}")
    with Job(*resume, env=env | {"RANK": 1}, cwd="one") as second:
        run(*resume, env=env | {"RANK": 0}, cwd="zero").expect(0)
        second.wait().expect(0)
    assert_same_run("zero/run", "unbroken")


def test_ckpt_path_starts_a_run_once():
    play("stateful", f"{STATEFUL} {NEVER} --run-dir unbroken").expect(0)
    play("stateful", f"{STATEFUL} --at-step 7 --run-dir source").expect(143)
    flags = f"{STATEFUL} --ckpt-path source/checkpoints/last"
    play("stateful", f"{flags} --at-step 12").expect(143)
    assert summary("run")["resumed_from_step"] == 7
    play("stateful", f"{flags} {NEVER}").expect(0)
    assert summary("run")["resumed_from_step"] == 12
    assert summary("run")["weights_sha256"] == summary("unbroken")["weights_sha256"]


@pytest.mark.also_on_gpus
def test_ckpt_path_gives_evaluation_its_weights():
    play("counted-training").expect(0)
    play("evaluation", "--ckpt-path run --run-dir tested --devices 2").expect(0)
    assert metric_rows("tested")[0]["step"] == "10"


def test_several_fits_in_one_program():
    result = play("several-calls", "--devices 2 --max-epochs 3 --monitor-mode max").expect(0)
    losses = [float(row["val_loss"]) for row in metric_rows("run") if row["val_loss"]]
    assert last_told(result, 1)["best_loss"] == max(losses)
    assert summary("run")["metrics"]["val_loss"] == losses[-1] < max(losses)
    assert last_told(result, 1)["draw"] == last_told(result, 0)["draw"]
    assert last_told(result, 1)["last"] == "run/checkpoints/step-000000030"
    assert last_told(result, 1)["second_seed"] == summary("run")["seed"]
    second = summary("run/fit-2")
    play("several-calls", "--devices 2 --max-epochs 3 --monitor-mode max").expect(0)
    assert summary("run/fit-2") == second | {"resumed_from_step": 30}


@pytest.mark.parametrize(
    ("flags", "steps"),
    [
        ("--checkpoint-every-n-steps 3 --keep-last 3 --limit-val-batches 0", [6, 9, 10]),
        ("--checkpoint-every-n-steps 4 --save-top-k -1", [4, 8, 10]),
        ("--max-epochs 5 --checkpoint-every-n-epochs 2 --save-top-k 0 --keep-last 9", [20, 40, 50]),
        ("--max-epochs 4 --keep-last 1 --save-top-k 2 --monitor-mode max", [10, 20, 40]),
        ("--variant save", [3, 10]),
        (f"--variant signal-{signal.SIGUSR1}", [3, 10]),
        ("--enable-checkpointing false", []),
    ],
)
def test_which_checkpoints_are_kept(flags, steps):
    play("fault", f"--devices 2 {flags}").expect(0)
    assert sorted(int(path.name[5:]) for path in Path("run").glob("checkpoints/step-*")) == steps


def test_checkpoints_by_the_clock():
    flags = "--variant slow --seconds 0.1 --checkpoint-every-n-minutes 0.002 --save-top-k -1"
    play("fault", f"--devices 2 {flags}").expect(0)
    assert len(list(Path("run").glob("checkpoints/step-*"))) >= 3


def test_one_rank_saves_to_a_path_of_its_own():
    play("fault", "--devices 2 --variant save-as").expect(0)
    play("fault", "--devices 2 --ckpt-path elsewhere --run-dir other").expect(0)
    assert summary("other")["resumed_from_step"] == 3
    assert summary("other")["weights_sha256"] == summary("run")["weights_sha256"]


def test_a_checkpoint_asked_for_at_the_very_end():
    play("meddling", "--variant save --devices 2 --max-steps 7").expect(0)
    play("meddling", "--variant validate-first --ckpt-path at-end --run-dir next").expect(0)
    assert summary("next")["resumed_from_step"] == 7


def test_init_weights_are_for_the_first_fit_alone():
    play("meddling", "--run-dir first").expect(0)
    play("meddling", "--variant twice --init-weights first").expect(0)
    assert weight_distance("run", "run/fit-2") > 1e-3


@pytest.mark.cpus_only
def test_the_stored_run_of_format_1_resumes():
    """The stored run is never written again. Processors round differently, hence the bounds."""
    shutil.copytree(ROOT / "tests" / "stored" / "format-1", "run", symlinks=True)
    play("stateful", f"{STATEFUL} {NEVER}").expect(0)
    assert summary("run")["resumed_from_step"] == 13
    metrics = summary("run")["metrics"]
    expected = summary(ROOT / "tests" / "stored" / "format-1-finished")["metrics"]
    # The gradient of a bias before batch norm is rounding alone, of which Adam makes whole steps.
    # Only validation sees that bias.
    assert metrics.pop("val_loss") == pytest.approx(expected.pop("val_loss"), abs=0.1)
    assert metrics == pytest.approx(expected, abs=1e-5)
    assert [row["step"] for row in metric_rows("run")] == [str(step) for step in range(1, 26)]
