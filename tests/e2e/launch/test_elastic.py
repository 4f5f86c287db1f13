"""Jobs that go on without lost nodes, on real Slurm with separate hosts."""

import json
import os
import random
import re
import signal
import sys
import time
from pathlib import Path

import pytest

from cluster import Cluster
from elastic import (
    Launchers,
    assert_same_run,
    await_training,
    failures,
    saved_step,
    starts,
)
from harness import BUILD, LOCKSTEP, ROOT, Job, metric_rows, rank_pid, run, summary, wait_until
from scenarios import command, play

THREE = ["node1", "node2", "node3"]
PACE = 0.02
FLAGS = (
    "--variant slow --samples 1200 --deterministic --global-batch-size 12 --max-epochs -1 "
    "--log-every-n-steps 5 --checkpoint-every-n-steps 20 --timeout 3"
)


@pytest.fixture(scope="module")
def cluster():
    with Cluster(nodes=4, conf="SlurmdTimeout=10") as up:
        yield up


def paced(steps):
    """A program that takes so many slow steps. `whole` gets their result on one rank."""
    play("fault", f"{FLAGS} --max-steps {steps} --seconds 0 --run-dir whole", timeout=600).expect(0)
    return command("fault", f"{FLAGS} --max-steps {steps} --seconds {PACE} --run-dir run")


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["node3", "node1"])
def test_a_killed_node_is_left_behind(cluster, victim):
    with Launchers(cluster, 2, 3, paced(300)) as nodes:
        await_training("run", THREE)
        nodes.kill(victim)
        output = nodes.wait()
    assert_same_run("run", "whole")
    assert summary("run")["world_size"] == 2
    (failure,) = failures("run")
    assert victim in failure["cause"]
    assert 3 <= failure["seconds_lost"] < 15
    status = run(LOCKSTEP, "status", "run").expect(0).out
    for text in (output, status, Path("run/report.html").read_text()):
        assert re.search(rf"came through 1 failure, losing \d+ step.*useful(?s:.*){victim}", text)


def finish_without(cluster, victim):
    try:
        cluster.kill_node(victim)
        cluster.exec(LOCKSTEP, "wait", "job").expect(0)
    finally:
        print(cluster.exec(LOCKSTEP, "logs", "job").out)
        cluster.heal(victim)
    assert_same_run("run", "whole")


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["node3", "node1"])
def test_a_submitted_job_keeps_its_allocation(cluster, victim):
    flags = "submit --on slurm --job-dir job --num-nodes 3 --min-nodes 2 --sbatch=--exclude=node4"
    cluster.exec(LOCKSTEP, *flags.split(), "--", *paced(300)).expect(0)
    await_training("run", THREE)
    finish_without(cluster, victim)
    assert starts("run")[1]["hosts"] == [host for host in THREE if host != victim]


@pytest.mark.slow
def test_a_submitted_job_with_too_few_nodes_left_requeues_itself(cluster):
    flags = "submit --on slurm --job-dir job --num-nodes 2 --min-nodes 2"
    cluster.exec(LOCKSTEP, *flags.split(), "--", *paced(300)).expect(0)
    finish_without(cluster, wait_until(lambda: saved_step("run") and starts("run")[0]["hosts"][1]))
    assert summary("run")["world_size"] == 2


def test_five_faults(cluster):
    with Launchers(cluster, 2, 3, paced(900)) as nodes:
        for hurt, host in [
            (nodes.kill, "node1"),
            (nodes.bring_back, "node1"),
            (nodes.freeze_rank, "node2"),
            (nodes.cut, "node3"),
            (nodes.bring_back, "node3"),
        ]:
            await_training("run", nodes.present)
            before = len(starts("run"))
            hurt(host)
            wait_until(lambda before=before: len(starts("run")) > before)
        output = nodes.wait()
    assert_same_run("run", "whole")
    assert [start["world_size"] for start in starts("run")] == [3, 2, 3, 3, 2, 3]
    causes = [failure["cause"] for failure in failures("run")]
    assert len(causes) == 3  # A node that joins costs no step.
    assert all(host in cause for host, cause in zip(THREE, causes, strict=True))
    assert "came through 3 failures" in output


