"""`lockstep run` on one node."""

import os
import re
import signal
import socket
import subprocess
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from cluster import Cluster
from harness import LOCKSTEP, SGD_MLP, Job, alive, free_port, require, run, summary, wait_until

SCRIPTS = Path(__file__).parents[1] / "support/scripts"
HOST = socket.gethostname()
AWAIT = 'await() { until [ -s "$1" ]; do sleep 0.02; done; }; '
IDLE = "echo $$ > pid$RANK; while :; do sleep 0.05 & wait; done"
# A child, one that has left the session and its parent, and one that has no variables.
FAMILY = (
    "sleep 600 & a=$!; b=$(setsid sleep 600 >/dev/null & echo $!); env -i sleep 600 & "
    "echo $$ $a $b $! > pid$RANK; "
)


def shell(script, *flags, ranks=2):
    return LOCKSTEP, "run", "--nproc-per-node", ranks, *flags, "bash", "-c", AWAIT + script


def pids(ranks=2):
    files = [Path(f"pid{rank}") for rank in range(ranks)]
    wait_until(lambda: all(file.exists() and file.read_text() for file in files))
    return [int(word) for file in files for word in file.read_text().split()]


def lines(text):
    return sorted(text.splitlines())


def test_sets_the_variables_that_torchrun_sets():
    require(find_spec("torch"), "torch")
    flags = ["--nproc_per_node=2", "--max-restarts=1", "--role=r", "--rdzv-id=j", "--no-python"]
    flags += ["--master-port", free_port(), "sh", "-c", "env > $0$RANK; echo $1 >> $0$RANK"]
    before = set(subprocess.check_output(["sh", "-c", "env"], text=True).splitlines())
    run(LOCKSTEP, "run", *flags, "ours", "arg=${local_rank}").expect(0)
    run("python", "-m", "torch.distributed.run", *flags, "theirs", "arg=${local_rank}").expect(0)
    ours, theirs = (set(Path(name).read_text().splitlines()) for name in ("ours1", "theirs1"))
    assert {"RANK=1", "arg=1", "TORCHELASTIC_USE_AGENT_STORE=False"} <= ours
    launcher = re.compile(r"RANK|WORLD|MASTER|ROLE|TORCHELASTIC|TORCH_NCCL|OMP_NUM")
    differing = {line.split("=")[0] for line in theirs - ours - before if launcher.search(line)}
    assert differing <= {"TORCHELASTIC_USE_AGENT_STORE", "TORCHELASTIC_ERROR_FILE"} | {
        "TORCHELASTIC_SIGNALS_TO_HANDLE"  # The same signals, in another order.
    }


def test_each_job_has_its_own_id_and_loopback():
    show = "echo $MASTER_ADDR $TORCHELASTIC_RUN_ID"
    first, second = (run(*shell(show, ranks=1)).expect(0).out.split() for _ in range(2))
    assert first[2] == "127.0.0.1"
    assert first[3] != second[3]


def test_lines_are_whole_and_tagged():
    result = run(*shell("seq 50000; printf 'no end'; echo oops >&2")).expect(0)
    for rank in range(2):
        tag = f"[rank {rank}] "
        own = [line[len(tag) :] for line in result.out.splitlines() if line.startswith(tag)]
        assert own == [*map(str, range(1, 50001)), "no end"]
    assert lines(result.err) == ["[rank 0] oops", "[rank 1] oops"]


def test_redirects_and_tee():
    flags = ["--log-dir", "logs", "--redirects", "0:1", "--tee", "1:3"]
    result = run(*shell("echo out; echo err >&2", *flags)).expect(0)
    assert result.out == "[rank 1] out\n"
    files = {"/".join(f.parts[-2:]): f.read_text() for f in Path("logs").glob("*/attempt_0/*/*")}
    assert files == {"0/stdout.log": "out\n", "1/stdout.log": "out\n", "1/stderr.log": "err\n"}


def test_a_template_for_the_prefix_and_a_time_for_the_exit_barrier():
    flags = ["--log-line-prefix-template", "${role_name}${local_rank}/${rank}@${hostname}| "]
    flags += ["--exit_barrier_timeout=300", "--role", "r"]
    result = run(*shell("echo hi", *flags)).expect(0)
    assert lines(result.out) == [f"r0/0@{HOST}| hi", f"r1/1@{HOST}| hi"]


