"""`lockstep submit --on slurm`, on real Slurm with no accounting database."""

import json
import shutil
from pathlib import Path

import pytest

from cluster import Cluster
from harness import LOCKSTEP, ROOT, SGD_MLP, run, summary, wait_until
from scenarios import command
from submitting import (
    AWKWARD,
    assert_unchanged,
    dry_run,
    lockstep,
    stand_in,
    telling,
    the_run,
    told,
)

ON_SLURM = [LOCKSTEP, "submit", "--on", "slurm"]
TWO_BY_TWO = ["--num-nodes", 2, "--tasks-per-node", 2]
ENDLESS = [*SGD_MLP, "--max-steps", 10**7, "--checkpoint-every-n-steps", 50]


@pytest.fixture(scope="module")
def cluster():
    with Cluster(nodes=2) as up:
        yield up


def submit(cluster, *words, **options):
    return cluster.exec(*ON_SLURM, *words, **options).expect(0).out.removesuffix("\n")


def job_id(job):
    return json.loads(Path(job, "job-record.json").read_text())["id"]


def test_the_manuals_dry_run():
    manual = (ROOT / "docs" / "jobs.md").read_text()
    Path("job.yaml").write_text(manual.split("```yaml\n")[1].split("```")[0])
    script = dry_run("slurm", "--config", "job.yaml", "--job-dir", "/scratch/first")
    assert f"```bash\n{script}```" in manual
    run("bash", "-n", "-c", script).expect(0)


def test_arguments_and_variables_arrive_unchanged(cluster):
    flags = ["--job-dir", 'a "b\'s" #%j $c', "--job-name", 'a "b" #c', "--sbatch", "export=NONE"]
    job = submit(cluster, *TWO_BY_TWO, *flags, *telling(*AWKWARD))
    cluster.exec(LOCKSTEP, "wait", job).expect(0)
    assert_unchanged(job, 4)
    assert [task["host"] for task in told(job)] == ["node1", "node1", "node2", "node2"]
    assert told(job)[0]["env"]["SLURM_JOB_NAME"] == 'a "b" #c'
    assert Path(job, "job.log").exists()


def test_a_job_submitted_from_inside_another(cluster):
    outer = ["srun", "--cpus-per-task=2", "env", "SLURM_CONF=/etc/slurm/slurm.conf", "RANK=3"]
    outer += ["SLURM_ARRAY_TASK_ID=7", "SLURM_CPU_BIND=mask_cpu:0x8000", "SBATCH_PARTITION=none"]
    flags = ["--job-dir", "job", "--partition", "main", *TWO_BY_TWO]
    cluster.exec(*outer, *ON_SLURM, *flags, *telling()).expect(0)
    cluster.exec(LOCKSTEP, "wait", "job").expect(0)
    assert len(told("job")) == 4
    env = told("job")[0]["env"]
    assert not {"RANK", "SLURM_ARRAY_TASK_ID", "SLURM_CPU_BIND", "SLURM_CPUS_PER_TASK"} & env.keys()
    assert env["SLURM_CONF"] == "/etc/slurm/slurm.conf"


def test_a_job_is_followed_through_a_requeue_and_cancelled(cluster):
    job = submit(cluster, "--num-nodes", 2, "--", LOCKSTEP, "train", *ENDLESS, "--run-dir", "run")
    log = Path(job, "job.log")
    with cluster.start(LOCKSTEP, "wait", job) as waiter:
        wait_until(Path("run/checkpoints/last").exists, timeout=120)
        assert "running" in cluster.exec(LOCKSTEP, "status", job).expect(0).out
        cluster.exec("scancel", "--signal=USR1", job_id(job)).expect(0)
        wait_until(lambda: log.read_text().count("2 ranks on 2 nodes") == 2, timeout=120)
        cluster.exec(LOCKSTEP, "cancel", job).expect(0)
        assert "cancelled" in waiter.wait().expect(143).err
    assert summary("run")["status"] == "stopped"
    assert summary("run")["resumed_from_step"] > 0


def test_one_failed_task_ends_the_job_with_its_status(cluster):
    # srun drops the output that is still on its way when it ends a task by a signal.
    script = """
        [ $SLURM_PROCID = 0 ] && exec sleep 600
        echo broken
        until grep -q broken "${LOCKSTEP_RUN_ROOT%/outputs/runs}/job.log"; do sleep 0.02; done
        exit 3
    """
    job = submit(cluster, "--num-nodes", 2, "--", "sh", "-c", script)
    assert "broken" in cluster.exec(LOCKSTEP, "logs", "-f", job).expect(0).out
    assert "node2: task 1" in cluster.exec(LOCKSTEP, "wait", job).expect(3).err


@pytest.mark.slow
def test_a_failed_rank_still_gives_its_cause(cluster):
    job = submit(cluster, "--num-nodes", 2, "--", *command("fault", "--variant throw"))
    cluster.exec(LOCKSTEP, "wait", job).expect(1)
    assert "out of cheese" in Path(job, "job.log").read_text()
    assert summary("run")["status"] == "failed"


