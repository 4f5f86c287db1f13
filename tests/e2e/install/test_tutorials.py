"""Each tutorial's commands, as they stand in it, in one shell that starts in the checkout."""

import os
import re
from pathlib import Path

import pytest

from cluster import Cluster
from harness import BUILD, ROOT, run, summary

pytestmark = pytest.mark.slow


def commands_of(name):
    text = (ROOT / "docs" / "learn" / f"{name}.md").read_text()
    return "\n".join(re.findall(r"^```sh\n(.*?)^```$", text, re.MULTILINE | re.DOTALL))


def follow(name, shell=run):
    """What it printed. The directory that it worked in is then the current one."""
    Path("scratch").mkdir()
    script = commands_of(name).replace("$PWD/build/", f"{BUILD}/")
    env = {"TMPDIR": Path("scratch").resolve(), "PYTHONPATH": ""}
    result = shell("bash", "-ec", script, cwd=ROOT, env=env, timeout=1200).expect(0)
    os.chdir(next(Path("scratch").glob("*/runs")).parent)
    return result.out


def test_your_lightning_script():
    out = follow("lightning")
    assert summary("runs/stopped")["resumed_from_step"] > 0
    hashes = re.findall(r'"weights_sha256": "(\w+)"', out)
    assert len(hashes) == 4
    assert hashes[0] == hashes[1]
    assert hashes[2] == hashes[3]
    assert summary("runs/first")["metrics"]["val_accuracy"] > 0.9
    assert Path("runs/report.html").exists()


def test_your_photos():
    assert "path,class_1,probability_1" in follow("photos")
    assert summary("runs/scores")["metrics"]["test_accuracy"] > 0.7
    assert summary("runs/first")["epoch"] == 12
    assert Path("model.pt").exists()


def test_your_cpp_model():
    with Cluster(nodes=2) as cluster:
        follow("cpp", cluster.exec)
    assert summary("runs/cluster")["world_size"] == 4
    hashes = {summary(f"runs/{name}")["weights_sha256"] for name in ("one", "two", "cluster")}
    assert len(hashes) == 1
