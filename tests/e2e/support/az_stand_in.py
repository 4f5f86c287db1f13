"""Stands in for `az ml job`, and runs a job's command under real mpirun with Azure ML's variables.

For a job with a distribution, it must be started on node1 of the test cluster. Its variables:

AZ_STAND_IN    its directory of jobs
AZ_PREEMPT     a job's first attempt is killed once it has a checkpoint, and loses its nodes' disks
AZ_STATUS      the status that it gives for any job
AZ_UNREPORTED  the service reports no outputs, so that they can be downloaded only by name
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil
import yaml

JOBS = Path(os.environ["AZ_STAND_IN"])
TESTCLUSTER = Path(__file__).resolve().parents[2] / "testcluster"
WORKSPACE = ("sub-1", "group 1", "space-1")


def job_command(job, spec):
    command = spec["command"]
    for name, entry in spec.get("inputs", {}).items():
        command = command.replace("${{inputs." + name + "}}", entry["path"])
    for name in spec["outputs"]:
        (job / "named-outputs" / name).mkdir(parents=True, exist_ok=True)
        command = command.replace("${{outputs." + name + "}}", str(job / "named-outputs" / name))
    nodes = spec["resources"]["instance_count"]
    addresses = [f"10.77.0.{node + 1}" for node in range(nodes)]
    env = {"AZUREML_RUN_ID": job.name, "AZ_BATCHAI_MPI_MASTER_NODE": addresses[0]}
    if nodes > 1:
        env["AZ_BATCH_MASTER_NODE"] = f"{addresses[0]}:6000"
        env["AZ_BATCH_HOST_LIST"] = ",".join(addresses)
    env |= spec.get("environment_variables", {})
    task = ["env", *(f"{name}={value}" for name, value in env.items()), "sh", "-c", command]
    if "distribution" not in spec:
        return task
    per_node = spec["distribution"]["process_count_per_instance"]
    (job / "agent").write_text(f'#!/bin/sh\nh=$1; shift; exec "{TESTCLUSTER}" on "$h" sh -c "$*"\n')
    (job / "agent").chmod(0o755)
    return [
        *["mpirun", "--bind-to", "none", "--mca", "plm_rsh_agent", job / "agent"],
        *["--host", ",".join(f"node{node + 1}:{per_node}" for node in range(nodes))],
        *task,
    ]


def attempt(job, spec, interrupted):
    """Returns the exit status, or None once `interrupted()` holds."""
    shutil.rmtree(job / "disk", ignore_errors=True)
    if "code" in spec:  # An upload keeps no file's mode.
        shutil.copytree(spec["code"], job / "disk", copy_function=shutil.copyfile)
    (job / "disk").mkdir(exist_ok=True)
    with open(job / "artifacts" / "user_logs" / "std_log_process_0.txt", "a") as log:
        process = psutil.Popen(job_command(job, spec), cwd=job / "disk", stdout=log, stderr=log)
    while process.poll() is None:
        if interrupted():
            for doomed in [process, *process.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    doomed.kill()
            process.wait()
            return None
        time.sleep(0.02)
    return process.returncode


def set_status(job, status):
    (job / "status.new").write_text(status)
    (job / "status.new").rename(job / "status")


def execute(job):
    spec = yaml.safe_load((job / "job.yml").read_text())
    set_status(job, "Running")
    if os.environ.get("AZ_PREEMPT"):
        attempt(job, spec, lambda: any(job.glob("named-outputs/runs/*/checkpoints/last")))
    status = attempt(job, spec, (job / "cancel").exists)
    set_status(job, {None: "Canceled", 0: "Completed"}.get(status, "Failed"))


def create(file):
    job = JOBS / f"job_{uuid.uuid4().hex[:8]}"
    (job / "artifacts" / "user_logs").mkdir(parents=True)
    shutil.copy(file, job / "job.yml")
    set_status(job, "Queued")
    with open(job / "stand-in.log", "w") as log:
        subprocess.Popen(
            [sys.executable, __file__, job], stdout=log, stderr=log, start_new_session=True
        )
    studio = {"endpoint": f"https://studio.example/runs/{job.name}"}
    print(json.dumps({"name": job.name, "services": {"Studio": studio}}, indent=2))


def stream(job):
    while (status := (job / "status").read_text()) in ("Queued", "Running"):
        time.sleep(0.1)
    print((job / "artifacts" / "user_logs" / "std_log_process_0.txt").read_text(), end="")
    if status == "Failed":
        sys.exit("ERROR: the job failed")


def download(job, given):
    """As JobOperations.download of azure-ai-ml, which passes over what it cannot find."""
    parts = ["artifacts"]
    if given.output_name:
        parts = [f"named-outputs/{given.output_name}"]
    elif given.all and not os.environ.get("AZ_UNREPORTED"):
        parts.append("named-outputs")
    for part in parts:
        if any(path.is_file() for path in (job / part).rglob("*")):
            shutil.copytree(job / part, Path(given.download_path, part))


def main():
    parser = argparse.ArgumentParser("az ml job", allow_abbrev=False)
    parser.add_argument("verb", choices=["create", "show", "stream", "cancel", "download"])
    for flag in "file name query output download-path subscription resource-group".split():
        parser.add_argument(f"--{flag}")
    parser.add_argument("--workspace-name")
    parser.add_argument("--output-name")
    parser.add_argument("--all", action="store_true")
    given = parser.parse_args(sys.argv[3:])
    if (given.subscription, given.resource_group, given.workspace_name) != WORKSPACE:
        sys.exit(f"ERROR: (ResourceNotFound) no {given.workspace_name}\nCode: ResourceNotFound")
    job = JOBS / (given.name or "")
    if given.verb == "create":
        create(given.file)
    elif given.verb == "show":
        assert (given.query, given.output) == ("status", "tsv")
        print(os.environ.get("AZ_STATUS") or (job / "status").read_text())
    elif given.verb == "stream":
        stream(job)
    elif given.verb == "cancel":
        (job / "cancel").touch()
    else:
        download(job, given)


if __name__ == "__main__":
    main() if sys.argv[1:3] == ["ml", "job"] else execute(Path(sys.argv[1]))
