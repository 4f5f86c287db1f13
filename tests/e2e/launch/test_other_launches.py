"""Launches whose variables say little: PALS, SageMaker, and Slurm with rank 0 on a later host."""

import contextlib
import json
import struct
from pathlib import Path

import pytest

from cluster import Cluster
from harness import LOCKSTEP, SGD_MLP, run, summary

TRAIN = [LOCKSTEP, "train", *SGD_MLP, "--timeout", 40]
PALS = {"PALS_RANKID": 3, "PMIX_RANK": 3}
ON_ITS_NODE = {"PALS_LOCAL_RANKID": 1, "PALS_LOCAL_SIZE": 2, "PALS_NODEID": 1}


def place(env, *flags):
    found = json.loads(run(LOCKSTEP, "env", "--json", *flags, env=env).expect(0).out)
    return [found[key] for key in ("launcher", "rank", "world_size", "node_rank", "main_address")]


def apinfo(ranks, hosts):
    """The header and the nodes of PALS's file, as Slurm's mpi/cray_shasta writes them."""
    header = struct.Struct("@iN" + "NNi" * 5 + "0N")
    nodes = [struct.pack("@i64s", index, host.encode()) for index, host in enumerate(hosts)]
    tables = [0, 0, 0, 0, 0, 0, 12, 0, ranks, 68, header.size, len(hosts), 0, 0, 0]
    return header.pack(1, header.size + 68 * len(hosts), *tables) + b"".join(nodes)


def test_pals():
    Path("nodes").write_text("x1\nx1\nx2\nx2\nx3\nx3\n")
    env = PALS | ON_ITS_NODE | {"PBS_NODEFILE": "nodes", "PALS_APINFO": "apinfo"}
    assert place(env) == ["pals", 3, 6, 1, "x1"]
    Path("apinfo").write_bytes(apinfo(4, ["x2", "x3"]))
    assert place(env) == ["pals", 3, 4, 1, "x2"]
    Path("apinfo").write_bytes(apinfo(4, ["x2", "x3"])[:-1])
    assert place(env) == ["pals", 3, 6, 1, "x1"]


def test_a_rank_whose_peers_are_unknown_does_not_train_alone():
    assert "PALS_RANKID=3" in run(*TRAIN, "--run-dir", "run", env=PALS).expect(2).err
    assert not Path("run").exists()


@pytest.fixture(scope="module")
def cluster():
    with Cluster(nodes=2) as up:
        yield up


def train_on(cluster, hosts):
    """Starts a process on each host, with its variables and a run directory of its own."""
    with contextlib.ExitStack() as stack:
        jobs = []
        for host, env in hosts.items():
            job = cluster.start(
                *TRAIN, "--run-dir", host, host=host, env=env | {"HOME": Path.cwd()}
            )
            jobs.append(stack.enter_context(job))
        for job in jobs:
            job.wait().expect(0)


def test_sagemaker(cluster):
    hosts = ["node1", "node2"]
    envs = {host: {"SM_HOSTS": json.dumps(hosts), "SM_CURRENT_HOST": host} for host in hosts}
    assert place(envs["node2"], "--devices", 4) == ["sagemaker", 4, 8, 1, "node1"]
    train_on(cluster, envs)
    assert summary("node1")["world_size"] == 2


def test_tasks_in_the_order_of_the_topology(cluster):
    step = {"SLURM_JOB_ID": 900, "SLURM_STEP_ID": 0, "SLURM_STEP_NODELIST": "head,node[1-2]"}
    step |= {"SLURM_STEP_NUM_TASKS": 3, "SLURM_STEP_TASKS_PER_NODE": "1(x3)", "SLURM_LOCALID": 0}
    step |= {"LOCKSTEP_JOB_TOKEN": "of this test"}
    hosts = {
        host: step | {"SLURMD_NODENAME": host, "SLURM_NODEID": node, "SLURM_PROCID": 2 - node}
        for node, host in enumerate(["head", "node1", "node2"])
    }
    train_on(cluster, hosts)
    assert summary("node2")["world_size"] == 3


def test_a_heterogeneous_step(cluster):
    def step(tasks_on_first_host, *program):
        first = ["-N1", "-n1", "-w", "node2", *program]
        second = ["-N1", f"-n{tasks_on_first_host}", "-w", "node1", *program]
        job = ["salloc", "-N2", "--ntasks-per-node=2"]
        return cluster.exec(*job, "srun", *first, ":", *second, timeout=60).expect(0)

    step(2, *TRAIN, "--run-dir", "run")
    assert summary("run")["world_size"] == 3
    ranks = step(1, LOCKSTEP, "run", "--no-python", "sh", "-c", "echo $RANK $SLURMD_NODENAME").out
    assert sorted(ranks.splitlines()) == ["[rank 0] 0 node1", "[rank 1] 1 node2"]
