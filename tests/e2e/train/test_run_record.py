"""A resume trusts the run's record: it inherits what is not given, and names what has changed."""

import json
import math
import shutil
from pathlib import Path

import pytest

from harness import LOCKSTEP, files_of, metric_rows, run, summary, train
from scenarios import last_told, play

SMALL = "--dataset synthetic --limit-train-batches 3 --limit-val-batches 1 --threads 1".split()


def attempt(*flags):
    return run(LOCKSTEP, "train", "--run-dir", "run", *flags)


def steps_kept(run_dir="run"):
    return sorted(int(path.name[5:]) for path in Path(run_dir).glob("checkpoints/step-*"))


def best_step():
    return int(Path("run/checkpoints/best").resolve().name[5:])


def recorded(name):
    return json.loads(Path("run/hparams.json").read_text())[name]


def test_what_is_kept_is_inherited():
    train("run", *SMALL, "--max-epochs", 5, "--save-top-k", -1)
    assert "--save-top-k -1" in attempt(*SMALL, "--max-epochs", 6).expect(0).out
    assert steps_kept() == [3, 6, 9, 12, 15, 18]


def test_the_run_directory_alone_resumes_a_run():
    flags = [*SMALL, "--optimizer", "sgd", "--deterministic", "--global-batch-size", 16]
    flags += ["--gradient-clip-val", 0.1, "--seed", 3]
    train("whole", *flags, "--max-epochs", 3)
    train("run", *flags, "--max-epochs", 1)
    resumed = train("run", "--max-epochs", 3, "--devices", 2)
    assert resumed["weights_sha256"] == summary("whole")["weights_sha256"]
    assert train("run")["step"] == 9


def test_a_config_file_counts_as_given():
    train("run", *SMALL, "--max-epochs", 4, "--save-top-k", -1)
    Path("fewer.yaml").write_text("save_top_k: 1\nkeep_last: 1\n")
    train("run", *SMALL, "--max-epochs", 5, "--config", "fewer.yaml")
    assert len(steps_kept()) <= 2


@pytest.mark.parametrize("name", ["val_f1", "val_iou", "val_dice", "mAP"])
def test_a_score_is_maximised(name):
    output = play("rising", f"--monitor {name} --max-epochs 5 --at-step 2").expect(0).out
    assert f"the highest {name}" in output
    assert summary("run")["step"] == best_step() == 50
    assert summary("run")["metrics"]["lr"] == 0.1


def test_a_name_that_does_not_tell_is_refused():
    assert "--monitor-mode" in play("rising", "--monitor wobble").expect(2).err
    assert not Path("run/checkpoints").exists()
    play("rising", "--monitor wobble --monitor-mode max").expect(0)


@pytest.mark.parametrize("change", ["--monitor-mode max", "--at-step 9", "--at-step 0"])
def test_an_early_stop_can_be_lifted(change):
    flags = "--monitor val_f1 --monitor-mode min --max-epochs 6 --at-step 2"
    for _ in range(2):
        play("rising", flags).expect(0)
        assert (summary("run")["step"], best_step()) == (30, 10)
    assert "early stop is lifted" in play("rising", f"{flags} {change}").expect(0).out
    assert summary("run")["step"] == 60


def test_a_finished_run_can_be_ranked_again():
    play("rising", "--monitor val_f1 --monitor-mode min --max-epochs 3 --at-step 0").expect(0)
    assert best_step() == 10
    play("rising", "--monitor val_f1 --monitor-mode max --max-epochs 3 --at-step 0").expect(0)
    assert (best_step(), summary("run")["resumed_from_step"]) == (30, 30)


def test_a_misspelt_monitor_costs_no_checkpoint():
    train("run", *SMALL, "--max-epochs", 4, "--monitor-mode", "max", "--keep-last", 1, "--seed", 1)
    best = best_step()
    assert best < 12
    flags = ["--monitor", "val_acc", "--max-epochs", 6, "--checkpoint-every-n-steps", 1]
    assert "has logged only" in attempt(*flags).expect(2).err
    assert recorded("monitor") == ""
    assert "nothing logs it" in attempt(*flags, "--accept-change", "monitor").expect(2).err
    assert best in steps_kept()


def test_none_counts_as_given():
    flags = "--monitor-mode max --early-stopping-patience 1 --max-epochs 4 --seed 2".split()
    assert train("run", *SMALL, *flags)["step"] < 12
    assert "stopped early" in attempt().expect(0).out
    assert train("run", "--early-stopping-patience", "none")["step"] == 12


def test_two_limits_are_both_inherited():
    train("run", *SMALL, "--max-epochs", 5, "--max-steps", 7)
    assert train("run", "--max-epochs", 5)["step"] == 7


