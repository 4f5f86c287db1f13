"""A real Slurm cluster of network namespaces on this machine: see tests/testcluster."""

import contextlib
import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT, Job, Result, require, run, wait_until

TESTCLUSTER = ROOT / "tests" / "testcluster"
ENDED = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY"}


@dataclass
class BatchJob:
    cluster: "Cluster"
    id: str
    log: Path

    def field(self, name):
        """One field of `scontrol show job`, such as JobState or Restarts."""
        shown = self.cluster.exec("scontrol", "show", "job", self.id).expect(0).out
        return re.search(rf"\b{name}=(\S*)", shown)[1]

    def output(self):
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    def wait(self, timeout=120):
        """The script's status, 128 + N for signal N, with both streams as `out` and as `err`."""
        try:
            state = wait_until(lambda: {self.field("JobState")} & ENDED, timeout).pop()
        except AssertionError:
            self.cluster.exec("scancel", "--signal=KILL", "--full", self.id)
            raise AssertionError(f"job {self.id} did not end\n{self.output()}") from None
        status, signal = map(int, self.field("ExitCode").split(":"))
        status = 128 + signal if signal else status or int(state != "COMPLETED")
        return Result(status, self.output(), self.output())


class Cluster:
    """The hosts "head" and "node1" to "nodeN", up for the length of a `with` block.

    Commands take the options of harness.run, and run in the current directory. `share` lists the
    directories that the users alice and bob must be able to read.
    """

    def __init__(self, nodes=2, conf="", share=()):
        self.nodes = nodes
        self.settings = {"TESTCLUSTER_CONF": conf, "TESTCLUSTER_SHARE": ":".join(map(str, share))}

    def __enter__(self):
        require(os.geteuid() == 0 and shutil.which("dpkg-query"), "root on Debian (testcluster)")
        self.directory = Path(tempfile.mkdtemp(prefix="testcluster-"))
        try:
            # The first start installs Slurm.
            self._run("up", self.nodes, env=self.settings, timeout=600).expect(0)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._run("down").expect(0)
        with contextlib.suppress(FileNotFoundError):
            self.directory.rmdir()

    def _options(self, env=None, **options):
        return {"env": {"TESTCLUSTER_DIR": self.directory} | (env or {}), **options}

    def _run(self, *words, **options):
        return run(TESTCLUSTER, *words, **self._options(**options))

    def exec(self, *command, **options):
        """Runs a command on the head, to its end."""
        return self.on("head", *command, **options)

    def on(self, host, *command, **options):
        """Runs a command on any host, outside Slurm, to its end."""
        return self._run("on", host, *command, **options)

    def start(self, *command, host="head", **options):
        """Starts a command and returns its harness.Job."""
        return Job(TESTCLUSTER, "on", host, *command, **self._options(**options))

    def start_as(self, user, *command, host="head"):
        """Starts a command as alice or bob, in that user's home and with a login's variables."""
        return Job(TESTCLUSTER, "as", user, host, *command, **self._options())

    def home(self, user):
        return self.directory / "home" / user

    def sbatch(self, *arguments, **options):
        """Submits sbatch's flags, a script and its arguments. The output goes to slurm-ID.out."""
        flags = ["--parsable", "--output=slurm-%j.out", "--open-mode=append"]
        job_id = self.exec("sbatch", *flags, *arguments, **options).expect(0).out.strip()
        return BatchJob(self, job_id, Path(options.get("cwd", Path.cwd())) / f"slurm-{job_id}.out")

    def cut(self, node):
        """Drops the node's packets silently."""
        self._run("cut", node).expect(0)

    def split(self, *nodes):
        """These reach only each other."""
        self._run("split", *nodes).expect(0)

    def kill_node(self, node):
        """As a power loss would."""
        self._run("kill-node", node).expect(0)

    def heal(self, node):
        self._run("heal", node).expect(0)
