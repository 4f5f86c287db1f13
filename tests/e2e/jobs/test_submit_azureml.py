"""`lockstep submit --on azureml`: Microsoft's schema, and a stand-in for az. No real workspace."""

import json
import os
import shlex
from pathlib import Path

import pytest

from cluster import Cluster
from harness import LOCKSTEP, ROOT, SGD_MLP, require, run, summary
from submitting import (
    AWKWARD,
    VALUE,
    assert_unchanged,
    dry_run,
    lockstep,
    stand_in_for_az,
    telling,
    the_run,
    told,
)
from sweeping import SWEEP, TEXT_PARAM, TEXTS, TRIAL, column, texts_given

ON_AZURE = [LOCKSTEP, "submit", "--on", "azureml", "--distribution", "mpi"]

# Loads each file as `az ml job create` does, with any use of the network an error.
LOAD_JOBS = """
import json, sys
def no_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise RuntimeError(f"{event} {arguments}")
sys.addaudithook(no_network)
from azure.ai.ml import load_job
from marshmallow import ValidationError
def load(file):
    try:
        job = load_job(file)
        job._validate().try_raise()
        return job._to_job()._to_dict()
    except ValidationError as error:
        return {"refused": str(error)}
print(json.dumps([load(file) for file in sys.argv[1:]], default=str))
"""


def test_job_files_pass_microsofts_schema():
    python = os.environ.get("LOCKSTEP_AZURE_PYTHON")
    require(python, "LOCKSTEP_AZURE_PYTHON, a Python with azure-ai-ml,")
    Path("dist/lockstep-cuda-13.0/bin").mkdir(parents=True)
    Path("dist/lockstep-cuda-13.0/bin/lockstep").touch()
    Path("conda.yml").write_text("dependencies: [python=3.12]\n")
    texts = ["no", "010", "1e3", "2026-01-02", "null", "", " a ", "a #b", "é😀\u2028\x85", VALUE]
    variables = {f"V{index}": text for index, text in enumerate(texts)}
    everything = [
        *"--image debian:12 --conda-file conda.yml --num-nodes 3 --time 2h --job-name 007".split(),
        *"--input a=dist --input b=conda.yml --input c=azureml:pets:1".split(),
        *["--output", "kept=azureml://datastores/blobs/paths/kept"],
        *(f"--env={name}={text}" for name, text in variables.items()),
        *["--", "echo", *AWKWARD, "--data=${{inputs.a}}/x"],
    ]
    files = [
        dry_run("azureml", "--config", ROOT / "examples" / "azureml" / "job.yaml"),
        dry_run("azureml", *everything),
        dry_run("azureml", "--environment", "mine", "--instance-type", "Standard_D2", "--", "true"),
        dry_run("azureml", "--", "true"),
    ]
    files.append(files[0].replace("instance_count", "node_count"))
    for index, text in enumerate(files):
        Path(f"{index}.yml").write_text(text)
    names = [f"{index}.yml" for index in range(len(files))]
    quiet = {"AZURE_CORE_COLLECT_TELEMETRY": "no", "OTEL_SDK_DISABLED": "true"}
    loaded = run(python, "-c", LOAD_JOBS, *names, env=quiet, timeout=300).expect(0).out
    example, full, named, least, misspelt = json.loads(loaded)

    assert example["resources"]["instance_count"] == 2
    assert example["distribution"] == {"type": "mpi", "process_count_per_instance": 2}
    assert example["outputs"]["runs"]["mode"] == "rw_mount"
    manual = (ROOT / "docs" / "azureml.md").read_text()
    assert files[0].split("\n", 1)[1].replace(os.getcwd(), "/home/me/lockstep") in manual
    assert full["environment_variables"] == variables
    assert shlex.split(full["command"].split("exec echo ")[1])[:-1] == AWKWARD
    assert (full["display_name"], full["limits"]["timeout"]) == ("007", 7200)
    assert [full["inputs"][name]["type"] for name in "ab"] == ["uri_folder", "uri_file"]
    assert full["distribution"]["type"] == "pytorch"
    assert full["environment"]["conda_file"] == {"dependencies": ["python=3.12"]}
    assert named["environment"] == "azureml:mine@latest"
    assert named["resources"]["instance_type"] == "Standard_D2"
    assert "openmpi" in least["environment"]["image"]
    assert "node_count" in misspelt["refused"]


@pytest.fixture(scope="module")
def cluster():
    with Cluster(nodes=2) as up:
        yield up


@pytest.fixture
def azure(cluster, tmp_path):
    """Runs a command on a node where `az` is the stand-in."""
    env = stand_in_for_az(tmp_path)
    return lambda *words, **more: cluster.on("node1", *words, env=env | more)


@pytest.fixture
def here(tmp_path):
    """Runs `lockstep` on this host, which is enough for jobs of one task."""
    env = stand_in_for_az(tmp_path)
    return lambda *words, **more: lockstep(*words, env=env | more)


def test_arguments_and_variables_arrive_unchanged(azure):
    submitted = azure(*ON_AZURE, "--job-dir", "job", "--num-nodes", 2, *telling(*AWKWARD)).expect(0)
    assert "https://studio.example/runs/job_" in submitted.err
    azure(LOCKSTEP, "wait", "job").expect(0)
    assert_unchanged("job", 2)
    assert [task["host"] for task in told("job")] == ["node1", "node2"]


