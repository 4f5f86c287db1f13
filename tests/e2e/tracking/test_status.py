"""`lockstep status` and `lockstep logs`, from outside a real run."""

import json
import os
import signal
from pathlib import Path

from harness import LOCKSTEP, SGD_MLP, Job, rank_pid, run, summary, train, wait_until

ENDLESS = [LOCKSTEP, "train", "--run-dir", "run", *SGD_MLP, "--max-steps", "100000000"]


def status():
    answer = run(LOCKSTEP, "status", "--json", "run")
    return json.loads(answer.out) if answer.status == 0 else {}


def starts(text):
    return sum(line.startswith("host ") for line in text.splitlines())


def test_a_live_run_and_then_a_killed_one():
    with Job(*ENDLESS) as job:
        live = wait_until(lambda: (now := status()).get("seconds_left") and now)
        assert (live["status"], live["alive"]) == ("running", True)
        assert 0 < live["step"] < live["total_steps"] == 100_000_000
        assert "train_loss" in live["metrics"]
        assert f"running as pid {rank_pid('run', 0)} on " in run(LOCKSTEP, "status", "run").out
        job.process.kill()
        job.wait()
    assert wait_until(lambda: not (now := status())["alive"] and now)["status"] == "lost"
    assert "run lost" in run(LOCKSTEP, "logs", "-f", "run").expect(0).err


def test_logs_follow_a_restart_and_end_with_the_run():
    with Job(*ENDLESS, "--max-restarts", "1") as job:
        wait_until(lambda: status().get("step"))
        with Job(LOCKSTEP, "logs", "-f", "run") as follower:
            wait_until(lambda: starts(follower.so_far().out) == 1)
            os.kill(rank_pid("run", 0), signal.SIGKILL)
            wait_until(lambda: starts(follower.so_far().out) == 2)
            wait_until(lambda: status()["status"] == "running" and status()["step"])
            assert follower.so_far().status is None
            job.process.terminate()
            job.wait().expect(128 + signal.SIGTERM)
            followed = follower.wait().expect(0)
    whole = "".join(Path(f"run/{logs}/rank-0.log").read_text() for logs in ("logs/earlier", "logs"))
    assert followed.out == whole == run(LOCKSTEP, "logs", "run").expect(0).out
    assert "run stopped" in followed.err


def test_logs_wait_for_a_requeued_job(slurm):
    with Job(*ENDLESS, env=slurm) as job:
        wait_until(lambda: status().get("step"))
        job.process.send_signal(signal.SIGUSR1)
        job.wait().expect(128 + signal.SIGUSR1)
    with Job(LOCKSTEP, "logs", "-f", "run") as follower:
        wait_until(lambda: "requeued; waiting" in follower.so_far().err)
        run(*ENDLESS, "--max-steps", summary("run")["step"] + 5, env=slurm).expect(0)
        followed = follower.wait().expect(0)
    assert starts(followed.out) == 2
    assert "run finished" in followed.err


def test_a_finished_run():
    train("runs/a", *SGD_MLP, "--devices", "2")
    shown = json.loads(run(LOCKSTEP, "status", "runs/a", "--json").expect(0).out)
    for key in ("status", "step", "metrics", "world_size", "samples_per_second"):
        assert shown[key] == summary("runs/a")[key]
    assert (shown["alive"], shown["seconds_left"]) == (False, None)
    assert " rank 1 " in run(LOCKSTEP, "logs", "-f", "--rank", "1", "runs/a").expect(0).out
    assert "no log of rank 2" in run(LOCKSTEP, "logs", "--rank", "2", "runs/a").expect(2).err
    assert "such as runs/a" in run(LOCKSTEP, "logs", "runs").expect(2).err
    for command in ("status", "logs"):
        assert "no directory" in run(LOCKSTEP, command, "missing").expect(2).err
    for command in ("status --json", "logs", "inspect"):
        to_a_full_disk = run("sh", "-c", f'"$0" {command} runs/a >/dev/full', LOCKSTEP)
        assert "cannot write standard output" in to_a_full_disk.expect(1).err


def test_a_failed_run_shows_its_cause():
    run(*ENDLESS, "--learning-rate", "1e30").expect(1)
    cause = summary("run")["error"]
    assert (status()["status"], status()["error"]) == ("failed", cause)
    assert cause.splitlines()[0] in run(LOCKSTEP, "status", "run").expect(0).out
    assert cause in run(LOCKSTEP, "logs", "-f", "run").expect(0).err
