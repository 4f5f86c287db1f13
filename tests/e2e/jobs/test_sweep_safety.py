"""A sweep ranks the right way, mixes no unlike trials, leaks nothing, and its commands run."""

import sys
from pathlib import Path

import pytest

from harness import LOCKSTEP, run
from sweeping import SWEEP, TRIAL, column, starts


@pytest.fixture(autouse=True)
def own_cpus(tmp_path, monkeypatch):
    monkeypatch.setenv("LOCKSTEP_SLOTS_DIR", str(tmp_path / "slots"))


def reporting(metric):
    """A program that is given --x VALUE, and reports that."""
    return ["--metric", metric, "--", "sh", "-c", f"echo {metric}=$2", "trial"]


def test_the_metrics_name_decides_which_way_is_better():
    done = run(*SWEEP, "--param", "x=0.04,0.78", *reporting("val_iou")).expect(0)
    assert column("x") == ["0.78", "0.04"]
    assert "for the highest val_iou" in done.out


def test_a_name_that_does_not_tell_needs_a_mode_once():
    flags = ["--param", "x=1,2", *reporting("objective")]
    assert "set --mode to max or min" in run(*SWEEP, *flags).expect(2).err
    assert not Path("s").exists()
    run(*SWEEP, "--mode", "max", *flags).expect(0)
    run(*SWEEP, *flags).expect(0)
    assert column("x") == ["2", "1"]


def test_a_sweep_is_ranked_again_and_keeps_that():
    command = [*SWEEP, "--param", "x=1,2", *reporting("loss")]
    run(*command).expect(0)
    run(*SWEEP, "--mode", "max").expect(0)
    assert column("x") == ["2", "1"]
    assert run("s/best.sh").expect(0).out == "loss=2\n"
    assert "(2 done before), for the highest loss" in run(*command).expect(0).out


@pytest.mark.parametrize(
    "name", ["report.html", "best.sh", "leaderboard.csv", "summary.json", "sweep.json"]
)
def test_a_folder_with_the_users_own_file_is_refused(name):
    Path("s").mkdir()
    Path("s", name).write_text("mine")
    assert name in run(*SWEEP, "--param", "x=1", *reporting("loss")).expect(2).err
    assert {file.name: file.read_text() for file in Path("s").iterdir()} == {name: "mine"}

    Path("s", name).rename("s/notes.txt")
    run(*SWEEP, "--param", "x=1", *reporting("loss")).expect(0)
    assert Path("s/notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("given", "changed"),
    [
        ("--config fit.yaml", "fit.yaml"),
        ("--config=fit.yaml", "fit.yaml"),
        ("--config fit.yaml", "base.yaml"),
    ],
)
def test_a_changed_config_is_refused(given, changed):
    Path("fit.yaml").write_text("include: base.yaml\n")
    Path("base.yaml").write_text("width: 1\n")
    flags = ["--metric", "loss", "--", "sh", "-c", "echo loss=1", "trial", *given.split()]
    run(*SWEEP, "--param", "x=1", *flags).expect(0)
    before = Path(changed).read_text()
    Path(changed).write_text(before + "depth: 2\n")
    assert f"{changed} has changed" in run(*SWEEP, "--param", "x=1,2", *flags).expect(2).err
    assert column("x") == ["1"]
    assert f"{changed} has changed" in run("s/best.sh").expect(0).err
    Path(changed).write_text(before)
    run(*SWEEP, "--param", "x=1,2", *flags).expect(0)


def test_other_inputs_are_refused():
    Path("one").mkdir()
    Path("two").mkdir()
    flags = ["--metric", "loss", "--", "sh", "-c", "echo loss=1", "${{inputs.data}}"]
    run(*SWEEP, "--param", "x=1", "--input", "data=one", *flags).expect(0)
    again = run(*SWEEP, "--param", "x=1,2", "--input", "data=two", *flags)
    assert "data=one" in again.expect(2).err


def test_a_file_that_the_trials_write_is_no_config():
    Path("results.yaml").write_text("old\n")
    program = ["sh", "-c", 'echo $$ >"$1"; echo loss=1', "--output", "results.yaml"]
    run(*SWEEP, "--param", "x=1,2", "--at-once", 1, "--metric", "loss", "--", *program).expect(0)


def test_trials_cannot_share_a_model_output():
    refused = run(*SWEEP, "--param", "x=1,2", "--", "true", "--model-output", "shared")
    assert "all trials would share" in refused.expect(2).err


