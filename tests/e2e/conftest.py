import os
import sys
from pathlib import Path

import pytest

from harness import BUILD

BATCH_JOB = {"SLURM_JOB_ID": 77, "SLURM_JOB_NODELIST": "localhost", "SLURM_PROCID": 0}

# No test may log to its developer's own server, or reach a server on loopback through a proxy.
for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
    del os.environ[name]
os.environ["no_proxy"] = ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy")]))
os.environ["PYTHONPATH"] = str(BUILD / "python")
sys.path.insert(0, os.environ["PYTHONPATH"])


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    """Each test runs in its own directory, so relative run directories never meet."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def slurm():
    """The variables of a batch job whose scontrol writes its arguments to the file `calls`."""
    Path("scontrol").write_text(
        '#!/bin/sh\necho "$@" >>calls\necho no way >&2\nexit ${REFUSE:-0}\n'
    )
    Path("scontrol").chmod(0o755)
    return BATCH_JOB | {"PATH": f"{Path.cwd()}:{os.environ['PATH']}"}


@pytest.fixture(autouse=True, scope="session")
def hide_gpus():
    """Only test_gpu.py is to find any."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
