"""Starting ranks on one host: ports, launchers' variables, threads and the MPI plug-in."""

import contextlib
import os
import socket
from pathlib import Path

import psutil
import pytest

from harness import (
    LOCKSTEP,
    ROOT,
    SGD_MLP,
    Job,
    free_port,
    rank_pid,
    require,
    require_program,
    run,
    summary,
    train,
    wait_until,
    weight_distance,
)  # fmt: skip
from scenarios import command, play

TRAIN = [LOCKSTEP, "train", *SGD_MLP]
MPIRUN = "mpirun --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo".split()


def run_all(environments, *words):
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(Job(*words, env=env)) for env in environments]
        return [job.wait() for job in jobs]


def test_two_runs_at_once():
    with Job(*TRAIN, "--devices", 2) as first, Job(*TRAIN, "--devices", 2) as second:
        first.wait().expect(0)
        second.wait().expect(0)
    a, b = Path("runs").iterdir()
    assert summary(a)["weights_sha256"] == summary(b)["weights_sha256"]


@pytest.mark.parametrize("backend", ["auto", "gloo"])
def test_a_single_node_job_uses_loopback_alone(backend):
    flags = f"--devices 2 --variant slow --log-every-n-steps 1 --backend {backend}"
    with Job(*command("fault", flags)) as job:
        wait_until(lambda: "seed" in job.so_far().out and Path("run/logs/rank-1.log").exists())
        ranks = [psutil.Process(rank_pid("run", rank)) for rank in (0, 1)]
        addresses = {one.laddr.ip for rank in ranks for one in rank.net_connections()}
    assert addresses == {"127.0.0.1"}


def test_ranks_that_cannot_share_memory_use_gloo():
    require(os.geteuid() == 0, "root, for a namespace")
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": 2}
    results = run_all([env | {"RANK": 0}, env | {"RANK": 1}], "unshare", "--ipc", *TRAIN)
    assert "through Gloo" in results[0].expect(0).out
    assert "cannot share memory" in results[0].err


def test_a_master_port_that_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        result = run(*TRAIN, "--devices", 2, env={"MASTER_PORT": port}, timeout=30).expect(1)
    assert str(port) in result.last_lines


def test_a_rank_that_never_comes_is_named():
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": 3}
    for result in run_all([env | {"RANK": 0}, env | {"RANK": 2}], *TRAIN, "--timeout", 5):
        assert "rank 1" in result.expect(1).last_lines


def test_more_nodes_asked_for_than_the_ranks_are_on():
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": 4}
    for result in run_all([env | {"RANK": r} for r in range(4)], *TRAIN, "--num-nodes", 2):
        assert "--num-nodes" in result.expect(2).err


def test_an_interface_that_does_not_exist():
    result = run(*TRAIN, "--devices", 2, env={"GLOO_SOCKET_IFNAME": "nope0"}).expect(2)
    assert "nope0" in result.last_lines
    assert "lo" in result.last_lines


def azure_mpi(rank):
    names = ["RANK", "LOCAL_RANK", "NODE_RANK"]
    env = {f"OMPI_COMM_WORLD_{name}": rank for name in names}
    env |= {"OMPI_COMM_WORLD_SIZE": 2, "OMPI_COMM_WORLD_LOCAL_SIZE": 2}
    return env | {"AZ_BATCHAI_MPI_MASTER_NODE": "127.0.0.1"}


def azure_pytorch(rank):
    return {
        "RANK": rank,
        "LOCAL_RANK": rank,
        "NODE_RANK": 0,
        "WORLD_SIZE": 2,
        "MASTER_ADDR": "127.0.0.1",
    }


@pytest.mark.parametrize("variables", [azure_mpi, azure_pytorch])
def test_two_processes_on_one_azure_node_are_two_ranks(variables):
    port = {"MASTER_PORT": free_port()} if variables is azure_pytorch else {}
    for result in run_all(
        [variables(0) | port, variables(1) | port], *TRAIN, "--devices", 2, "--run-dir", "outputs"
    ):
        result.expect(0)
    assert summary("outputs")["world_size"] == 2


