"""Sweep and job directories that release 0.1.0 wrote open, and go on as they began.

In the stored copies, /scratch stands for the working directory and node1 for the host.
"""

import json
import shutil
from pathlib import Path

import pytest

from harness import ROOT, run
from submitting import lockstep, stand_in
from sweeping import SWEEP, column

STORED = ROOT / "tests" / "stored"


@pytest.fixture(autouse=True)
def own_cpus(tmp_path, monkeypatch):
    monkeypatch.setenv("LOCKSTEP_SLOTS_DIR", str(tmp_path / "slots"))


def stored_sweep(metric):
    """Copies a sweep into s, and returns the command that made it.

    The metric is loss or val_f1, and both were minimised. The trials ran in the order x = 2, 3, 1,
    4: the first finished, the second was pruned, and the sweep was interrupted in the third.
    """
    shutil.copytree(STORED / "sweep-format-1" / metric, "s")
    shutil.copy(STORED / "sweep-format-1" / "trial.sh", ".")
    Path("go").touch()
    flags = ["--halving", "--param", "x=2,1,4,3", "--time", 10, "--at-once", 1, "--metric", metric]
    return [*SWEEP, *flags, "--", "sh", "trial.sh", "--api-token", "open sesame"]


def test_a_stored_sweep_goes_on_with_what_is_left():
    command = stored_sweep("loss")
    shown = lockstep("status", "s").expect(0)
    assert "1 finished, 1 pruned, 1 interrupted, 1 pending" in shown.out
    assert "--time=600s" in Path("s/best.sh").read_text()
    lockstep("report", "s").expect(0)
    assert "sesame" not in shown.out + Path("s/report.html").read_text()

    assert "(2 done before), for the lowest loss" in run(*command).expect(0).out
    assert Path("started").read_text().split() == ["1", "4"]
    assert column("x")[:2] == ["1", "2"]
    assert column("status")[:2] == ["finished"] * 2
    assert "sesame" not in Path("s/sweep.json").read_text()


def test_a_stored_sweep_that_minimised_a_score_is_ranked_again():
    command = stored_sweep("val_f1")
    assert "--sweep-dir s --mode max" in lockstep("status", "s").expect(0).err
    assert "Halving's cut of 1 trial is undone" in run(*SWEEP, "--mode", "max").expect(0).out
    assert not Path("started").exists()

    run(*command).expect(0)
    assert Path("started").read_text().split() == ["3", "1", "4"]
    assert (column("x")[0], column("status")[0]) == ("4", "finished")


def test_a_stored_sweeps_own_command_ranks_it_the_right_way():
    done = run(*stored_sweep("val_f1")).expect(0)
    assert "is now ranked by the highest" in done.out
    assert column("x")[0] == "4"


def test_a_stored_local_job_is_shown_and_its_directory_used_again():
    shutil.copytree(STORED / "job-format-1" / "local", "job")
    shown = lockstep("status", "job").expect(0).out
    assert "failed with exit status 3" in shown and "sesame" not in shown
    lockstep("wait", "job").expect(3)
    lockstep("submit", "--job-dir", "job", "--", "echo", "second").expect(0)
    lockstep("wait", "job").expect(0)
    assert lockstep("logs", "job").expect(0).out == "first\nsecond\n"


def test_a_stored_slurm_job_is_followed_and_cancelled():
    shutil.copytree(STORED / "job-format-1" / "slurm", "job")
    Path("job/.job-state").mkdir()  # Git keeps no empty directory.
    stand_in("scancel", 'echo "$@" >cancelled')
    env = stand_in("squeue", '[ -e cancelled ] || echo "N/A|RUNNING|None"')
    shown = json.loads(lockstep("status", "--json", "job", env=env).expect(0).out)
    assert (shown["id"], shown["status"]) == ("7", "running")
    lockstep("cancel", "job", env=env).expect(0)
    assert Path("cancelled").read_text() == "--clusters=east 7\n"
    lockstep("wait", "job", env=env).expect(143)


def test_a_stored_azure_job_is_fetched():
    shutil.copytree(STORED / "job-format-1" / "azureml", "job")
    Path("job/.job-state").mkdir()
    script = """
        [ "$3 $5" = "show job_1" ] && exec echo Completed
        [ "$8 $9" != "--output-name runs" ] || mkdir -p "$7/named-outputs/runs/first"
    """
    lockstep("wait", "job", env=stand_in("az", script)).expect(0)
    assert Path("job/outputs/runs/first").is_dir()
