"""Stop signals, wall time and requeueing. test_slurm.py has the same under real Slurm."""

import os
import signal
import time
from pathlib import Path

import psutil
import pytest

from harness import Job, alive, free_port, rank_pid, summary, wait_until
from scenarios import command, play

SLOW = "--devices 2 --variant slow --seconds 0.05 --max-epochs 1000 --log-every-n-steps 1"
pytestmark = pytest.mark.also_on_gpus


def assert_saved_at_its_last_step(prefix="step"):
    assert summary("run")["status"] == "stopped"
    assert Path("run/checkpoints/last").resolve().name == f"{prefix}-{summary('run')['step']:09}"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("everyone", [False, True])
def test_a_stop_signal_saves_and_does_not_requeue(number, everyone, slurm):
    with Job(*command("fault", SLOW), env=slurm) as job:
        wait_until(Path("run/metrics.csv").exists)
        for pid in [job.pid] + [rank_pid("run", rank) for rank in (0, 1)] * everyone:
            os.kill(pid, number)
        if number == signal.SIGTERM:
            job.process.terminate()
        job.wait(30).expect(128 + number)
    assert_saved_at_its_last_step()
    assert not Path("calls").exists()


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_second_ctrl_c_stops_at_once(ranks):
    with Job(*command("fault", f"--devices {ranks} --variant slow --log-every-n-steps 1")) as job:
        wait_until(lambda: "seed" in job.so_far().out)
        job.process.send_signal(signal.SIGINT)
        wait_until(lambda: "Ctrl-C" in job.so_far().err)
        time.sleep(0.5)
        job.process.send_signal(signal.SIGINT)
        job.wait(10).expect(130)
        assert not alive(rank_pid("run", 0))


@pytest.mark.parametrize(
    ("number", "array", "job_id"),
    [(signal.SIGUSR1, {}, "77"),
     (signal.SIGUSR2, {"SLURM_ARRAY_JOB_ID": 70, "SLURM_ARRAY_TASK_ID": 4}, "70_4")],
)  # fmt: skip
def test_one_ranks_signal_requeues_the_job_once(number, array, job_id, slurm):
    play("fault", f"--devices 2 --variant signal-{number}", env=slurm | array).expect(128 + number)
    assert summary("run")["step"] == 3
    assert_saved_at_its_last_step("hpc_ckpt-step")
    assert Path("calls").read_text() == f"requeue {job_id}\n"


def test_the_supervisors_signal_does_too(slurm):
    with Job(*command("fault", SLOW), env=slurm) as job:
        wait_until(Path("run/metrics.csv").exists)
        job.process.send_signal(signal.SIGUSR1)
        job.wait(30).expect(128 + signal.SIGUSR1)
    assert Path("calls").read_text() == "requeue 77\n"


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_requeue_signal_before_the_trainer_exists_is_kept(ranks, slurm):
    os.mkfifo("flags.yaml")  # Holds the program at its start.
    with Job(*command("fault", f"{SLOW} --devices {ranks} --config flags.yaml"), env=slurm) as job:
        with open("flags.yaml", "w") as pipe:
            job.process.send_signal(signal.SIGUSR1)
            os.unlink("flags.yaml")
            Path("flags.yaml").write_text("seed: 1\n")  # For the ranks, which read it again.
            pipe.write("seed: 1\n")
        job.wait(60).expect(128 + signal.SIGUSR1)
    assert_saved_at_its_last_step("hpc_ckpt-step")
    assert Path("calls").read_text() == "requeue 77\n"


def test_a_failed_requeue_is_reported(slurm):
    flags = f"--max-restarts 1 --devices 2 --variant signal-{signal.SIGUSR1}"
    assert "no way" in play("fault", flags, env=slurm | {"REFUSE": 1}).expect(138).last_lines
    assert Path("calls").read_text() == "requeue 77\n"
    assert Path("run/checkpoints/hpc_ckpt-step-000000003").is_dir()


def test_the_requeue_signal_can_be_changed_or_switched_off(slurm):
    flags = f"--variant signal-{signal.SIGUSR1} --at-rank 0 --requeue-signal none"
    play("fault", flags, env=slurm).expect(0)
    assert not Path("calls").exists()
    flags = f"--variant signal-{signal.SIGHUP} --at-rank 0 --requeue-signal HUP --run-dir other"
    play("fault", flags, env=slurm).expect(128 + signal.SIGHUP)
    assert Path("calls").exists()


@pytest.mark.cpus_only
def test_a_requeue_signal_waits_for_a_late_rank(slurm):
    env = slurm | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": (port := free_port()),
        "WORLD_SIZE": 2,
    }
    with Job(*command("fault"), env=env | {"RANK": 0}) as first:
        wait_until(
            lambda: any(
                one.laddr.port == port for one in psutil.Process(first.pid).net_connections()
            )
        )
        first.process.send_signal(signal.SIGUSR1)
        time.sleep(2.5)
        play("fault", env=env | {"RANK": 1}).expect(138)
        first.wait().expect(138)
    assert Path("calls").read_text() == "requeue 77\n"


def test_a_known_deadline_needs_no_signal(slurm):
    play("fault", SLOW, env=slurm | {"SLURM_JOB_END_TIME": int(time.time()) + 6}).expect(138)
    assert_saved_at_its_last_step("hpc_ckpt-step")
    assert Path("calls").read_text() == "requeue 77\n"


def test_max_time_saves_and_stops():
    assert "time" in play("fault", f"{SLOW} --max-time 2").expect(138).err
    assert_saved_at_its_last_step("hpc_ckpt-step")


def test_each_job_has_a_default_run_directory_that_its_requeue_finds(slurm):
    program = command("fault", "--at-rank 0 --run-dir=")
    with Job(*program, "--variant", f"signal-{signal.SIGUSR1}", env=slurm) as job:
        job.wait().expect(138)
    for env, resumed in [({"SLURM_RESTART_COUNT": 1}, 3), ({"SLURM_JOB_ID": 78}, 0)]:
        with Job(*program, env=slurm | env) as job:
            job.wait().expect(0)
        (directory,) = Path("runs").glob(f"slurm-{(slurm | env)['SLURM_JOB_ID']}*")
        assert summary(directory)["resumed_from_step"] == resumed
