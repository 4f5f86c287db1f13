"""One program under every launcher, on real Slurm with separate hosts."""

import os
import signal
from pathlib import Path

import pytest

from cluster import Cluster
from harness import (
    LOCKSTEP,
    ROOT,
    SGD_MLP,
    alive,
    rank_pid,
    require_program,
    summary,
    train,
    wait_until,
    weight_distance,
)  # fmt: skip
from scenarios import command, play

JOBS = ROOT / "examples" / "jobs"
TRAIN = [LOCKSTEP, "train", *SGD_MLP, "--timeout", 60]
# Spinning MPI ranks would starve each other on few cores.
QUIET_MPI = {"OMPI_MCA_mpi_yield_when_idle": 1}


@pytest.fixture(scope="module")
def cluster():
    with Cluster(nodes=2) as up:
        yield up


@pytest.fixture(scope="module")
def one_process(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("one")
    train(run_dir, *SGD_MLP)
    return run_dir


def assert_as_one_process(run_dir, one_process, ranks):
    assert summary(run_dir)["world_size"] == ranks
    assert weight_distance(run_dir, one_process) < 1e-5


@pytest.mark.parametrize(
    ("script", "flags", "engine"),
    [
        ("slurm-task-per-rank.sh", "", "shared memory and Gloo"),
        ("slurm-task-per-rank.sh", "--backend gloo", "Gloo"),
        ("slurm-task-per-node.sh", "", "shared memory and Gloo"),
        ("slurm-mpirun.sh", "", "shared memory and Gloo"),
        ("slurm-mpirun.sh", "--backend mpi", "MPI"),
        pytest.param("slurm-torchrun.sh", "", "shared memory and Gloo", marks=pytest.mark.slow),
    ],
)
def test_the_manuals_job_scripts(cluster, one_process, script, flags, engine):
    if "torchrun" in script:
        require_program("torchrun")
    job = cluster.sbatch(JOBS / script, *TRAIN, *flags.split(), "--run-dir", "run", env=QUIET_MPI)
    output = job.wait().expect(0).out
    assert "4 ranks on 2 nodes" in output
    assert f"through {engine} on eth0" in output
    assert_as_one_process("run", one_process, 4)


@pytest.mark.parametrize("layout", ["-n3", "-n4 --ntasks-per-node=2 -m cyclic"])
def test_uneven_and_cyclic_tasks(cluster, one_process, layout):
    cluster.exec("srun", "-N2", *layout.split(), *TRAIN, "--run-dir", "run").expect(0)
    assert_as_one_process("run", one_process, int(layout[2]))


@pytest.mark.slow
def test_two_jobs_at_once_on_the_same_nodes(cluster, one_process):
    flags = ["--cpus-per-task=1", JOBS / "slurm-task-per-rank.sh", *TRAIN]
    jobs = [cluster.sbatch(*flags), cluster.sbatch(*flags)]
    for job in jobs:
        job.wait().expect(0)
        assert_as_one_process(next(Path("runs").glob(f"slurm-{job.id}.0-*")), one_process, 4)


def test_two_steps_of_one_job_at_once(cluster, one_process):
    Path("job.sh").write_text(
        '#!/bin/bash\nsrun -N2 -n2 --overlap "$@" &\nsrun -N2 -n2 --overlap "$@" && wait $!\n'
    )
    job = cluster.sbatch("-N2", "-n4", "job.sh", *TRAIN)
    job.wait().expect(0)
    for step in (0, 1):
        assert_as_one_process(next(Path("runs").glob(f"slurm-{job.id}.{step}-*")), one_process, 2)


def test_a_batch_script_without_srun_waits_for_nobody(cluster, one_process):
    Path("job.sh").write_text('#!/bin/bash\n"$@"\n')
    job = cluster.sbatch("-N2", "-n4", "job.sh", *TRAIN, "--devices", 2, "--run-dir", "run")
    assert job.wait().expect(0).out.count("warning:") == 1
    assert_as_one_process("run", one_process, 2)


@pytest.mark.parametrize(
    ("flags", "words"),
    [("--devices 4", ["--devices", "4", "2"]), ("--num-nodes 3", ["--num-nodes", "3", "2"]),
     ("--seed many", ["--seed"]), ("--dataset mnist --data-dir none", ["none"])],
)  # fmt: skip
def test_bad_input_is_reported_once(cluster, flags, words):
    result = cluster.exec("srun", "-N2", "--ntasks-per-node=2", *TRAIN, *flags.split()).expect(2)
    once_a_node = flags.startswith(("--devices", "--num-nodes"))
    assert result.err.count("fix:") == 1 + once_a_node, result.err
    assert all(word in result.err for word in words)


@pytest.mark.slow
def test_mpirun_outside_a_job_finds_rank_0_by_itself(cluster, one_process):
    agent = Path("agent").resolve()  # Stands in for ssh.
    agent.write_text(f'#!/bin/bash\nexec {ROOT}/tests/testcluster on "$1" sh -c "${{*:2}}"\n')
    agent.chmod(0o755)
    mpirun = f"mpirun -H node1,node2 --bind-to none --mca plm_rsh_agent {agent}".split()
    cluster.exec(*mpirun, *TRAIN, "--devices", 2, "--run-dir", "run").expect(0)
    assert_as_one_process("run", one_process, 4)


def test_one_hash_on_two_nodes(cluster):
    flags = "--dataset synthetic --model-arch cnn --drop-prob 0.2 --deterministic --seed 3"
    flags = [*flags.split(), "--max-steps", 4, "--limit-val-batches", 1]
    cluster.exec("srun", "-N2", "-n3", LOCKSTEP, "train", *flags, "--run-dir", "run").expect(0)
    assert summary("run")["weights_sha256"] == train("one", *flags)["weights_sha256"]


@pytest.mark.parametrize("address", ["10.77.0.1", "fd00::1"])
def test_by_hand_where_names_resolve_to_loopback_and_bridges_share_an_address(
    cluster, one_process, address
):
    prepare = """
        ip link add docker0 type bridge; ip addr add 172.17.0.1/16 dev docker0
        ip link set docker0 up; ip addr add fd00::$((NODE_RANK + 1))/64 dev eth0 nodad
        printf '127.0.0.1 localhost\\n127.0.1.1 %s\\n' "$(hostname)" >"hosts$NODE_RANK"
        mount --bind "hosts$NODE_RANK" /etc/hosts; exec "$@"
    """
    start = ["sh", "-c", prepare, "sh", JOBS / "manual.sh", *TRAIN, "--run-dir", "run"]
    try:
        with cluster.start(
            *start, host="node2", env={"MASTER_ADDR": address, "NODE_RANK": 1}
        ) as second:
            cluster.on("node1", *start, env={"MASTER_ADDR": address, "NODE_RANK": 0}).expect(0)
            second.wait().expect(0)
    finally:
        for node in ("node1", "node2"):
            cluster.on(node, "sh", "-c", "ip link del docker0; ip -6 addr flush dev eth0")
    assert_as_one_process("run", one_process, 4)
    for rank in range(4):
        assert "interface eth0" in Path(f"run/logs/rank-{rank}.log").read_text()


@pytest.mark.slow
def test_the_doctor(cluster):
    srun = ["srun", "-N2", "--ntasks-per-node=2", LOCKSTEP, "doctor"]
    report = cluster.exec(*srun).expect(0).out
    assert report.count("eth0") == 5
    assert all(words in report for words in ("node2", "is shared by all", "All-reduce is correct"))
    assert "ranks 2-3 cannot see it" in cluster.exec(*srun, "--run-dir", "/dev/shm/x").expect(0).out


LONG = "--max-steps 300 --log-every-n-steps 1 --checkpoint-every-n-steps 5 --max-epochs -1"


@pytest.fixture(scope="module")
def unbroken_hash(tmp_path_factory):
    directory = tmp_path_factory.mktemp("unbroken")
    play("fault", f"{LONG} --devices 2", cwd=directory).expect(0)
    return summary(directory / "run")["weights_sha256"]


def submit_long_job(cluster, *sbatch_flags, flags=""):
    """Only the job's first start is slow, and any later one has an hour."""
    Path("job.sh").write_text(
        '#!/bin/bash\n[[ -n $SLURM_RESTART_COUNT ]] || slow="--variant slow --seconds 0.5"\n'
        "[[ -n $slow ]] || scontrol update JobId=$SLURM_JOB_ID TimeLimit=60\n"
        'srun "$@" $slow\n'
    )
    job = cluster.sbatch(
        "-N2", "-n2", "--requeue", *sbatch_flags, "job.sh", *command("fault", f"{LONG} {flags}")
    )
    wait_until(Path("run/checkpoints/last").exists)
    return job


def assert_finishes_after_one_requeue(job, unbroken_hash):
    wait_until(lambda: job.field("Restarts") == "1", timeout=150)
    job.wait().expect(0)
    assert job.field("Restarts") == "1"
    assert summary("run")["resumed_from_step"] > 0
    assert summary("run")["weights_sha256"] == unbroken_hash


@pytest.mark.slow
def test_a_job_meets_its_wall_time_and_requeues(cluster, unbroken_hash):
    # Slurm looks at time limits every 30 s, so a signal that is due from the start could reach a
    # program that is still loading. This one falls due only once the job is training.
    job = submit_long_job(cluster, "--time=60", "--signal=USR1@600")
    cluster.exec("scontrol", "update", f"JobId={job.id}", "TimeLimit=10").expect(0)
    assert_finishes_after_one_requeue(job, unbroken_hash)
    assert "hpc_ckpt" in job.output()


def test_a_killed_nodes_job_finishes_when_requeued(cluster, unbroken_hash):
    job = submit_long_job(cluster)
    cluster.kill_node("node2")
    cluster.heal("node2")
    assert_finishes_after_one_requeue(job, unbroken_hash)


@pytest.mark.slow
def test_a_job_is_requeued_though_the_ranks_miss_a_node_long_before_slurm_does(cluster):
    job = submit_long_job(cluster, flags="--timeout 4")
    cluster.kill_node("node2")
    try:
        wait_until(lambda: job.field("JobState") != "RUNNING", timeout=120)
        assert job.field("Restarts") == "1", job.output()
        assert "rank 1 on host node2 has not answered" in job.output()
    finally:
        cluster.exec("scancel", job.id)
        cluster.heal("node2")


@pytest.mark.slow
def test_a_frozen_rank_on_another_node_does_not_hold_the_job(cluster):
    job = submit_long_job(cluster, flags="--timeout 4")
    # scancel dies with rank 0's node, so nothing may depend on its reaching node2's slurmd itself.
    rule = "to 10.77.0.2 ipproto tcp dport 6818 prohibit".split()
    cluster.on("node1", "ip", "rule", "add", *rule).expect(0)
    try:
        os.kill(rank_pid("run", 1), signal.SIGSTOP)
        result = job.wait(40)
    finally:
        cluster.on("node1", "ip", "rule", "del", *rule).expect(0)
    assert result.status != 0
    assert "rank 1 on host node2" in result.out
    wait_until(lambda: not alive(rank_pid("run", 1)))


@pytest.mark.slow
def test_a_supervisor_gives_the_cause_before_it_ends_a_frozen_ranks_step(cluster):
    job = submit_long_job(cluster, flags="--timeout 8 --max-restarts 1")
    frozen = rank_pid("run", 1)
    os.kill(frozen, signal.SIGSTOP)
    result = job.wait(60)
    assert result.status != 0
    assert "that restart followed: rank 1 on host node2 has not answered" in result.out
    wait_until(lambda: not alive(frozen))


@pytest.mark.parametrize(("tasks_per_node", "rank", "host"), [(1, 0, "node1"), (2, 3, "node2")])
@pytest.mark.slow
def test_a_frozen_rank_with_a_neighbour_is_restarted(cluster, tasks_per_node, rank, host):
    layout = [f"-n{2 * tasks_per_node}", f"--ntasks-per-node={tasks_per_node}"]
    job = submit_long_job(cluster, *layout, flags="--devices 2 --timeout 12 --max-restarts 1")
    try:
        os.kill(rank_pid("run", rank), signal.SIGSTOP)
        wait_until(lambda: job.output().count("4 ranks on") == 2 or "srun: " in job.output())
        assert job.output().count("4 ranks on") == 2, job.output()
        assert f"rank {rank} on host {host} has not answered" in job.output()
        assert "out-of-memory" not in job.output()
    finally:
        cluster.exec("scancel", job.id)
        job.wait()


@pytest.mark.slow
def test_a_node_that_is_cut_off_is_named(cluster):
    job = submit_long_job(cluster, flags="--timeout 4")
    ranks = [rank_pid("run", rank) for rank in (0, 1)]
    cluster.cut("node2")
    try:
        wait_until(lambda: not any(map(alive, ranks)), timeout=30)
        wait_until(lambda: "rank 1 on host node2" in job.output(), timeout=10)
    finally:
        cluster.exec("scancel", job.id)
        cluster.heal("node2")