def test_the_completion_script_completes_flags():
    script = run(LOCKSTEP, "run", "--print-completion", "bash").expect(0).out
    assert "--nproc-per-node" in run("bash", "-c", script + "complete -p lockstep").expect(0).out


def test_the_first_failure_is_reported_last():
    script = f"""if [ $RANK = 1 ]; then await pid0; echo disk on fire >&2; exit 3; fi
                 trap 'echo tidying up >&2; exit 9' TERM; {IDLE}"""
    result = run(*shell(script)).expect(3)
    assert "[rank 0] tidying up" in result.err
    assert result.err.endswith(f"| disk on fire\n  rank 1 on host {HOST} exited with status 3\n")


def test_a_lost_connection_is_not_the_cause_even_if_it_comes_first():
    script = """if [ $RANK = 0 ]; then echo 'gloo: Connection reset by peer' | tee pid0 >&2; exit 1
                fi; await pid0; sleep 0.3; echo the cause >&2; exit 1"""
    assert "| the cause\n  rank 1 on host" in run(*shell(script)).expect(1).err


def test_a_killed_rank_is_named_and_stubborn_ones_are_killed_with_their_children():
    with Job(*shell(f"trap '' TERM; {FAMILY} wait", "--shutdown-timeout", 0.3)) as job:
        family = pids()
        os.kill(family[4], signal.SIGKILL)
        result = job.wait().expect(1)
    assert re.search(f"rank 1 on host {HOST} .*SIGKILL.*out-of-memory", result.last_lines)
    assert not any(map(alive, family))


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_nothing_outlives_a_killed_launcher(kill):
    with Job(*shell(FAMILY + "wait")) as job:
        family = pids() + [child.pid for child in psutil.Process(job.pid).children()]
        assert all(map(alive, family))
        kill(job.pid, signal.SIGKILL)
        wait_until(lambda: not any(map(alive, family)), timeout=10)


def test_a_program_behind_a_wrapper_gets_time_to_save():
    Path("inner").write_text(f"trap 'sleep 2.5; echo saved; exit 143' TERM; {IDLE}")
    with Job(*shell("bash inner; true", "--max-restarts", 1)) as job:
        pids()
        job.process.terminate()
        assert lines(job.wait().expect(143).out) == ["[rank 0] saved", "[rank 1] saved"]


def test_a_second_ctrl_c_stops_at_once():
    script = f"trap 'sleep 0.3; echo asked' INT; {IDLE}"
    with Job(*shell(script, "--shutdown-timeout", 600)) as job:
        ranks = pids()
        job.process.send_signal(signal.SIGINT)
        wait_until(lambda: job.so_far().out.count("asked") == 2)
        job.process.send_signal(signal.SIGINT)
        assert job.wait().expect(130).err.count("second Ctrl-C") == 1
    assert not any(map(alive, ranks))


def test_usr1_is_forwarded_and_ends_nothing():
    script = f"trap 'sleep 0.3; echo saved; exit' USR1; {IDLE}"
    with Job(*shell(script, "--shutdown-timeout", 0)) as job:
        pids()
        job.process.send_signal(signal.SIGUSR1)
        assert job.wait().expect(0).out.count("saved") == 2


def test_ctrl_z_suspends_the_ranks_too():
    # Job control needs a shell: the system ignores Ctrl-Z in a group that has none.
    with Job("bash", "-c", 'set -m; "$@" & sleep 600', "bash", *shell(IDLE)):
        ranks = [psutil.Process(pid) for pid in pids()]
        launcher = ranks[0].parent()
        for sent, stopped in ((signal.SIGTSTP, 3), (signal.SIGCONT, 0)):
            launcher.send_signal(sent)
            everyone = [launcher, *ranks]
            wait_until(lambda n=stopped, e=everyone: [p.status() for p in e].count("stopped") == n)


def test_a_reader_that_stalls_does_not_stop_signals():
    command = [str(word) for word in shell("echo $$ > pid$RANK; exec yes")]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as launcher:
        try:
            pids()
            launcher.terminate()
            assert launcher.wait(60) == 143
        finally:
            launcher.kill()