def test_no_trial_starts_after_its_config_has_changed():
    Path("fit.yaml").write_text("width: 1\n")
    program = ["sh", "-c", "echo width: 2 >fit.yaml; echo loss=1", "trial", "--config", "fit.yaml"]
    done = run(*SWEEP, "--param", "x=1,2", "--at-once", 1, "--metric", "loss", "--", *program)
    assert "fit.yaml has changed" in done.expect(2).err
    assert column("status") == ["finished", "pending"]


def test_a_config_that_gave_no_result_can_be_mended():
    Path("a.cfg").write_text("loss=1\n")
    Path("b.cfg").write_text("broken\n")
    command = [*SWEEP, "--param", "config=a.cfg,b.cfg", "--metric", "loss", "--"]
    command += ["sh", "-c", 'cat "$2"', "trial"]
    run(*command).expect(0)
    Path("b.cfg").write_text("loss=2\n")
    run(*command).expect(0)
    assert column("loss") == ["1", "2"]


def files_that_show(secret):
    """Of those that others may read."""
    files = [file for file in Path("s").rglob("*") if file.is_file()]
    return [file for file in files if file.stat().st_mode & 0o077 and secret in file.read_text()]


def test_secrets_reach_the_trials_and_nobody_else():
    Path("fit.sh").write_text("""
        echo "$HF_TOKEN $2 $4" >>given
        case $4 in *@down) echo "error: $2 does not open $4"; exit 1;; esac
        echo loss=1
    """)
    flags = ["--env", "HF_TOKEN=a sesame1", "--metric", "loss", "--at-once", 1]
    flags += ["--param", "db=postgres://u:sesame2@up,postgres://u:sesame3@down"]
    flags += ["--", "sh", "fit.sh", "--api-token", "it's sesame4"]
    said = [
        run(*SWEEP, "--dry-run", *flags).expect(0),
        run(*SWEEP, *flags).expect(0),
        run(*SWEEP, *flags).expect(0),
        run(*SWEEP, *flags, "--other").expect(2),
        run(*SWEEP, *flags[:-1], "sesame5").expect(2),
        run(*SWEEP, "--param", "password=sesame,sesame", "--", "true").expect(2),
        *(run(LOCKSTEP, command, "s").expect(0) for command in ("status", "logs", "report")),
    ]
    assert [done for done in said if "sesame" in done.out + done.err] == []
    assert Path("s/report.html").exists()
    assert files_that_show("sesame") == []
    assert column("db") == ["postgres://***@up", "postgres://***@down"]

    given = Path("given").read_text().splitlines()
    assert given[0] == "a sesame1 it's sesame4 postgres://u:sesame2@up"
    Path("given").unlink()
    run_best()
    assert Path("given").read_text().splitlines() == given[:1]


def run_best():
    """For a sweep with a job's flags, whose best.sh submits a job."""
    run("s/best.sh").expect(0)
    [job] = Path("jobs").iterdir()
    run(LOCKSTEP, "wait", job).expect(0)


def test_best_sh_runs_with_a_time_limit_and_a_required_run_dir():
    run(*SWEEP, "--param", "x=1", "--time", 10, *TRIAL).expect(0)
    run_best()
    assert len(list(Path("s").glob("again-*/starts.jsonl"))) == 1


def test_best_sh_fills_in_an_output():
    program = ["sh", "-c", '[ -d "$1" ] && echo loss=1', "trial", "${{outputs.runs}}"]
    run(*SWEEP, "--param", "x=1", "--metric", "loss", "--", *program).expect(0)
    run_best()


def test_argparse_takes_negative_values():
    run(*SWEEP, "--param", "x=-1e-4..1e-4:5", "--param", "text=-O2", *TRIAL).expect(0)
    assert [float(loss) for loss in column("loss")] == [-1e-4, -5e-5, 0, 5e-5, 1e-4]


def test_a_store_true_flag_is_swept():
    run(*SWEEP, "--param", "write=false,true", *TRIAL).expect(0)
    assert column("status") == ["finished"] * 2
    assert [starts(trial)[0]["arguments"][:-2] for trial in (0, 1)] == [[], ["--write"]]


def test_a_switch_that_the_script_does_not_show_is_named():
    Path("main.py").write_text(f"import runpy; runpy.run_path({str(TRIAL[-1])!r})")
    flags = ["--param", "write=false,true", "--metric", "loss", "--", sys.executable, "main.py"]
    assert "add --switch NAME" in run(*SWEEP, *flags).expect(1).out
    run(*SWEEP, "--switch", "write", *flags).expect(0)
    assert column("status") == ["finished"] * 2