def test_an_accepted_flag_is_recorded_once_it_has_trained():
    train("run", *SMALL, "--max-epochs", 1)
    flags = ["--learning-rate", 0.5, "--accept-change", "learning-rate"]
    train("run", *flags)
    assert recorded("learning-rate") == 0.001
    train("run", *flags, "--max-epochs", 2)
    assert recorded("learning-rate") == 0.5


def test_a_cosine_is_laid_over_a_longer_run():
    flags = [*SMALL, "--lr-schedule", "cosine", "--log-every-n-steps", 1]
    train("run", *flags, "--max-steps", 6)
    assert "new length of 12 steps" in attempt(*flags, "--max-steps", 12).expect(0).out
    rates = [float(row["lr"]) for row in metric_rows("run")][6:]
    assert rates == pytest.approx([5e-4 * (1 + math.cos(math.pi * s / 12)) for s in range(6, 12)])


def test_a_cosine_of_a_fixed_length_extends_exactly():
    flags = [*SMALL, "--lr-schedule", "cosine", "--lr-total-steps", 12, "--seed", 1]
    train("run", *flags, "--max-steps", 6)
    extended = train("run", *flags, "--max-steps", 12)
    assert extended["weights_sha256"] == train("whole", *flags, "--max-steps", 12)["weights_sha256"]


@pytest.mark.parametrize(
    ("change", "words", "name"),
    [
        ("--seconds 0.5", "momentum=0.5", "optimizer"),
        ("--variant renamed", "Average has left state", "callbacks"),
        ("--at-rank 7", "the validation data was 1 sample", "validation-data"),
        ("--samples 44", "the training data was 40 samples", "training-data"),
    ],
)
def test_a_change_in_code_is_refused_until_it_is_accepted(change, words, name):
    play("edited", "--seconds 0.9").expect(0)
    before = files_of("run/checkpoints")
    flags = f"--seconds 0.9 --max-epochs 2 --devices 2 {change}"
    error = play("edited", flags).expect(2).err
    assert words in error
    assert f"--accept-change {name}" in error
    play("edited", f"{flags} --accept-change schedule").expect(2)
    assert files_of("run/checkpoints") == before
    assert words in play("edited", f"{flags} --accept-change {name}").expect(0).err
    play("edited", f"{flags} --max-epochs 3").expect(0)


def test_an_accepted_momentum_is_the_one_that_is_used():
    for name, momentum in (("same", 0.9), ("other", 0.5)):
        play("edited", f"--seconds 0.9 --run-dir {name}").expect(0)
        more = f"--seconds {momentum} --run-dir {name} --max-epochs 2 --accept-change optimizer"
        play("edited", more).expect(0)
    assert summary("same")["weights_sha256"] != summary("other")["weights_sha256"]


def test_a_change_that_cannot_work_is_never_accepted():
    play("edited", "--seconds 0.9").expect(0)
    error = play("edited", "--seconds 0.9 --seed 2 --accept-change seed").expect(2).err
    assert "--seed was 1 and is now 2" in error
    assert "--accept-change" not in error


def test_other_initial_weights_are_refused():
    for seed in (1, 2):
        play("meddling", f"--run-dir w{seed} --seed {seed} --max-steps 1").expect(0)
    shutil.copy("w1/model.safetensors", "first.safetensors")
    play("meddling", "--init-weights first.safetensors").expect(0)
    assert "--init-weights was" in play("meddling", "--init-weights w2").expect(2).err
    play("meddling", "--init-weights w2 --accept-change init-weights").expect(0)
    assert recorded("init-weights") == "first.safetensors"

    shutil.copy("w2/model.safetensors", "first.safetensors")
    assert "other weights" in play("meddling", "--init-weights first.safetensors").expect(2).err
    Path("first.safetensors").unlink()
    play("meddling", "--init-weights first.safetensors --max-epochs 2").expect(0)
    play("meddling", "--init-weights w1 --max-epochs 3").expect(0)


def test_a_programs_secrets_are_neither_stored_nor_shown():
    flags = (
        "--seconds 0 --variant postgres://me:Tr0ub4dor@db/x --logger csv,tensorboard --devices 2"
    )
    results = [play("edited", f"{flags} --max-epochs {epochs}").expect(0) for epochs in (1, 2)]
    assert recorded("variant").endswith("@db/x")
    texts = files_of("run") | {n: (r.out + r.err).encode() for n, r in enumerate(results)}
    assert [name for name, text in texts.items() if b"Tr0ub4dor" in text or b"Horse" in text] == []


@pytest.mark.parametrize("flags", ["", "--devices 2", "--devices 2 --strategy fsdp"])
def test_an_exception_in_fit_leaves_a_whole_model(flags):
    expected = last_told(play("caught", "--at-step 0 --max-steps 3 --run-dir unbroken").expect(0))
    result = play("caught", flags)
    assert result.out.index("@0 teardown") < result.out.index('@0 caught "out of cheese"')
    assert last_told(result)["val_loss"] == pytest.approx(expected["val_loss"], abs=1e-6)