def test_restarts_but_not_after_bad_usage():
    script = "echo try $TORCHELASTIC_RESTART_COUNT; exit $((TORCHELASTIC_RESTART_COUNT + 1))"
    result = run(*shell(script, "--max-restarts", 5, ranks=1)).expect(2)
    assert lines(result.out) == ["[rank 0] try 0", "[rank 0] try 1"]
    assert "exited with status 1\n  starting all ranks again (restart 1 of 5)" in result.err


def test_a_busy_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        assert f"port {port}" in run(*shell("true", "--master-port", port)).expect(1).err


def test_a_script_that_cannot_start_is_bad_usage():
    Path("dos.sh").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    Path("dos.sh").chmod(0o755)
    result = run(LOCKSTEP, "run", "--nproc-per-node", 2, "dos.sh").expect(2)
    assert result.err.count("line endings") == 1


def test_a_python_module():
    Path("hello.py").write_text("import os, sys; print(os.environ['RANK'], sys.argv[1:])")
    assert run(LOCKSTEP, "run", "-m", "hello", "-h").expect(0).out == "[rank 0] 0 ['-h']\n"


@pytest.mark.slow
def test_a_lightning_script():
    require(find_spec("lightning"), "lightning")
    result = run(LOCKSTEP, "run", "--nproc-per-node", 2, SCRIPTS / "lightning_regression.py")
    assert result.expect(0).out.count("weight -1.5 on 2 ranks") == 2


def test_an_exception_in_a_ddp_script():
    require(find_spec("torch"), "torch")
    result = run(LOCKSTEP, "run", "--nproc-per-node", 2, SCRIPTS / "ddp_regression.py", "--fail")
    assert result.expect(1).out.count("weight -1.5 on 2 ranks") == 2
    assert "ValueError: bad sample 17" in result.last_lines
    assert f"rank 1 on host {HOST}" in result.last_lines


def test_a_lockstep_program():
    launch = [LOCKSTEP, "run", "--nproc-per-node", 2, LOCKSTEP, "train", *SGD_MLP]
    run(*launch, "--run-dir", "run").expect(0)
    assert (summary("run")["world_size"], summary("run")["step"]) == (2, 20)
    refused = run(*launch, "--run-dir", "run", "--seed", 8).expect(2)
    assert refused.err.count("error:") == 1