@pytest.mark.slow
def test_a_soak_of_seeded_faults(cluster):
    count, gap = int(os.environ.get("LOCKSTEP_SOAK_FAULTS", 6)), 20
    chance = random.Random(17)
    with Launchers(cluster, 2, 4, paced(int((count + 1) * gap / PACE * 0.9))) as nodes:
        await_training("run", nodes.hosts)
        began = time.monotonic()
        for number in range(count):
            time.sleep(max(0, began + (number + chance.random()) * gap - time.monotonic()))
            if chance.random() < len(nodes.out) / 2:
                nodes.bring_back(chance.choice(sorted(nodes.out)))
            else:
                hurt = chance.choice([nodes.kill, nodes.freeze, nodes.freeze_rank, nodes.cut])
                hurt(chance.choice(nodes.present))
        time.sleep(gap / 2)  # The rest has no faults, and would flatter the share.
        status = json.loads(run(LOCKSTEP, "status", "--json", "run").out)
        print(status)
        nodes.wait(count * gap)
    assert status["step"] < summary("run")["step"]
    assert status["useful_share"] >= 0.75
    assert_same_run("run", "whole")


@pytest.mark.slow
def test_of_two_halves_one_goes_on(cluster):
    with Launchers(cluster, 2, 4, paced(700)) as nodes:
        await_training("run", nodes.hosts)
        cluster.split("node3", "node4")
        nodes.out |= dict.fromkeys(["node3", "node4"], lambda: None)
        await_training("run", ["node1", "node2"])
        reached = saved_step("run")
        wait_until(lambda: saved_step("run") > reached + 100)
        assert len(starts("run")) == 2
        for host in ("node3", "node4"):
            assert [one.name() for one in nodes.processes(host)].count("scenario") == 0
            nodes.bring_back(host)
        nodes.wait()
    assert_same_run("run", "whole")
    run(LOCKSTEP, "inspect", "run").expect(0)


@pytest.mark.slow
def test_a_rank_0_that_thaws_writes_nothing(cluster):
    with Launchers(cluster, 2, 3, paced(400)) as nodes:
        await_training("run", THREE)
        nodes.freeze("node1")
        nodes.wait()
        before = {path: path.stat().st_mtime_ns for path in Path("run").glob("[!.l]*")}
        nodes.bring_back("node1")
        nodes.jobs["node1"].wait()
    assert before == {path: path.stat().st_mtime_ns for path in Path("run").glob("[!.l]*")}
    assert_same_run("run", "whole")


@pytest.mark.slow
def test_a_lightning_script_loses_node_0_and_gets_it_back(cluster):
    env = {"PYTHONPATH": f"{BUILD / 'python'}:{ROOT / 'tests' / 'e2e' / 'support'}"}
    flags = "-m lockstep --seed 1 --deterministic --global-batch-size 12 --timeout 20"
    launch = [sys.executable, *flags.split(), "--checkpoint-every-n-steps", 5, "--run-dir"]
    script = ROOT / "tests/e2e/python/scripts/stateful.py"
    run(*launch, "whole", script, env=env).expect(0)
    with Launchers(cluster, 2, 3, [*launch, "run", script, 0.1], env) as nodes:
        await_training("run", THREE)
        nodes.kill("node1")
        await_training("run", nodes.present)
        nodes.bring_back("node1")
        nodes.wait(300)
    assert [start["world_size"] for start in starts("run")] == [3, 2, 3]
    assert summary("run")["weights_sha256"] == summary("whole")["weights_sha256"]
    for ours, theirs in zip(metric_rows("run"), metric_rows("whole"), strict=True):
        numbers = [
            {name: float(cell) for name, cell in row.items() if cell} for row in (ours, theirs)
        ]
        assert numbers[0] == pytest.approx(numbers[1], rel=1e-5)


@pytest.mark.parametrize(
    ("variant", "cause"), [("throw", "out of cheese"), ("signal-9", "SIGKILL")]
)
def test_a_failure_at_one_step_is_not_retried_for_ever(variant, cause):
    flags = f"--min-nodes 1 --devices 2 --variant {variant} --checkpoint-every-n-steps 1"
    result = play("fault", flags).expect(1)
    assert cause in result.last_lines
    assert "3 times in a row with no node lost" in result.last_lines


