"""`lockstep sweep` on real Slurm."""

import json
import os
import re
from pathlib import Path

import pytest

from cluster import Cluster
from harness import LOCKSTEP, ROOT, run, summary, wait_until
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

ON_SLURM = [*SWEEP, "--on", "slurm"]
GRID = ["--param", "drop_prob=0.2,0.5", "--param", "learning_rate=0.0001,0.0005,0.001"]
TRAIN = ["--", LOCKSTEP, *"train --dataset synthetic --threads 1 --limit-val-batches 2".split()]


@pytest.fixture(scope="module")
def cluster():
    with Cluster(nodes=2) as up:
        yield up


def test_the_manuals_dry_run():
    manual = (ROOT / "docs" / "sweeps.md").read_text()
    Path("sweep.yaml").write_text(manual.split("```yaml\n")[1].split("```")[0])
    script = run(LOCKSTEP, "sweep", "--config", "sweep.yaml", "--dry-run").expect(0).out
    run("bash", "-n", "-c", script).expect(0)
    shown = script.replace(os.getcwd(), "/scratch").replace(str(LOCKSTEP), "/opt/bin/lockstep")
    assert f"```bash\n{shown}```" in manual
    assert os.listdir() == ["sweep.yaml"]


def test_many_trials_are_one_array():
    flags = ["--param", "a=1..300", "--at-once", 20, "--dry-run", "--", "true"]
    assert re.findall("--array=.*", run(*ON_SLURM, *flags).expect(0).out) == ["--array=0-299%20"]


def test_six_trials_of_two_nodes_need_nothing_on_the_login_node(cluster):
    flags = ["--num-nodes", 2, "--at-once", 2, "--metric", "val_accuracy"]
    cluster.exec(*ON_SLURM, *GRID, *flags, *TRAIN, "--max-steps", 10).expect(0)
    wait_until(lambda: column("status") == ["finished"] * 6, timeout=400)
    assert_agrees_with_summaries("val_accuracy", best=max)
    assert len({(row["drop_prob"], row["learning_rate"]) for row in leaderboard()}) == 6
    for row in leaderboard():
        run_dir = Path("s", row["run_dir"])
        used = json.loads((run_dir / "hparams.json").read_text())
        assert used["drop-prob"] == float(row["drop_prob"])
        assert used["learning-rate"] == float(row["learning_rate"])
        assert summary(run_dir)["world_size"] == 2
        assert "host node2" in (run_dir / "logs" / "rank-1.log").read_text()
    assert "submit --num-nodes=2 --on=slurm -- " in Path("s/best.sh").read_text()
    cluster.exec(LOCKSTEP, "wait", "s").expect(0)


@pytest.mark.slow
def test_a_cancelled_array_goes_on_with_what_is_left(cluster):
    command = [*ON_SLURM, "--param", "x=1..3", "--at-once", 1, *TRIAL, "--fail-at", 1]
    command += ["--hold-from", 3]
    cluster.exec(*command).expect(0)
    wait_until(lambda: starts(2), timeout=200)
    assert "still in Slurm" in cluster.exec(*command).expect(0).out
    cluster.exec(LOCKSTEP, "cancel", "s").expect(0)
    cluster.exec(LOCKSTEP, "wait", "s").expect(1)
    assert column("status") == ["finished", "interrupted", "failed"]

    Path("go").touch()
    cluster.exec(*command).expect(0)
    cluster.exec(LOCKSTEP, "wait", "s", timeout=200).expect(0)
    assert column("status") == ["finished", "finished", "failed"]
    assert column("cause")[-1] == "ValueError: x must not be 1.0 (exit status 1)"
    assert [len(starts(trial)) for trial in range(3)] == [2, 1, 2]


@pytest.mark.slow
def test_a_trial_that_requeues_itself_and_exits_with_0_goes_on(cluster):
    script = """
        [ -e requeued ] && exec echo step=2 loss=1
        trap '' TERM; touch requeued; echo step=1 loss=9
        scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
    """
    flags = ["--wait", "--param", "x=1", "--metric", "loss"]
    cluster.exec(*ON_SLURM, *flags, "--", "sh", "-c", script, timeout=200).expect(0)
    assert column("loss") == ["1"]


def test_the_cause_is_that_of_the_task_that_failed_first(cluster):
    flags = ["--wait", "--num-nodes", 2, "--param", "x=1"]
    cluster.exec(*ON_SLURM, *flags, *TRIAL, "--fail-at", 1, timeout=200).expect(1)
    assert column("status") == ["failed"]
    assert column("cause") == ["ValueError: x must not be 1.0 (exit status 1)"]


@pytest.mark.slow
def test_halving_lets_a_pruned_trial_save(cluster):
    flags = ["--wait", "--halving", "--num-nodes", 2]
    program = [*TRAIN, "--val-check-interval", 10, "--seed", 1]
    # The good trial is short, and the poor one would never end.
    Path("good.yaml").write_text("max_steps: 20\nlearning_rate: 0.001\n")
    Path("poor.yaml").write_text(f"max_steps: {10**7}\nlearning_rate: 0\n")
    for configs in ("good.yaml", "good.yaml,poor.yaml"):
        params = ["--param", f"config={configs}"]
        cluster.exec(*ON_SLURM, *flags, *params, *program, timeout=200).expect(0)
    assert column("status") == ["finished", "pruned"]
    assert summary("s/trial-0001")["status"] == "stopped"


def test_a_failed_set_up_is_the_cause_and_values_arrive_unchanged(cluster):
    flags = [*ON_SLURM, "--wait", "--param", TEXT_PARAM]
    cluster.exec(*flags, "--setup", "no-such-tool", *TRIAL, timeout=200).expect(1)
    assert all("no-such-tool: command not found" in cause for cause in column("cause"))
    cluster.exec(*flags, *TRIAL, timeout=200).expect(0)
    assert texts_given() == TEXTS


def test_elements_get_the_secrets_and_notice_a_changed_config(cluster):
    Path("fit.yaml").write_text("width: 1\n")
    script = 'echo "$4" >given; echo width: 2 >fit.yaml; echo loss=1'
    flags = ["--wait", "--at-once", 1, "--param", "api-token=sesame,other", "--metric", "loss"]
    program = ["sh", "-c", script, "fit", "--config", "fit.yaml"]
    cluster.exec(*ON_SLURM, *flags, "--", *program, timeout=200).expect(1)
    assert Path("given").read_text() == "sesame\n"
    for log in "s/job-1/logs/0.log", "s/trial-0000/job-1/job.log":
        assert Path(log).stat().st_mode & 0o077 == 0
    assert column("api-token") == ["***", "***"]
    assert column("cause") == ["", "fit.yaml has changed since the sweep started"]
