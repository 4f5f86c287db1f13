"""A real `mlflow server` on loopback, and MLflow's and TensorBoard's own readers."""

import contextlib
import json
import os
import urllib.request
from pathlib import Path

from harness import Job, free_port, metric_rows, require, run, wait_until

QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "no_proxy": "*",
}


def tracking_python():
    python = os.environ.get("LOCKSTEP_TRACKING_PYTHON")
    require(python, "LOCKSTEP_TRACKING_PYTHON")
    return python


def read_with(reader, *arguments):
    script = Path(__file__).parent / "scripts" / "read_tracking.py"
    result = run(tracking_python(), script, reader, *arguments, env=QUIET, timeout=300).expect(0)
    return json.loads(result.out.splitlines()[-1])


def csv_curves(run_dir):
    """The [step, value] pairs of each metric in metrics.csv."""
    curves = {}
    for row in metric_rows(run_dir):
        for name, cell in row.items():
            if cell and name not in ("step", "epoch"):
                curves.setdefault(name.removeprefix("'"), []).append(
                    [int(row["step"]), float(cell)]
                )
    return curves


class MlflowServer(contextlib.ExitStack):
    def __init__(self, store):
        super().__init__()
        self.store = store
        self.port = free_port()
        self.uri = f"http://127.0.0.1:{self.port}"

    def start(self):
        flags = f"-m mlflow server --host 127.0.0.1 --port {self.port} --workers 1".split()
        flags += ["--backend-store-uri", f"sqlite:///{self.store}/mlflow.db"]
        job = self.enter_context(Job(tracking_python(), *flags, env=QUIET, cwd=self.store))
        wait_until(lambda: job.process.poll() is not None or self.ask("/health"), 300)
        assert job.process.poll() is None, job.so_far().err

    def stop(self):
        self.close()
        wait_until(lambda: not self.ask("/health"))

    def ask(self, path, post=None):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        body = post and json.dumps(post).encode()
        request = urllib.request.Request(
            self.uri + path, body, {"Content-Type": "application/json"}
        )
        with contextlib.suppress(OSError), opener.open(request, timeout=30) as reply:
            return reply.read().decode()
        return ""