ON_LOOPBACK = [
    LOCKSTEP,
    *"run --nnodes 1:2 --rdzv-backend c10d --rdzv-endpoint localhost".split(),
    *"--rdzv-conf last_call_timeout=0".split(),
]
ENDLESS = f"{FLAGS} --seconds {PACE} --checkpoint-every-n-steps 5"


def await_start(number):
    wait_until(
        lambda: len(starts("run")) == number and saved_step("run") > starts("run")[-1]["step"]
    )


def test_failures_between_which_it_advances_never_end_a_job_nor_does_a_bad_newcomer():
    with Job(*ON_LOOPBACK, "--rdzv-id", "one", *command("fault", ENDLESS)) as job:
        for number in range(1, 4):
            await_start(number)
            os.kill(rank_pid("run", 0), signal.SIGKILL)
        await_start(4)
        run(*ON_LOOPBACK, "--rdzv-id", "one", *command("fault", "--config absent")).expect(2)
        await_start(5)
        with Job(*ON_LOOPBACK, "--rdzv-id", "one", *command("fault", ENDLESS)) as other:
            await_start(6)
            job.process.send_signal(signal.SIGINT)
            job.wait().expect(130)
            await_start(7)
            assert other.process.poll() is None
    assert [start["world_size"] for start in starts("run")] == [1] * 5 + [2, 1]


def test_another_elastic_job_cannot_take_the_run_directory():
    with Job(*ON_LOOPBACK, *command("fault", ENDLESS)):
        await_start(1)
        other = run(*ON_LOOPBACK, *command("fault", f"{ENDLESS} --max-steps 9999"))
        assert "in use" in other.expect(2).err
        reached = saved_step("run")
        wait_until(lambda: saved_step("run") > reached)
    assert len(starts("run")) == 1


def test_without_a_run_directory_the_same_command_resumes():
    words = [*ON_LOOPBACK, LOCKSTEP, "train", "--dataset", "synthetic", "--max-epochs", -1]
    for count in (1, 2):
        with Job(*words) as job:
            wait_until(lambda: "val_loss" in job.so_far().out)
            job.process.terminate()
            job.wait().expect(143)
        (run_dir,) = Path("runs").glob("[!.]*")
        assert len(starts(run_dir)) == count


@pytest.mark.parametrize(
    ("scenario", "flags", "cause"),
    [
        ("streams", "--min-nodes 1 --devices 2", "each rank reads a stream of its own"),
        ("fault", "--min-nodes 1 --enable-checkpointing false", "it saves no checkpoints"),
        ("fault", "--min-nodes 2", "the launch has 1 node"),
    ],
)
def test_a_job_that_could_not_shrink_is_refused(scenario, flags, cause):
    assert cause in play(scenario, flags).expect(2).err


def test_nodes_that_share_no_run_directory_never_start():
    flags = "run --nnodes 1:2 --rdzv-backend c10d --rdzv-endpoint localhost --rdzv-id one"
    words = [LOCKSTEP, *flags.split(), "--rdzv-conf", "join_timeout=1,is_host=0"]
    refusal = run(*words, *command("fault", "--run-dir own")).expect(1).err
    assert "with a run directory that all of them see" in refusal
    assert not Path("own/run.json").exists()


@pytest.mark.slow
def test_a_slow_rank_is_named_while_the_job_runs():
    flags = "--devices 3 --variant slow-rank --seconds 0.02 --max-epochs -1 --samples 4000"
    with Job(*command("fault", flags)) as job:
        wait_until(lambda: re.search("rank 1 on host .* steadily slower", job.so_far().err))


@pytest.mark.slow
def test_by_default_a_minute_is_saved_and_then_pruned():
    with Job(*command("fault", "--variant slow --seconds 0.1 --samples 2600")) as job:
        assert 300 < wait_until(lambda: saved_step("run"), 100) < 620
        job.wait().expect(0)
    assert [path.name for path in Path("run/checkpoints").glob("step-*")] == ["step-000000650"]
