"""`lockstep sweep` on this machine."""

import json
import os
import signal
from pathlib import Path

import pytest

from harness import BUILD, LOCKSTEP, SGD_MLP, Job, alive, free_port, run, summary, wait_until
from sweeping import (
    SWEEP,
    TEXT_PARAM,
    TEXTS,
    TRIAL,
    assert_agrees_with_summaries,
    column,
    leaderboard,
    starts,
    texts_given,
)


@pytest.fixture(autouse=True)
def own_cpus(tmp_path, monkeypatch):
    """Other local jobs do not hold these up, and no held trial outlives its test."""
    monkeypatch.setenv("LOCKSTEP_SLOTS_DIR", str(tmp_path / "slots"))
    yield
    (tmp_path / "go").touch()


def test_a_grid_of_real_runs_and_the_command_for_its_best():
    unseeded = " ".join(SGD_MLP).replace("--seed 7", "").split()
    flags = ["--param", "learning_rate=0.0001,0.05", "--metric", "val_accuracy"]
    done = run(*SWEEP, *flags, "--", LOCKSTEP, "train", *unseeded).expect(0)
    assert sorted(column("learning_rate")) == ["0.0001", "0.05"]
    assert_agrees_with_summaries("val_accuracy", best=max)
    best = leaderboard()[0]  # With so few steps, the seeds that they drew decide.
    assert f"The best is trial {best['trial']}," in done.out

    assert "already ended" in run(LOCKSTEP, "cancel", "s").expect(0).out

    run("s/best.sh", "--run-dir", "again").expect(0)
    assert summary("again")["weights_sha256"] == summary(f"s/{best['run_dir']}")["weights_sha256"]


def test_a_killed_sweep_goes_on_and_a_failure_stops_nothing():
    grid = ["--param", "x=1,2,3", "--param", "text=a,b", "--at-once", 2]
    command = [*SWEEP, *grid, *TRIAL, "--fail-at", 1, "--hold-from", 3]
    with Job(*command) as sweep:
        wait_until(lambda: starts(4) and "trial 3 finished" in sweep.so_far().out)
        assert "another process is running" in run(*command).expect(2).err
        sweep.process.kill()
    os.kill(starts(4)[0]["pid"], signal.SIGKILL)
    Path("go").touch()

    done = run(*command).expect(0)
    assert column("trial") == ["2", "3", "4", "5", "0", "1"]
    assert column("loss") == ["2", "2", "3", "3", "", ""]
    assert [len(starts(trial)) for trial in range(6)] == [2, 2, 1, 1, 2, 1]
    assert column("cause")[-1] == "ValueError: x must not be 1.0 (exit status 1)"
    assert "x must not be 1.0" in done.out
    assert "[2] step=3 loss=2.0\n" in run(LOCKSTEP, "logs", "s").expect(0).out


@pytest.mark.parametrize("how", ["interrupt", "cancel"])
def test_stopping_a_sweep_stops_its_trials(how):
    with Job(*SWEEP, "--param", "x=1..3", "--at-once", 1, *TRIAL, "--hold-from", 2) as sweep:
        wait_until(lambda: starts(1))
        assert "1 finished, 1 running, 1 pending" in run(LOCKSTEP, "status", "s").expect(0).out
        if how == "cancel":
            run(LOCKSTEP, "cancel", "s").expect(0)
        else:
            sweep.process.send_signal(signal.SIGINT)
        sweep.wait().expect(1 if how == "cancel" else 130)
    assert column("status") == ["finished", "interrupted", "pending"]
    assert not alive(starts(1)[0]["pid"])
    run(LOCKSTEP, "wait", "s").expect(1)


def test_a_crash_is_named():
    run(*SWEEP, "--param", "x=1", "--", "sh", "-c", "echo busy; kill -SEGV $$").expect(1)
    assert "killed by SIGSEGV" in column("cause")[0]


def test_a_trainers_refusal_is_the_cause():
    run(*SWEEP, "--param", "learning-rat=1", "--", LOCKSTEP, "train").expect(1)
    assert column("cause") == ["unknown flag '--learning-rat' (exit status 2)"]


def test_a_dead_mlflow_server_stops_nothing():
    env = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{free_port()}", "no_proxy": "*"}
    done = run(*SWEEP, "--param", "x=1", *TRIAL, env=env).expect(0)
    assert "without a parent run" in done.err


def test_halving_stops_a_poor_trial():
    flags = ["--at-once", 1, *TRIAL, "--hold-from", 2]
    run(*SWEEP, "--halving", "--param", "x=1", *flags).expect(0)
    for _ in range(2):  # More values extend the sweep, and a pruned trial stays so.
        run(*SWEEP, "--halving", "--param", "x=1,5,0", *flags).expect(0)
    assert column("x") == ["0", "1", "5"]
    assert column("status") == ["finished", "finished", "pruned"]
    assert [len(starts(trial)) for trial in range(3)] == [1, 1, 1]


def test_values_arrive_unchanged_from_flags_and_files():
    run(*SWEEP, "--param", TEXT_PARAM, *TRIAL, "--write").expect(0)
    assert texts_given() == column("text") == TEXTS
    assert column("loss") == ["1", "1"]

    Path("sweep.json").write_text(json.dumps({"param": {"text": TEXTS}}))
    assert "2 done before" in run(*SWEEP, "--config", "sweep.json", *TRIAL, "--write").expect(0).out


def test_a_listed_value_never_runs_into_the_next():
    Path("sweep.json").write_text(json.dumps({"param": {"text": ["a\\", "b"]}}))
    assert "backslash" in run(*SWEEP, "--config", "sweep.json", *TRIAL).expect(2).err


def test_a_mistyped_metric_can_be_mended_but_results_are_never_mixed():
    flags = ["--param", "x=1", *TRIAL[2:], "--write"]
    assert (
        "did you mean --metric loss?"
        in run(*SWEEP, "--metric", "los", "--mode", "min", *flags).expect(1).out
    )
    run(*SWEEP, "--metric", "loss", *flags).expect(0)
    before = leaderboard()
    assert "another sweep" in run(*SWEEP, "--metric", "loss", *flags, "--text", "a").expect(2).err
    assert leaderboard() == before


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("-- true", "nothing to vary"),
        ("--param a=1", "no program"),
        ("--param a=1 --param A=2 -- true", "twice"),
        ("--param a=0.1..1 -- true", "how many values of a"),
        ("--param a=1 -- true --run_dir=x", "--run-dir"),
        ("--param a=1 --halving --on azureml -- true", "remote"),
    ],
)
def test_bad_usage_leaves_nothing_behind(words, named):
    assert named in run(*SWEEP, *words.split()).expect(2).err
    assert not Path("s").exists()


def test_a_program_launches_its_own_sweep():
    sweep = [BUILD / "bin" / "tuned", "sweep", "--sweep-dir", "s"]
    assert len(run(*sweep, "--dry-run").expect(0).out.splitlines()) == 6
    assert "--width must be at least 1" in run(*sweep, "--param", "width=0,1").expect(2).err
    run(*sweep, "--trials", 2, "--", "--max-epochs", 2).expect(0)
    assert sorted(column("learning-rate")) == ["0.001", "0.01"]
    assert_agrees_with_summaries("val_loss", best=min)
