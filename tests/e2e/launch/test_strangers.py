"""Alice's jobs need no set-up, and Bob, who knows all that is public about them, cannot join."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from cluster import Cluster
from harness import BUILD, LOCKSTEP, SGD_MLP, require_program, run, summary, wait_until

TRAIN = [LOCKSTEP, "train", *SGD_MLP, "--timeout", 90]
TWO_NODES = ["-N2", "--ntasks-per-node=1"]
SRUN = ["srun", *TWO_NODES]
MPIRUN = ["mpirun", "-n", 2, "--oversubscribe", "--bind-to", "none"]
TORCHRUN = ["torchrun", "--no-python"]
C10D = ["--nnodes", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", "node1:29400", "--rdzv-id", 1]
# Holds rank 1 back, so that Bob is the first to ask for its place, and notes how it was started.
HOLD = [
    "sh",
    "-c",
    """if [ "${RANK:-${OMPI_COMM_WORLD_RANK:-$SLURM_PROCID}}" = 1 ]; then
         env >variables; hostname >host; until [ -e go ]; do sleep 0.05; done
       fi; exec "$@" """,
    "hold",
]
PUBLIC = re.compile(
    r"SLURM|PMIX_NAMESPACE|OMPI_COMM|OMPI_MCA_(ess_base_jobid|orte_hnp_uri)|TORCHELASTIC|MASTER_"
    r"|(LOCAL_|GROUP_)?(RANK|WORLD_SIZE)="
)
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    libraries = re.findall(r"=> (/\S+)", run("ldd", LOCKSTEP).expect(0).out)
    share = {BUILD, sys.prefix, sys.base_prefix, *(Path(file).parent for file in libraries)}
    with Cluster(share=sorted(map(str, share))) as up:
        yield up


@pytest.fixture
def alices(cluster):
    """Her home, empty."""
    home = cluster.home("alice")
    for entry in home.iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    return home


@pytest.mark.parametrize(
    ("launcher", "program"),
    [
        pytest.param(SRUN, [], id="srun"),
        pytest.param(["salloc", *TWO_NODES, *MPIRUN], [], id="mpirun"),
        pytest.param([*SRUN, *TORCHRUN, *C10D], [], id="torchrun"),
        pytest.param(SRUN, [LOCKSTEP, "run"], id="the nodes of lockstep run"),
        pytest.param([*SRUN, LOCKSTEP, "run"], [], id="the ranks of lockstep run", marks=slow),
        pytest.param(MPIRUN, [], id="mpirun on one node", marks=slow),
        pytest.param([*TORCHRUN, "--nproc-per-node", 2], [], id="torchrun on one node", marks=slow),
        pytest.param([LOCKSTEP, "run", "--nproc", 2], [], id="run on one node", marks=slow),
    ],
)
def test_another_user_cannot_join(cluster, alices, launcher, program):
    if "torchrun" in launcher:
        require_program("torchrun")
    command = [*program, *TRAIN, "--run-dir", "/etc/slurm/home/alice/run"]
    with cluster.start_as("alice", *launcher, *HOLD, *command) as job:
        host = alices / "host"
        wait_until(lambda: (host.exists() and host.read_text()) or job.process.poll() is not None)
        assert host.exists(), job.so_far().err
        known = filter(PUBLIC.match, (alices / "variables").read_text().splitlines())
        try:
            with cluster.start_as(
                "bob", "env", *known, *command, host=host.read_text().strip()
            ) as stranger:
                refused = stranger.wait(40).expect(2)
        finally:
            (alices / "go").touch()
        result = job.wait().expect(0)
    assert "no secret in common" in refused.err
    assert "LOCKSTEP_JOB_TOKEN" in refused.err
    assert refused.out == ""
    assert "refused a process" in result.err
    assert summary(alices / "run")["world_size"] == 2
    assert not list(alices.rglob(".lockstep-secret-*"))


def apart(*assignments):
    """Gives each node a home and a working directory that no other sees."""
    return [*SRUN, "--chdir=/dev/shm", "env", "HOME=/dev/shm", *assignments]


@slow
def test_ranks_that_share_no_directory_need_the_token(cluster):
    with cluster.start_as("alice", *apart(), *TRAIN, "--timeout", 10) as job:
        assert "LOCKSTEP_JOB_TOKEN" in job.wait().expect(2).err
    with cluster.start_as("alice", *apart("LOCKSTEP_JOB_TOKEN=hers"), *TRAIN) as job:
        assert "2 ranks on 2 nodes" in job.wait().expect(0).out


def test_a_shared_run_directory_does_for_a_home(cluster, alices):
    run_dir = ["--run-dir", "/etc/slurm/home/alice/new/run"]
    with cluster.start_as("alice", *apart(), *TRAIN, *run_dir) as job:
        job.wait().expect(0)
    assert summary(alices / "new/run")["world_size"] == 2


def test_hosts_outside_a_scheduler_that_share_nothing_meet_with_a_warning(cluster):
    def node(user, rank):
        place = [f"RANK={rank}", "WORLD_SIZE=2", "MASTER_ADDR=node1", "MASTER_PORT=29500"]
        alone = ["env", "-C", "/dev/shm", "HOME=/dev/shm", *place]
        return cluster.start_as(user, *alone, *TRAIN, host=f"node{rank + 1}")

    with node("alice", 0) as first:
        with node("bob", 1) as stranger:
            assert "LOCKSTEP_JOB_TOKEN" in stranger.wait(40).expect(2).err
        with node("alice", 1) as second:
            second.wait().expect(0)
        assert "set LOCKSTEP_JOB_TOKEN" in first.wait().expect(0).err
