"""`--strategy horovod` under the real horovodrun, in both of its modes."""

import os
from pathlib import Path

import pytest

from harness import LOCKSTEP, SGD_MLP, require, run, summary, train, weight_distance

pytestmark = pytest.mark.slow  # Only ./dev test --slow installs Horovod.

TOOLS = Path(os.environ.get("LOCKSTEP_HOROVOD_BIN", "absent"))
# conda-forge builds Horovod's collectives without Gloo, so horovodrun refuses that mode. Its
# launcher is pure Python, and lockstep uses none of those collectives.
WITH_GLOO = (
    "import horovod.runner.launch as h; h.gloo_built = lambda **_: True; h.run_commandline()"
)


@pytest.mark.parametrize(
    ("mode", "launcher", "ranks"),
    [("--gloo", "horovod", 3), pytest.param("--mpi", "mpich", 2, marks=pytest.mark.slow)],
)
def test_horovodrun(mode, launcher, ranks):
    require((TOOLS / "horovodrun").exists(), "horovodrun")
    train("ddp", *SGD_MLP)
    program = [TOOLS / "python", "-c", WITH_GLOO] if mode == "--gloo" else [TOOLS / "horovodrun"]
    start = [*program, mode, "-np", ranks, "--network-interface", "lo"]
    flags = [*SGD_MLP, "--strategy", "horovod", "--run-dir", "run"]
    env = {"PATH": f"{TOOLS}:{os.environ['PATH']}", "HOME": Path.cwd()}
    result = run(*start, LOCKSTEP, "train", *flags, env=env).expect(0)
    assert f"under {launcher}" in result.out
    assert summary("run")["world_size"] == ranks
    assert weight_distance("run", "ddp") < 1e-5
