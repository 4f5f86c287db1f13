"""A real `mlflow server` on loopback, and MLflow's and TensorBoard's own readers."""

import contextlib
import json
import os
import select
import socket
import socketserver
import threading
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


def assert_nowhere(secret, *results):
    assert not any(secret in result.out + result.err for result in results)
    for file in Path().rglob("*"):
        assert not file.is_file() or secret.encode() not in file.read_bytes(), file


class Relay(socketserver.ThreadingTCPServer):
    """A way to a port on loopback that can be cut, which is far quicker than a server's restart."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.target, self.is_cut = ("127.0.0.1", port), False
        self.uri = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, near, _address):
        with contextlib.suppress(OSError), socket.create_connection(self.target) as far:
            other = {near: far, far: near}
            while True:
                source = select.select(list(other), [], [])[0][0]
                data = source.recv(1 << 16)
                if self.is_cut or not data:
                    return
                other[source].sendall(data)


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

    def ask(self, path, post=None):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        body = post and json.dumps(post).encode()
        request = urllib.request.Request(
            self.uri + path, body, {"Content-Type": "application/json"}
        )
        with contextlib.suppress(OSError), opener.open(request, timeout=30) as reply:
            return reply.read().decode()
        return ""
