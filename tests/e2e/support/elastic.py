"""An elastic job under `lockstep run`, on the nodes of a testcluster, and ways to hurt it."""

import contextlib
import json
from pathlib import Path

import psutil

from harness import LOCKSTEP, summary, wait_until


def saved_step(run_dir):
    """That of the newest checkpoint, or 0."""
    return max(
        (
            int(path.name[-9:])
            for path in Path(run_dir).glob("checkpoints/step-*[0-9]")
            if "swap" not in path.name
        ),
        default=0,
    )


def starts(run_dir):
    record = Path(run_dir, "run.json")
    return json.loads(record.read_text())["starts"] if record.exists() else []


def await_training(run_dir, hosts, timeout=90):
    """Returns once exactly these hosts have trained, and saved, since they started."""

    def trains():
        last = starts(run_dir)[-1:]
        return (
            last and set(last[0]["hosts"]) == set(hosts) and saved_step(run_dir) > last[0]["step"]
        )

    wait_until(trains, timeout)


def failures(run_dir):
    ledger = Path(run_dir, "failures.jsonl")
    return [json.loads(line) for line in ledger.read_text().splitlines()] if ledger.exists() else []


def assert_same_run(run_dir, unbroken):
    assert summary(run_dir)["status"] == "finished"
    assert summary(run_dir)["weights_sha256"] == summary(unbroken)["weights_sha256"]
    assert Path(run_dir, "metrics.csv").read_text() == Path(unbroken, "metrics.csv").read_text()


class Launchers(contextlib.ExitStack):
    """`lockstep run --nnodes LEAST:MOST COMMAND` on node1 to nodeMOST."""

    def __init__(self, cluster, least, most, command, env=None):
        super().__init__()
        flags = f"run --nnodes {least}:{most} --rdzv-backend c10d --rdzv-endpoint node1"
        self.cluster, self.words, self.env = cluster, [LOCKSTEP, *flags.split(), *command], env
        self.hosts = [f"node{number + 1}" for number in range(most)]
        self.jobs, self.out = {}, {}

    def __enter__(self):
        for host in self.hosts:
            self.start(host)
        return self

    def __exit__(self, kind, *rest):
        for host, job in self.jobs.items() if kind else ():
            print(f"--- {host}\n{job.so_far().out[-3000:]}\n{job.so_far().err[-3000:]}")
        super().__exit__(kind, *rest)
        for host in self.out:
            self.cluster.heal(host)

    @property
    def present(self):
        return [host for host in self.hosts if host not in self.out]

    def start(self, host):
        self.jobs[host] = self.enter_context(
            self.cluster.start(*self.words, host=host, env=self.env)
        )

    def processes(self, host):
        launcher = psutil.Process(self.jobs[host].pid)
        return [launcher, *launcher.children(recursive=True)]

    def kill(self, host):
        self.cluster.kill_node(host)
        self.out[host] = lambda: self.start(host)

    def cut(self, host):
        self.cluster.cut(host)
        self.out[host] = lambda: None

    def freeze(self, host):
        frozen = self.processes(host)
        for process in frozen:
            process.suspend()
        self.out[host] = lambda: [one.resume() for one in frozen if one.is_running()]

    def freeze_rank(self, host):
        """The node itself stays."""
        for process in self.processes(host)[1:]:
            if process.name() != "lockstep-guard":
                process.suspend()

    def bring_back(self, host):
        self.cluster.heal(host)
        self.out.pop(host)()

    def wait(self, timeout=120):
        """All that the nodes which are present have printed."""
        results = [self.jobs[host].wait(timeout).expect(0) for host in self.present]
        return "".join(result.out + result.err for result in results)
