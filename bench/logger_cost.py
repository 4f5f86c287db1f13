"""What all loggers together cost `mlp` on two ranks, against --logger none, in interleaved runs.

MLflow is the server at --tracking-uri, or else a stand-in on loopback that takes everything. A real
server is best run on another machine, as in use, or it competes with the ranks for their cores.
"""

import argparse
import json
import os
import re
import statistics
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from lib.processes import Command, run, scratch_directory, summary

RUN = {
    "run": {"info": {"run_id": "r", "experiment_id": "0", "artifact_uri": "mlflow-artifacts:/r"}}
}


class TakesEverything(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(RUN).encode())

    do_POST = do_PUT = do_GET

    def log_message(self, *_: object, **__: object) -> None:
        pass


def start_stand_in() -> str:
    server = HTTPServer(("127.0.0.1", 0), TakesEverything)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def rate(program: Path, steps: int, logger: str) -> float:
    flags = "--dataset synthetic --model-arch mlp --devices 2 --threads 1 --batch-size 64 --seed 1"
    flags += f" --limit-val-batches 0 --max-steps {steps} --logger {logger}"
    with scratch_directory() as scratch:
        output = run(Command([program, "train", *flags.split(), "--run-dir", scratch]))
        if re.search("^warning: .*MLflow", output, re.M):
            raise SystemExit(f"MLflow did not take the run:\n{output}")
        return float(summary(scratch)["samples_per_second"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lockstep", type=Path, required=True, help="the lockstep program")
    parser.add_argument("--tracking-uri", help="a real MLflow server")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--steps", type=int, default=6000)
    arguments = parser.parse_args()
    if not arguments.tracking_uri:
        for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
            del os.environ[name]
        os.environ["no_proxy"] = "*"
    os.environ["MLFLOW_TRACKING_URI"] = arguments.tracking_uri or start_stand_in()

    loggers = ["none", "csv,tensorboard,mlflow"]
    losses = []
    for number in range(arguments.rounds):
        order = loggers[::-1] if number % 2 else loggers
        rates = {logger: rate(arguments.lockstep, arguments.steps, logger) for logger in order}
        losses.append(1 - rates[loggers[1]] / rates[loggers[0]])
    spread = f"{min(losses):+.1%} to {max(losses):+.1%}"
    print(f"speed lost to all loggers: {statistics.median(losses):+.1%} ({spread})")


if __name__ == "__main__":
    main()
