"""`lockstep env`, from recorded variables and under the real launchers."""

import json
import os
import pty
import subprocess

import pytest

from cluster import TESTCLUSTER, Cluster
from harness import LOCKSTEP, ROOT, require, require_program, run

CASES = json.loads((ROOT / "tests" / "launch-cases.json").read_text())
ENV = [LOCKSTEP, "env", "--json"]
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe"]
TORCHRUN = ["torchrun", "--standalone", "--no-python"]


def env_with(variables, *flags):
    """Runs `lockstep env` with these variables and no others."""
    return run("env", "-i", *(f"{k}={v}" for k, v in variables.items()), LOCKSTEP, "env", *flags)


def reports(result):
    lines = result.expect(0).out.splitlines()
    return sorted((json.loads(line) for line in lines if line[:1] == "{"), key=lambda r: r["rank"])


def places(result):
    keys = [
        "launcher",
        "rank",
        "world_size",
        "local_rank",
        "local_world_size",
        "node_rank",
        "main_address",
    ]
    return [tuple(report[key] for key in keys) for report in reports(result)]


def grid(launcher, nodes, per_node, address):
    size = nodes * per_node
    return [
        (launcher, r, size, r % per_node, per_node, r // per_node, address) for r in range(size)
    ]


ALONE = grid("none", 1, 1, "127.0.0.1")


@pytest.fixture(scope="module")
def three_nodes():
    with Cluster(nodes=3) as cluster:
        yield cluster


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_recorded_launch(case):
    result = env_with(case["env"], "--json")
    if "error" in case["expect"]:
        assert all(name in result.expect(2).err for name in case["expect"]["error"])
    else:
        [report] = reports(result)
        assert {key: report[key] for key in case["expect"]} == case["expect"]


def test_people_see_the_place_and_where_it_came_from():
    [case] = (case for case in CASES if case["name"] == "srun-job-array")
    lines = env_with(case["env"], "--devices", 2).expect(0).out.splitlines()
    lines = [" ".join(line.split()) for line in lines]
    for line in ["rank 2 of 4", "starts ranks 2-3", "job slurm 5_3, step 0", "SLURM_PROCID=1"]:
        assert line in lines


def test_what_only_the_rendezvous_can_tell_is_null():
    [report] = reports(env_with({"RANK": 1, "WORLD_SIZE": 4}, "--json"))
    for key in ["local_rank", "local_world_size", "node_rank", "main_address", "main_port"]:
        assert report[key] is None


def test_detection_can_be_turned_off():
    assert "WORLD_SIZE=two" in env_with({"WORLD_SIZE": "two"}).expect(2).err
    assert places(env_with({"WORLD_SIZE": "two"}, "--json", "--launcher", "none")) == ALONE


def test_threads_follow_the_affinity():
    one_cpu = min(os.sched_getaffinity(0))
    [report] = reports(run("taskset", "-c", one_cpu, "env", "-i", *ENV))
    assert (report["cpus"], report["threads"]) == (1, 1)


def test_ranks_do_not_inherit_mpiruns_default_core():
    require_program("mpirun")
    require(len(os.sched_getaffinity(0)) > 1, "a second CPU")
    command = ["-n", 1, *ENV, "--devices", 2]
    assert "its 2 ranks will use CPUs" in run(*MPIRUN, *command).expect(0).err
    asked = run(*MPIRUN, "--bind-to", "hwthread", *command).expect(0)
    assert "2 ranks will share 1 CPU" in asked.err


@pytest.mark.slow
def test_torchrun_and_mpirun_nest_either_way():
    require_program("mpirun")
    require_program("torchrun")
    inside = run(*MPIRUN, "-n", 1, *TORCHRUN, "--nproc-per-node=2", *ENV)
    assert [place[:3] for place in places(inside)] == [("torchrun", 0, 2), ("torchrun", 1, 2)]
    outside = run(*TORCHRUN, *MPIRUN, "-n", 2, *ENV)
    assert places(outside) == grid("openmpi", 1, 2, "127.0.0.1")


@pytest.mark.parametrize("flags", [[], ["--mpi=pmi2"], ["--job-name=bash"]])
def test_srun(three_nodes, flags):
    result = three_nodes.exec("srun", *flags, "-N2", "--ntasks-per-node=2", *ENV)
    assert places(result) == grid("slurm", 2, 2, "node1")


def test_uneven_tasks_need_devices_unset(three_nodes):
    srun = ["srun", "-N2", "-n3", *ENV]
    assert [place[4] for place in places(three_nodes.exec(*srun))] == [2, 2, 1]
    assert three_nodes.exec(*srun, "--devices", 2).expect(2).err.count("--devices 2 asks") == 3


def test_a_step_on_part_of_the_allocation(three_nodes):
    step = ["srun", "-N2", "-n2", "--nodelist=node[2-3]", *ENV, "--devices", 2]
    result = three_nodes.exec("salloc", "-N3", *step)
    assert places(result) == grid("slurm", 2, 2, "node2")[::2]


def test_tasks_placed_from_a_host_file(three_nodes, tmp_path):
    (tmp_path / "hosts").write_text("node3\nnode1\nnode3\n")
    srun = ["srun", "-n3", "--distribution=arbitrary", *ENV]
    found = reports(three_nodes.exec(*srun, env={"SLURM_HOSTFILE": tmp_path / "hosts"}))
    assert [(r["host"], r["local_world_size"]) for r in found] == [
        ("node3", 2),
        ("node1", 1),
        ("node3", 2),
    ]
    assert {report["main_address"] for report in found} <= {"node3", None}


def test_an_allocation_is_not_a_launch(three_nodes):
    batch = three_nodes.sbatch("-N2", "--wrap", f"{LOCKSTEP} env --json").wait()
    for result in [batch, three_nodes.exec("salloc", "-N2", *ENV)]:
        assert places(result) == ALONE
        assert result.err.count("put srun before the command") == 1


def test_a_job_submitted_from_a_step_inherits_no_rank(three_nodes, tmp_path):
    sbatch = ["sbatch", "--wait", "-n1", "-o", "inner.out", "--wrap", f"{LOCKSTEP} env --json"]
    only_first = ["bash", "-c", '[ "$SLURM_PROCID" != 0 ] || "$@"', "-"]
    three_nodes.exec("srun", "-N1", "-n2", *only_first, *sbatch).expect(0)
    assert json.loads((tmp_path / "inner.out").read_text())["launcher"] == "none"


def test_a_pty_shell_is_alone_but_its_steps_are_not(three_nodes, tmp_path):
    command = f"{LOCKSTEP} env --json"
    terminal, line = pty.openpty()
    os.write(terminal, f"{command} >typed; srun --overlap {command} >step; exit\n".encode())
    try:
        subprocess.run(
            [TESTCLUSTER, "exec", "srun", "-N2", "-n2", "--pty", "bash", "--norc"],
            env=os.environ | {"TESTCLUSTER_DIR": str(three_nodes.directory)},
            stdin=line,
            stdout=line,
            timeout=60,
            check=True,
        )
    finally:
        os.close(terminal)
        os.close(line)
    assert json.loads((tmp_path / "typed").read_text())["launcher"] == "none"
    step = [json.loads(line) for line in (tmp_path / "step").read_text().splitlines()]
    assert sorted((r["launcher"], r["rank"]) for r in step) == [("slurm", 0), ("slurm", 1)]


@pytest.mark.slow
def test_mpirun_in_a_job_and_srun_in_mpirun(three_nodes):
    job = ["-N2", "--ntasks-per-node=2"]
    mpirun = f"mpirun --oversubscribe --bind-to none {LOCKSTEP} env --json"
    assert places(three_nodes.sbatch(*job, "--wrap", mpirun).wait()) == grid(
        "openmpi", 2, 2, "node1"
    )
    result = three_nodes.exec(*MPIRUN, "-n", 1, "srun", *job, *ENV)
    assert places(result) == grid("slurm", 2, 2, "node1")


@pytest.mark.parametrize(
    "hosts", ["n1,m[01,03],k7", "n[08-10,12],gpu3", "r[0-1]b[1-2]", "n[098-101]", "a[1-2][3-4],b"]
)
@pytest.mark.slow
def test_host_lists_expand_as_scontrol_does(three_nodes, hosts):
    names = three_nodes.exec("scontrol", "show", "hostnames", hosts).expect(0).out.split()
    # Under mpirun, a node's rank is its host name's position in the job's list.
    variables = {"SLURM_JOB_NODELIST": hosts, "PMI_RANK": 1, "PMI_SIZE": 100}
    renamed = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"']
    for position, name in enumerate(names):
        [report] = reports(run(*renamed, name, *ENV, env=variables))
        assert (report["node_rank"], report["main_address"]) == (position, names[0])


@pytest.mark.parametrize(
    "example", sorted((ROOT / "examples" / "jobs").iterdir()), ids=lambda path: path.name
)
def test_the_manual_shows_each_job_script_as_it_is(example):
    pages = (ROOT / "docs" / "launchers").glob("*.md")
    assert any(example.read_text() in page.read_text() for page in pages)