def test_the_result_outlives_slurms_memory(cluster):
    job = submit(cluster, "--", "sh", "-c", "exit 4")
    wait_until(lambda: not cluster.exec("squeue", "--noheader", "--jobs", job_id(job)).out)
    # To squeue, an id that was never given out is as one that has been purged.
    record = Path(job, "job-record.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"id": "999999"}))
    cluster.exec(LOCKSTEP, "wait", job).expect(4)


def test_a_template(cluster):
    shutil.copy(ROOT / "examples" / "jobs" / "slurm-task-per-rank.sh", "own.sh")
    Path("own.sh").write_bytes(
        b"\xef\xbb\xbf" + Path("own.sh").read_bytes().replace(b"\n", b"\r\n")
    )
    flags = ["--template", "own.sh", "--tasks-per-node", 1]
    job = submit(cluster, *flags, "--", LOCKSTEP, "train", *SGD_MLP)
    cluster.exec(LOCKSTEP, "wait", job).expect(0)
    assert summary(the_run(job))["world_size"] == 2


def test_a_refusal_is_shown_in_full(cluster):
    words = ["--job-dir", "job", "--", "true", "--num_nodes=2"]
    refusal = cluster.exec(*ON_SLURM, "--partition", "nowhere", *words).expect(1).err
    assert "invalid partition specified: nowhere" in refusal
    assert "Batch job submission failed" in refusal
    assert "given --num-nodes 2, but the job asks for 1 node;" in refusal
    assert "not submitted" in cluster.exec(LOCKSTEP, "wait", "job").expect(1).err
    cluster.exec(LOCKSTEP, "wait", submit(cluster, *words)).expect(0)


def test_a_template_that_disagrees_with_the_flags(cluster):
    Path("own.sh").write_text(
        "#!/bin/bash -x\n#SBATCH -e own.err --mem-per-cpu=1 --export=NONE\n"
        'trap "echo bye" EXIT\nexec srun "$@"\n'
    )
    flags = ["--template", "own.sh", "--memory", "1M", "--sbatch", "comment=it's mine"]
    task = 'echo "token of ${#LOCKSTEP_JOB_TOKEN} letters" >&2'
    job = submit(cluster, *flags, "--", "/bin/sh", "-c", task)
    cluster.exec(LOCKSTEP, "wait", job).expect(0)
    log = Path(job, "job.log").read_text()
    assert "token of 64 letters" in log and "LOCKSTEP_JOB_TOKEN=" not in log
    assert Path(job, ".job-state", "exit-status").read_text() == "0\n"
    assert "Comment=it's mine" in cluster.exec("scontrol", "show", "job", job_id(job)).out


def test_flags_that_exclude_each_other():
    flags = ["--on", "slurm", "--dry-run", "--memory", "8G", "--sbatch", "mem-per-cpu=2G"]
    assert "--mem=8G and --mem-per-cpu=2G" in lockstep("submit", *flags, "true").expect(2).err


def test_flags_beat_sbatchs_variables_and_a_sites_settings_stay(cluster):
    site = {"SLURM_MPI_TYPE": "none", "SLURM_HINT": "nomultithread"}
    env = site | {"SBATCH_PARTITION": "nowhere", "SBATCH_QOS": "low"}
    # What srun is given. It takes SLURM_HINT out of its tasks' variables.
    note = 'echo "$SLURM_MPI_TYPE $SLURM_HINT ${SBATCH_QOS-unset}" >given'
    flags = ["--sbatch", "-p main", "--sbatch", "qos=high", "--setup", note]
    job = submit(cluster, *flags, "true", env=env)
    cluster.exec(LOCKSTEP, "wait", job).expect(0)
    assert Path("given").read_text() == "none nomultithread unset\n"


@pytest.mark.slow
def test_the_token_is_private_and_outlasts_a_requeue(cluster):
    task = """
        echo "$LOCKSTEP_JOB_TOKEN" >>tokens
        [ -n "$SLURM_RESTART_COUNT" ] || exec sleep 600
    """
    job = submit(cluster, "--num-nodes", 2, "--sbatch", "export=NONE", "--", "/bin/sh", "-c", task)
    tokens = Path("tokens")
    wait_until(lambda: tokens.exists() and tokens.read_text().count("\n") == 2)
    token = tokens.read_text().split("\n")[0]
    public = cluster.exec(
        "sh", "-c", f"scontrol -d show job {job_id(job)}; cat /proc/*/cmdline"
    ).out
    cluster.exec("scontrol", "requeue", job_id(job)).expect(0)
    cluster.exec(LOCKSTEP, "wait", job).expect(0)
    assert len(token) == 64 and token not in public
    assert tokens.read_text().split() == [token] * 4


def test_a_job_for_several_clusters_can_requeue_itself():
    # As scontrol refuses a list of clusters, whatever it is asked.
    stand_in("scontrol", 'case $SLURM_CLUSTERS in *,*) exit 1;; esac; echo "$@" >requeued')
    stand_in("srun", 'while [ "${1#--}" != "$1" ]; do shift; done; exec "$@"')
    env = stand_in("sbatch", 'echo "$SLURM_CLUSTERS" >offered; bash "$2"; echo "7;west"')
    words = ["submit", "--on", "slurm", "--", "scontrol", "requeue", 7]
    lockstep(*words, env=env | {"SLURM_CLUSTERS": "east,west"}).expect(0)
    assert Path("offered").read_text() == "east,west\n"
    assert Path("requeued").read_text() == "requeue 7\n"


def test_a_job_that_its_cluster_has_given_up():
    stand_in("sbatch", "echo '7;east'")
    env = stand_in("squeue", 'printf "$ROWS"')
    lockstep("submit", "--on", "slurm", "--job-dir", "job", "true", env=env).expect(0)
    revoked = "N/A|REVOKED|None\n"

    def status(rows):
        shown = lockstep("status", "--json", "job", env=env | {"ROWS": rows}).expect(0).out
        return json.loads(shown)["status"]

    assert status(revoked) == "failed"
    assert status("N/A|RUNNING|None\n" + revoked) == "running"
    Path("job/.job-state/exit-status").write_text("0\n")
    assert status(revoked) == "finished"
