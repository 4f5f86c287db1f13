"""An MLflow server on loopback that misbehaves on request, and can keep Azure ML's limits."""

import json
import re
import ssl
import threading
import time
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from operator import itemgetter
from pathlib import Path

FAULTS = {
    "503": (503, "<html>busy</html>"),
    "500": (500, '{"error_code": "INTERNAL_ERROR"}'),
    "429": (429, '{"error_code": "REQUEST_LIMIT_EXCEEDED"}'),
    "nonsense": (200, "[[[\xff nonsense"),
}
AZURE_SCOPE = "/subscriptions/s/resourceGroups/g/providers/p/workspaces/w"
AZURE_HISTORY = f"/history/v1.0{AZURE_SCOPE}"
AZURE_ARTIFACTS = "/experiments/7/runs/r1/artifacts"
ARTIFACTS = "mlflow-artifacts/artifacts/7/r1/"
SIGNATURE = "?sig=made-up-signature"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        stub = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = stub.fault
        stub.requests.append((time.monotonic(), self.path, self.headers.get("Authorization")))
        stub.workspaces.add(self.headers.get("X-MLFLOW-WORKSPACE"))
        if stub.redirect and not self.path.startswith("/moved"):
            status, base = stub.redirect
            return self.reply(status, "", {"Location": f"{base}/moved{self.path}"})
        if stub.authorization not in (None, self.headers["Authorization"]):
            return self.reply(401, "You are not authenticated")
        if self.path.startswith("/blobs/") and (
            self.headers["Authorization"] or self.headers["x-ms-blob-type"] != "BlockBlob"
        ):
            return self.reply(400, "<Error/>")
        if stub.poison and stub.poison(self.path, body):
            fault = "500"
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
            if stub.lose_answer and stub.lose_answer(self.path, body):
                stub.lose_answer = None
                return
        self.reply(status, text, {"Retry-After": "2"} if fault == "429" else {})

    def reply(self, status, text, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(text), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode("latin-1"))

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass


class Stub(ThreadingHTTPServer):
    """With a certificate it stands for Azure ML, as its plug-in azureml-mlflow uses it.

    Like MLflow's file store, and unlike its SQL stores, it keeps a value twice if it gets it twice.
    """

    def __init__(self, fault=None, port=0, certificate=None):
        super().__init__(("127.0.0.1", port), Handler)
        self.fault, self.azure = fault, certificate is not None
        self.uri = f"http://127.0.0.1:{self.server_port}"
        self.artifact_uri = "mlflow-artifacts:/7/r1"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
            self.uri = f"azureml://127.0.0.1:{self.server_port}/mlflow/v1.0{AZURE_SCOPE}?"
            self.artifact_uri = self.uri.replace("v1.0", "v2.0")[:-1] + AZURE_ARTIFACTS
        self.redirect = None  # A status, and the server that it leads to.
        self.authorization = None  # The header without which it answers 401.
        self.poison = None  # Picks, by path and body, the requests that get a 500.
        self.lose_answer = None  # Picks one request that is carried out and not answered.
        self.has_workspaces, self.workspaces = False, set()
        self.reserved, self.latest = set(), {}
        self.requests, self.created, self.statuses, self.batches, self.models = [], [], [], [], []
        self.params, self.tags, self.files = {}, {}, {}
        self.longest_param = 500 if self.azure else 6000
        self.metrics = defaultdict(list)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, path, body):
        info = {"run_id": "r1", "experiment_id": "7", "artifact_uri": self.artifact_uri}
        call = path.split("?")[0].split("/api/2.0/")[-1].removeprefix("mlflow/")
        if call.startswith(ARTIFACTS):
            self.files[call.removeprefix(ARTIFACTS)] = body
        elif path.startswith("/blobs/") and path.endswith(SIGNATURE):
            self.files[call.removeprefix("/blobs/")] = body
        elif call == f"{AZURE_HISTORY}{AZURE_ARTIFACTS}/batch/metadata":
            return 200, self.reserve_blob(body["paths"][0]["path"])
        elif call == "/api/3.0/mlflow/server-info":
            return 200, {"workspaces_enabled": self.has_workspaces}
        elif call == f"{AZURE_HISTORY}/experimentids/7/runs/r1/token":
            return 200, {"token": "renewed-token"}
        elif call == "runs/search":
            ours = [run for run in self.created if run["tags"][0]["value"] in body["filter"]]
            return 200, {"runs": [{"info": info} for _ in ours]}
        elif call == "runs/create" and body["experiment_id"] == "404":
            return 404, {"error_code": "RESOURCE_DOES_NOT_EXIST", "message": "no such experiment"}
        elif call in ("runs/create", "runs/get"):
            self.created += [body] if call == "runs/create" else []
            latest = list(self.latest.values()) if call == "runs/get" else []
            return 200, {"run": {"info": info, "data": {"metrics": latest}}}
        elif call == "runs/update":
            self.statuses.append(body["status"])
        elif call == "model-versions/create":
            folder = body["source"].removeprefix(self.artifact_uri + "/")
            files = [Path(name) for name in self.files if name.startswith(folder + "/")]
            version = str(len(self.models) + 1)
            self.models.append(body | {"version": version, "files": {file.name for file in files}})
            return 200, {"model_version": {"version": version}}
        elif call == "model-versions/search":
            return 200, {"model_versions": [model | {"files": None} for model in self.models]}
        elif call == "runs/log-batch":
            return self.log_batch(body)
        elif call != "registered-models/create":
            return 404, {"error_code": "ENDPOINT_NOT_FOUND"}
        return 200, {}

    def reserve_blob(self, name):
        if name in self.reserved:
            return {"errors": {name: {"error": {"code": "UserError", "message": "it exists"}}}}
        self.reserved.add(name)
        address = f"https://127.0.0.1:{self.server_port}/blobs/{name}{SIGNATURE}"
        return {"artifactContentInformation": {name: {"contentUri": address}}}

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
            known = self.latest.get(metric["key"], metric)
            self.latest[metric["key"]] = max(metric, known, key=itemgetter("step", "timestamp"))
        return 200, {}
