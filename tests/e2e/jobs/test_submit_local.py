"""`lockstep submit --on local`, and what all back ends share."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from harness import BUILD, LOCKSTEP, SGD_MLP, Job, alive, run, summary, wait_until
from submitting import AWKWARD, assert_unchanged, dry_run, lockstep, telling, the_run, told

CPUS = sorted(os.sched_getaffinity(0))
ENDLESS = "--max-steps 1e7 --max-time 5m --checkpoint-every-n-steps 50 --run-dir run".split()
UNTIL_GO = [
    "sh",
    "-c",
    "echo $$ >pid; echo waiting; until [ -e go ]; do sleep 0.1; done; echo gone",
]


@pytest.fixture(autouse=True)
def own_machine(tmp_path, monkeypatch):
    """No test waits for another's jobs, or leaves one behind."""
    monkeypatch.setenv("LOCKSTEP_SLOTS_DIR", str(tmp_path / "slots"))
    yield
    (tmp_path / "go").touch()


def submit(*words, **options):
    return lockstep("submit", *words, **options).expect(0).out.removesuffix("\n")


def waiting_pid():
    return int(wait_until(lambda: Path("pid").exists() and Path("pid").read_text()))


@pytest.mark.parametrize("tasks", [1, 2])
def test_arguments_and_variables_arrive_unchanged(tasks):
    flags = ["--job-dir", "a 'b' $c", "--tasks-per-node", tasks]
    job = submit(*flags, *telling(*AWKWARD), env={"SLURM_JOB_ID": 4, "NODE_RANK": 3})
    lockstep("wait", job).expect(0)
    assert_unchanged(job, tasks)
    assert not {"SLURM_JOB_ID", "NODE_RANK"} & told(job)[0]["env"].keys()


def test_training_with_its_run_in_the_jobs_directory():
    job = submit("--tasks-per-node", 2, "--", "lockstep", "train", *SGD_MLP)
    assert job.startswith("jobs/lockstep-")
    assert "finished" in lockstep("wait", job).expect(0).out
    assert summary(the_run(job))["world_size"] == 2
    assert str(the_run(job)) in lockstep("status", job).expect(0).out


def test_a_failure_and_another_try():
    flags = ["--job-dir", "job", "--setup", "export CODE=${CODE:-3}", "--", "sh", "-c"]
    submit(*flags, "echo try >&2; exit $CODE")
    assert "exit status 3" in lockstep("wait", "job").expect(3).err
    submit(*flags, "echo again; exit $CODE", env={"CODE": 0})
    lockstep("wait", "job").expect(0)
    assert lockstep("logs", "job").expect(0).out == "try\nagain\n"


def test_following_ends_with_the_job():
    job = submit("--", *UNTIL_GO)
    with Job(LOCKSTEP, "logs", "-f", job) as follower:
        wait_until(lambda: follower.so_far().out == "waiting\n")
        assert "still running" in lockstep("submit", "--job-dir", job, "true").expect(2).err
        Path("go").touch()
        assert follower.wait().expect(0).out == "waiting\ngone\n"


def test_jobs_wait_for_cpus_and_can_be_cancelled():
    one_cpu = {"preexec_fn": lambda: os.sched_setaffinity(0, CPUS[:1])}
    first = submit("--", *UNTIL_GO, **one_cpu)
    pid = waiting_pid()
    second, third = (submit("--", "touch", name, **one_cpu) for name in ("second", "third"))
    assert "pending" in lockstep("status", second).expect(0).out
    lockstep("cancel", third).expect(0)
    lockstep("wait", third).expect(143)
    assert not Path("second").exists()
    lockstep("cancel", first).expect(0)
    assert "cancelled" in lockstep("wait", second, first).expect(143).err
    assert Path("second").exists() and not Path("third").exists() and not alive(pid)


def test_a_cancelled_trainer_saves():
    job = submit("--", LOCKSTEP, "train", *SGD_MLP, "--devices", 2, *ENDLESS)
    wait_until(Path("run/checkpoints/last").exists, timeout=120)
    lockstep("cancel", job).expect(0)
    lockstep("wait", job).expect(143)
    assert summary("run")["status"] == "stopped"


def test_a_job_is_bound_to_the_cpus_that_it_asks_for():
    job = submit("--cpus-per-task", 1, *telling())
    lockstep("wait", job).expect(0)
    assert told(job)[0]["cpus"] == CPUS[:1]


def test_the_time_limit():
    job = submit("--time", "1s", "--", *UNTIL_GO)
    assert "time limit" in lockstep("wait", job).expect(143).err


def test_a_job_that_was_killed_is_not_waited_for():
    job = submit("--", *UNTIL_GO)
    pid = waiting_pid()
    os.kill(int(json.loads(Path(job, "job-record.json").read_text())["id"]), signal.SIGKILL)
    assert "killed" in lockstep("wait", job).expect(1).err
    wait_until(lambda: not alive(pid))


@pytest.mark.slow
def test_a_job_that_died_on_another_host_is_not_waited_for():
    job = submit("--", *UNTIL_GO)
    waiting_pid()
    file = Path(job, "job-record.json")
    record = json.loads(file.read_text())
    file.write_text(json.dumps(record | {"scope": ["another-host"]}))
    lock = Path(job, ".job-state", "runner.lock")
    os.utime(lock, (0, 0))
    wait_until(lambda: lock.stat().st_mtime > 0)
    os.kill(int(record["id"]), signal.SIGKILL)
    wait_until(lambda: not alive(int(record["id"])))
    assert "running" in lockstep("status", job).expect(0).out  # Its lock may be out of sight.
    os.utime(lock, (0, 0))
    assert "killed" in lockstep("wait", job).expect(1).err


def test_a_job_whose_submitter_died_before_recording_it_does_not_run():
    lockstep("wait", submit("--job-dir", "job", "--", "echo", "ran")).expect(0)
    # What a submitter starts, with none left to write its id down.
    lockstep("submit", "--as-local-runner", Path("job/job.sh").resolve(), 1, 0, 0, 0, 99).expect(1)
    assert Path("job/job.log").read_text() == "ran\n"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--cpus-per-task", len(CPUS) + 1, "true"], "this machine grants"),
        (["--gpus-per-node", 999, "true"], "999 GPUs"),
        (["./no-such-program"], "no program ./no-such-program"),
        (["sleep", "--time", 5], "may be its own"),
        (["--on", "slurm", "true"], "sbatch is not in PATH"),
        (["--on", "azureml", "true"], "az is not in PATH"),
    ],
)
def test_a_refused_job_leaves_nothing(words, cause):
    assert cause in lockstep("submit", *words, env={"PATH": "/nowhere"}).expect(2).err
    assert not Path("jobs").exists()


def test_a_dry_run_is_the_script_and_writes_nothing():
    words = ["--job-dir", "job", "--", "echo", "a b"]
    script = dry_run("local", *words)
    assert os.listdir() == []
    lockstep("wait", submit(*words)).expect(0)
    sent = Path("job/job.sh").read_text()
    assert re.sub("export LOCKSTEP_JOB_TOKEN=.*\n", "", sent) == script


def test_a_script_of_the_users_is_not_overwritten():
    Path("job.sh").write_text("mine")
    lockstep("submit", "--job-dir", ".", "true").expect(2)
    assert Path("job.sh").read_text() == "mine"


def test_the_librarys_interface():
    assert run(BUILD / "bin" / "submit_job", "local", "sh", "-c", "exit 5").status == 5