class TestTwoNodes:
    @pytest.fixture(params=["static", "c10d"])
    def node(self, request):
        """The flags of node 0 or 1."""
        port = free_port()
        if request.param == "static":
            return lambda rank: ["--nnodes", 2, "--node-rank", rank, "--master-port", port]
        flags = ["--nnodes", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", f"localhost:{port}"]
        return lambda rank: [*flags, "--rdzv-conf", f"is_host={int(rank == 0)}"]

    @staticmethod
    def both(first, second):
        with Job(*second) as late, Job(*first) as early:
            return early.wait(), late.wait()

    def test_uneven_nodes_get_their_places(self, node):
        show = (
            "echo $LOCAL_RANK $GROUP_RANK $WORLD_SIZE; echo $MASTER_PORT $TORCHELASTIC_RUN_ID >&2"
        )
        a, b = self.both(shell(show, *node(0), ranks=1), shell(show, *node(1)))
        assert a.expect(0).out == "[rank 0] 0 0 3\n"
        assert lines(b.expect(0).out) == ["[rank 1] 0 1 3", "[rank 2] 1 1 3"]
        assert len({line.split("] ")[1] for line in lines(a.err + b.err)}) == 1

    @pytest.mark.slow
    def test_a_ddp_script(self, node):
        require(find_spec("torch"), "torch")
        commands = ([LOCKSTEP, "run", *node(n), SCRIPTS / "ddp_regression.py"] for n in range(2))
        for rank, result in enumerate(self.both(*commands)):
            assert f"[rank {rank}] weight -1.5 on 2 ranks" in result.expect(0).out

    @pytest.mark.parametrize("culprit", [0, 1])
    def test_a_failure_restarts_and_then_ends_both(self, node, culprit):
        script = f"""n=$TORCHELASTIC_RESTART_COUNT; echo up > up$RANK$n
                     [ $RANK = {culprit} ] || exec sleep 600
                     await up{1 - culprit}$n; echo broke $n >&2; exit 4"""
        commands = (shell(script, *node(n), "--max-restarts", 1, ranks=1) for n in range(2))
        for result in self.both(*commands):
            assert "restart 1 of 1" in result.expect(4).err
            assert f"| broke 1\n  rank {culprit} on host" in result.last_lines

    @pytest.mark.parametrize("victim", [0, 1])
    @pytest.mark.parametrize(
        ("sent", "status", "words"),
        [(signal.SIGKILL, 1, "ended"), (signal.SIGSTOP, 1, "silent"), (signal.SIGTERM, 143, "")],
    )
    def test_one_launcher_is_signalled(self, victim, sent, status, words):
        flags = ["--nnodes", 2, "--master-port", free_port(), "--rdzv-conf", "read_timeout=2"]
        commands = [shell(IDLE, *flags, "--node-rank", n, ranks=1) for n in range(2)]
        with Job(*commands[victim]) as signalled, Job(*commands[1 - victim]) as other:
            ranks = pids()
            signalled.process.send_signal(sent)
            result = other.wait().expect(status)
            assert not alive(ranks[1 - victim])
        if words:
            assert re.search(f"lost node {victim} .host {HOST}.*{words}", result.last_lines)

    def test_nodes_that_disagree(self, node):
        for result in self.both(shell("true", *node(0)), shell("true", *node(1), "--nnodes", 3)):
            assert re.search("--nnodes is 2 .* but 3", result.expect(2).err)

    def test_another_job_or_a_stray_connection_does_not_join(self):
        port = free_port()
        flags = ["--nnodes", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", f"127.0.0.1:{port}"]
        with Job(*shell("echo hi", *flags, "--rdzv-id", "a", ranks=1)) as first:
            wait_until(psutil.Process(first.pid).net_connections)
            with socket.create_connection(("127.0.0.1", port)) as stray:
                stray.sendall(b"GET / HTTP/1.1\r\n\r\n")
                other = run(*shell("true", *flags, "--rdzv-id=b", "--rdzv-conf=join_timeout=1"))
                assert "another job" in other.expect(1).err
                second = run(*shell("echo hi", *flags, "--rdzv-id", "a", ranks=1))
            assert first.wait().expect(0).out + second.expect(0).out == "[rank 0] hi\n[rank 1] hi\n"

    def test_absent_nodes_are_listed(self):
        flags = ["--nnodes", 3, "--master-port", free_port(), "--rdzv-conf", "join_timeout=0.2"]
        assert "waiting for nodes 1" in run(*shell("true", *flags)).expect(1).err

    def test_slurms_variables_stand_in_for_flags(self):
        step = {
            "SLURM_JOB_ID": os.getpid(),
            "SLURM_STEP_ID": 0,
            "SLURM_STEP_NUM_TASKS": 2,
            "SLURM_STEP_NODELIST": "localhost,n2",
            "SLURM_STEP_TASKS_PER_NODE": "1(x2)",
            "SLURM_LOCALID": 0,
        }
        command = shell("echo $WORLD_SIZE $MASTER_ADDR")
        with Job(*command, env=step | {"SLURM_PROCID": 0, "SLURM_NODEID": 0}) as first:
            second = run(*command, env=step | {"SLURM_PROCID": 1, "SLURM_NODEID": 1})
            first.wait().expect(0)
        assert lines(second.expect(0).out) == ["[rank 2] 4 localhost", "[rank 3] 4 localhost"]


@pytest.mark.slow
def test_separate_hosts_under_real_slurm():
    def places(result):
        return [line for line in lines(result.expect(0).out) if line.startswith("[rank")]

    show = "echo $(hostname) $GROUP_RANK $MASTER_ADDR"
    srun = ["srun", "--nodes", 2, "--ntasks-per-node", 1]
    with Cluster() as cluster:
        plain = cluster.exec(*srun, *shell(show, ranks=1))
        assert places(plain) == ["[rank 0] node1 0 node1", "[rank 1] node2 1 node1"]
        c10d = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "node2"]
        chosen = cluster.exec(*srun, *shell(show, *c10d, ranks=1))
        assert places(chosen) == ["[rank 0] node2 0 node2", "[rank 1] node1 1 node2"]

        failed = cluster.exec(*srun, *shell("[ $RANK = 3 ] && exit 5; sleep 600"))
        assert "rank 3 on host node2 exited with status 5" in failed.expect(5).err

        train = [LOCKSTEP, "train", *SGD_MLP, "--run-dir", "run"]
        cluster.exec(*srun, LOCKSTEP, "run", *train).expect(0)
        assert summary("run")["world_size"] == 2
