"""Unchanged scripts under every launcher, on real Slurm with separate hosts."""

import random
import re
import sys
import time
from pathlib import Path

import pytest

from cluster import Cluster
from harness import BUILD, LOCKSTEP, ROOT, Job, require_program, run, summary, wait_until
from submitting import stand_in_for_az, the_run

JOBS = ROOT / "examples" / "jobs"
CHECK = ROOT / "examples" / "python" / "cluster_check.py"
LAUNCH = [sys.executable, "-m", "lockstep"]
ON_AZURE = [LOCKSTEP, "submit", "--on", "azureml", "--job-dir", "job", "--compute", "cpus"]
STATEFUL = Path(__file__).with_name("scripts") / "stateful.py"
WITH_MODULES = {"PYTHONPATH": f"{BUILD / 'python'}:{ROOT / 'tests' / 'e2e' / 'support'}"}
SAVING = [*LAUNCH, "--seed", 1, "--checkpoint-every-n-steps", 5]


@pytest.fixture(scope="module")
def cluster():
    with Cluster(nodes=2) as up:
        yield up


def assert_ranks_ran(output, hosts):
    lines = sorted(re.findall(r"rank (\d) of (\d) .*? on (\w+), with valid_loss ([\d.]+)", output))
    expected = [(str(rank), str(len(hosts)), host) for rank, host in enumerate(hosts)]
    assert [line[:3] for line in lines] == expected, output
    assert len({line[3] for line in lines}) == 1


def test_srun(cluster):
    result = cluster.exec("srun", "-N2", "-n2", *LAUNCH, CHECK, "--num_nodes", 2)
    assert_ranks_ran(result.expect(0).out, ["node1", "node2"])


@pytest.mark.slow
@pytest.mark.parametrize("script", ["task-per-rank", "mpirun", "torchrun"])
def test_the_manuals_job_scripts(cluster, script):
    require_program("torchrun")
    job = cluster.sbatch(
        JOBS / f"slurm-{script}.sh", *LAUNCH, CHECK, "--num_nodes=2", "--devices=2"
    )
    assert_ranks_ran(job.wait().expect(0).out, ["node1", "node1", "node2", "node2"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "words", "hosts"),
    [
        ("--tasks-per-node 2", f"{CHECK} --devices 2", ["node1"] * 2),
        (
            "--num-nodes 2 --tasks-per-node 1",
            f"--max_epochs 50 --num_processes 2 --accelerator ddp --num_nodes 2 {CHECK}",
            ["node1", "node1", "node2", "node2"],
        ),
    ],
)
def test_azure_ml(cluster, tmp_path, job, words, hosts):
    def azure(*command):
        return cluster.on("node1", *command, env=env, timeout=300).expect(0)

    env = stand_in_for_az(tmp_path)
    azure(*ON_AZURE, *job.split(), "--", *LAUNCH, *words.split())
    azure(LOCKSTEP, "wait", "job")
    assert_ranks_ran(azure(LOCKSTEP, "logs", "job").out, hosts)
    assert summary(the_run("job"))["epoch"] == (50 if "50" in words.split() else 2)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    directory = tmp_path_factory.mktemp("unbroken")
    words = [*SAVING, "--devices", 2, "--run-dir", "run", STATEFUL]
    run(*words, env=WITH_MODULES, cwd=directory).expect(0)
    return directory / "run"


def assert_same_run(one, other):
    assert summary(one)["resumed_from_step"] > 0
    assert summary(one)["weights_sha256"] == summary(other)["weights_sha256"]
    assert Path(one, "metrics.csv").read_text() == Path(other, "metrics.csv").read_text()


@pytest.mark.slow
def test_a_job_meets_its_wall_time_and_requeues(cluster, unbroken):
    Path("job.sh").write_text(
        "#!/bin/bash\n[[ -n $SLURM_RESTART_COUNT ]] || pause=0.5\n"
        "[[ -n $pause ]] || scontrol update JobId=$SLURM_JOB_ID TimeLimit=60\n"
        'srun "$@" $pause\n'
    )
    flags = ["-N2", "-n2", "--requeue", "--time=60", "--signal=USR1@600"]
    job = cluster.sbatch(*flags, "job.sh", *SAVING, "--num-nodes=2", STATEFUL, env=WITH_MODULES)
    last = wait_until(lambda: next(Path().glob("runs/*/checkpoints/last"), None))
    cluster.exec("scontrol", "update", f"JobId={job.id}", "TimeLimit=10").expect(0)
    wait_until(lambda: job.field("Restarts") == "1", timeout=150)
    job.wait().expect(0)
    assert_same_run(last.parents[1], unbroken)


@pytest.mark.slow
def test_a_script_that_is_killed_with_its_ranks(unbroken):
    words = [*SAVING, "--devices", 2, "--run-dir", "run", STATEFUL]
    chance, last = random.Random(2), Path("run/checkpoints/last")
    for _ in range(3):
        before = last.exists() and last.readlink()
        with Job(*words, 0.02, env=WITH_MODULES):
            wait_until(lambda: last.exists() and last.readlink() != before)  # noqa: B023
            time.sleep(chance.uniform(0, 2))
    run(*words, env=WITH_MODULES).expect(0)
    assert_same_run("run", unbroken)
