"""An MLflow server on loopback that misbehaves on request, and can keep Azure ML's limits."""

import json
import re
import ssl
import threading
import time
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FAULTS = {
    "503": (503, "<html>busy</html>"),
    "429": (429, '{"error_code": "REQUEST_LIMIT_EXCEEDED"}'),
    "nonsense": (200, "[[[\xff nonsense"),
}
AZURE_PATH = "/mlflow/v1.0/subscriptions/s/resourceGroups/g/providers/p/workspaces/w"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        stub = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = stub.fault
        stub.requests.append((time.monotonic(), self.path, self.headers.get("Authorization")))
        if fault == "flaky" and len(stub.requests) % 2 == 1:
            fault = "503"
        if fault == "silence":
            self.rfile.read(1)  # Until the client leaves.
            return
        if fault == "echo":
            status, text = 401, json.dumps({"message": f"bad {self.headers['Authorization']}"})
        elif fault in FAULTS:
            status, text = FAULTS[fault]
        else:
            status, reply = stub.answer(
                self.path, json.loads(body) if self.command == "POST" else body
            )
            text = json.dumps(reply)
            if fault == "lose-creation" and self.path.endswith("runs/create"):
                stub.fault = None
                return
        self.send_response(status)
        if fault == "429":
            self.send_header("Retry-After", "2")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode("latin-1"))

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass


class Stub(ThreadingHTTPServer):
    """With a certificate it stands for Azure ML."""

    def __init__(self, fault=None, port=0, certificate=None):
        super().__init__(("127.0.0.1", port), Handler)
        self.fault, self.azure = fault, certificate is not None
        self.uri = f"http://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
            self.uri = f"azureml://127.0.0.1:{self.server_port}{AZURE_PATH}?"
        self.requests, self.created, self.statuses, self.batches, self.models = [], [], [], [], []
        self.params, self.tags, self.files = {}, {}, {}
        self.longest_param = 500 if self.azure else 6000
        self.metrics = defaultdict(list)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, path, body):
        info = {"run_id": "r1", "experiment_id": "7", "artifact_uri": "mlflow-artifacts:/7/r1"}
        call = path.split("?")[0].split("/api/2.0/")[-1].removeprefix("mlflow/")
        if call.startswith("mlflow-artifacts/artifacts/7/r1/"):
            self.files[call.rsplit("/", 1)[1]] = body
        elif call == AZURE_PATH.replace("mlflow", "history") + "/experimentids/7/runs/r1/token":
            return 200, {"token": "renewed-token"}
        elif call == "runs/search":
            ours = [run for run in self.created if run["tags"][0]["value"] in body["filter"]]
            return 200, {"runs": [{"info": info} for _ in ours]}
        elif call == "runs/create" and body["experiment_id"] == "404":
            return 404, {"error_code": "RESOURCE_DOES_NOT_EXIST", "message": "no such experiment"}
        elif call in ("runs/create", "runs/get"):
            self.created += [body] if call == "runs/create" else []
            return 200, {"run": {"info": info}}
        elif call == "runs/update":
            self.statuses.append(body["status"])
        elif call == "model-versions/create":
            self.models.append(body)
        elif call == "runs/log-batch":
            return self.log_batch(body)
        elif call != "registered-models/create":
            return 404, {"error_code": "ENDPOINT_NOT_FOUND"}
        return 200, {}

    def log_batch(self, body):
        self.batches.append(body)
        params = {param["key"]: param["value"] for param in body.get("params", [])}
        names = Counter(metric["key"] for metric in body.get("metrics", []))
        if any(self.params.get(key, value) != value for key, value in params.items()):
            return 400, {"error_code": "INVALID_PARAMETER_VALUE", "message": "it has changed"}
        if any(len(value) > self.longest_param for value in params.values()):
            return 400, {"error_code": "INVALID_PARAMETER_VALUE", "message": "it is too long"}
        if self.azure and (
            len(self.params | params) > 200
            or len({*self.metrics, *names}) > 50
            or any(count > 250 or not re.fullmatch(r"[\w./ -]+", k) for k, count in names.items())
        ):
            return 400, {"Error": {"Message": "over a limit"}}
        self.params |= params
        self.tags |= {tag["key"]: tag["value"] for tag in body.get("tags", [])}
        for metric in body.get("metrics", []):
            self.metrics[metric["key"]].append([metric["step"], metric["value"]])
        return 200, {}