@pytest.mark.slow
def test_an_uploaded_program_on_two_nodes(azure):
    Path("package/bin").mkdir(parents=True)
    Path("package/bin/train").write_text(f'#!/bin/sh\nexec "{LOCKSTEP}" train "$@"\n')
    flags = "--job-dir job --compute gpus --num-nodes 2 --gpus-per-node 2 --code package"
    azure(*ON_AZURE, *flags.split(), "--", "package/bin/train", *SGD_MLP).expect(0)
    assert "4 ranks on 2 nodes under openmpi" in azure(LOCKSTEP, "logs", "-f", "job").expect(0).out
    azure(LOCKSTEP, "wait", "job").expect(0)
    assert summary(the_run("job"))["world_size"] == 4
    assert "4 ranks on 2 nodes" in azure(LOCKSTEP, "logs", "job").expect(0).out


@pytest.mark.slow
def test_a_run_on_one_node_survives_a_preemption(azure):
    train = [LOCKSTEP, "train", *SGD_MLP, "--max-steps", 600, "--checkpoint-every-n-steps", 20]
    azure(*ON_AZURE, "--job-dir", "job", "--tasks-per-node", 2, "--", *train, AZ_PREEMPT=1).expect(
        0
    )
    azure(LOCKSTEP, "wait", "job").expect(0)
    result = summary(the_run("job"))
    assert result["resumed_from_step"] > 0
    assert (result["step"], result["world_size"]) == (600, 2)


def test_failing_and_cancelling(azure):
    azure(*ON_AZURE, "--job-dir", "bad", "--", "sh", "-c", "echo broken; exit 3").expect(0)
    azure(*ON_AZURE, "--job-dir", "long", "--", "sleep", 600).expect(0)
    azure(LOCKSTEP, "cancel", "long").expect(0)
    assert "cancelled" in azure(LOCKSTEP, "wait", "long", "bad").expect(143).err
    assert "failed" in azure(LOCKSTEP, "status", "bad").expect(0).out
    assert "broken" in Path("bad/job.log").read_text()


def test_a_refusal_is_shown_in_full(azure):
    refusal = azure(*ON_AZURE, "--workspace", "other", "--", "true").expect(1).err
    assert "ERROR: (ResourceNotFound) no other\nCode: ResourceNotFound" in refusal


def test_a_sweep(azure):
    flags = [*SWEEP, "--on", "azureml", "--distribution", "mpi", "--param", TEXT_PARAM]
    assert "(ResourceNotFound) no b\n" in azure(*flags, "--workspace", "b", *TRIAL).expect(1).err
    azure(*flags, *TRIAL).expect(0)
    assert texts_given() == TEXTS
    assert column("loss") == ["1", "1"]


def test_a_trial_that_starts_again_keeps_what_the_first_start_wrote(here):
    script = 'echo "$MARK" >"$4/model"; exit 1'
    for mark in "first", "second":
        flags = ["--on", "azureml", "--env", f"MARK={mark}", "--param", "x=1"]
        here(*SWEEP[1:], *flags, "--", "sh", "-c", script, "trial").expect(1)
    assert Path("s/trial-0000/model").read_text() == "second\n"
    assert Path("s/trial-0000/job-2/replaced/model").read_text() == "first\n"


def test_gpus_need_nodes_that_have_them(here):
    flags = ["submit", "--on", "azureml", "--gpus-per-node", 1]
    assert "--instance-type" in here(*flags, "--", "true").expect(2).err
    here(*flags, "--instance-type", "Standard_D2", "--", "true").expect(2)
    assert not Path("workspace").exists()
    size = "Standard_NC24ads_A100_v4"
    shown = here(*flags, "--dry-run", "--instance-type", size, "--", "true").expect(0).out
    assert f"instance_type: {size}" in shown


@pytest.mark.parametrize("command", ["build/train", "python3 -u build/train"])
def test_a_program_that_the_upload_would_leave_out(here, command):
    Path("build").mkdir()
    Path("build/train").touch()
    Path(".gitignore").write_text("/build*/\n")
    words = ["submit", "--on", "azureml", "--code", ".", "--", *command.split()]
    refusal = here(*words).expect(2).err
    assert "'/build*/'" in refusal and "'!/build/train'" in refusal
    assert not Path("workspace").exists()
    Path(".amlignore").write_text("/build*/\n!/build/train\n")
    dry_run("azureml", *words[3:])


def test_outputs_that_the_service_does_not_report_are_fetched_by_name(here):
    write = ["sh", "-c", 'mkdir "$2"; echo a >"$2/a"; echo b >"$0/b"', "${{outputs.more}}"]
    flags = ["--on", "azureml", "--job-dir", "job", "--output", "more"]
    here("submit", *flags, "--", *write, "--run-dir", "first").expect(0)
    here("wait", "job", AZ_UNREPORTED=1).expect(0)
    assert Path("job/outputs/more/b").read_text() == "b\n"
    assert Path("job/outputs/runs/first/a").read_text() == "a\n"


@pytest.mark.parametrize("status", ["Paused", "NotResponding"])
def test_a_job_that_azure_has_lost_sight_of(here, status):
    here("submit", "--on", "azureml", "--job-dir", "job", "--", "true").expect(0)
    assert "failed" in here("status", "job", AZ_STATUS=status).expect(0).out
    assert status in here("wait", "job", AZ_STATUS=status).expect(1).err
    here("wait", "job").expect(0)