STAND_INS = {
    "horovod.sh": ("horovodrun", 5, "HOROVOD_RANK=$r HOROVOD_SIZE=2 "
                   "HOROVOD_LOCAL_RANK=$r HOROVOD_LOCAL_SIZE=2"),
    "lsf.sh": ("jsrun", 8, "JSM_NAMESPACE_RANK=$r JSM_NAMESPACE_SIZE=2 JSM_NAMESPACE_LOCAL_RANK=$r "
               "JSM_NAMESPACE_LOCAL_SIZE=2 LSB_JOBID=$$ LSB_MCPU_HOSTS='batch 1 localhost 2'"),
}  # fmt: skip


@pytest.mark.parametrize("script", STAND_INS)
def test_job_scripts_whose_launcher_is_simulated(script):
    launcher, own_arguments, variables = STAND_INS[script]
    Path(launcher).write_text(
        f'#!/bin/bash\nshift {own_arguments}\nfor r in 0 1; do env {variables} "$@" & done\n'
        "wait -n && wait -n\n"
    )
    Path(launcher).chmod(0o755)
    env = {"PATH": f"{Path.cwd()}:{os.environ['PATH']}", "HOSTS": "localhost"}
    run(ROOT / "examples" / "jobs" / script, *TRAIN, "--run-dir", "run", env=env).expect(0)
    assert summary("run")["world_size"] == 2


@pytest.mark.slow
def test_real_torchrun_with_a_restart():
    require_program("torchrun")
    play("fault", "--devices 2 --run-dir unbroken").expect(0)
    torchrun = "torchrun --master-addr 127.0.0.1 --nproc-per-node 2 --max-restarts 1 --no-python"
    fault = command("fault", "--variant throw-once --at-step 7 --checkpoint-every-n-steps 2")
    run(*torchrun.split(), *fault, env={"PET_MASTER_PORT": free_port()}).expect(0)
    assert summary("run")["resumed_from_step"] >= 2
    assert weight_distance("run", "unbroken") == 0


def test_ranks_started_under_open_mpis_default_binding_get_the_other_cores():
    require_program("mpirun")
    mpirun = [word for word in MPIRUN if word != "--oversubscribe"]
    with Job(*mpirun, "-n", 1, *command("fault", "--devices 2 --variant slow")) as job:
        wait_until(lambda: "seed" in job.so_far().out and Path("run/logs/rank-1.log").exists())
        # OpenMP visits each core in turn while it starts.
        wait_until(lambda: os.sched_getaffinity(rank_pid("run", 1)) >= os.sched_getaffinity(0))


def test_without_the_mpi_plug_in_the_message_says_how_to_build_it():
    require_program("mpirun")
    env = {"LOCKSTEP_MPI_PLUGIN": "/no/such.so"}
    result = run(*MPIRUN, "-n", 2, *TRAIN, "--backend", "mpi", env=env).expect(2)
    assert "mpicc -shared" in result.err


@pytest.mark.parametrize(
    ("flags", "env", "threads"),
    [
        ([], {}, "1 thread"),
        ([], {"OMP_NUM_THREADS": 3}, "3 threads"),
        (["--threads", 2], {}, "2 threads"),
    ],
)
def test_threads_follow_the_cpus_granted(flags, env, threads):
    two = sorted(os.sched_getaffinity(0))[:2]
    words = ["--dataset", "synthetic", "--max-steps", 1, "--devices", 2, "--limit-val-batches", 0]
    result = run(
        LOCKSTEP, "train", *words, *flags, env=env, preexec_fn=lambda: os.sched_setaffinity(0, two)
    )
    assert result.expect(0).out.count(f"{threads} a rank: ") == 1


def test_detection_can_be_turned_off():
    env = {"RANK": 1, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1"}
    assert train("run", *SGD_MLP, "--launcher", "none", env=env)["world_size"] == 1


def test_the_doctor_names_ranks_that_differ():
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": 2}
    ranks = [env | {"RANK": rank, "OMP_NUM_THREADS": rank + 1} for rank in (0, 1)]
    first = run_all(ranks, LOCKSTEP, "doctor")[0].expect(0)
    assert "threads (1 on rank 0; 2 on rank 1)" in first.err
    assert "All-reduce is correct" in first.out
    assert not list(Path().iterdir())
