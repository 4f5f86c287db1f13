import os
import sys
from pathlib import Path

import pytest

from gpus import count_real_gpus, show_real_gpus, simulate
from harness import BUILD, Job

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
    """Only tests that ask for them are to find any."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture
def simulated_gpus(monkeypatch, tmp_path_factory):
    return simulate(monkeypatch, tmp_path_factory.mktemp("nccl"))


@pytest.fixture
def gpus(request, monkeypatch):
    """The machine's own if it has any, else simulated ones."""
    if count_real_gpus() > 0:
        return show_real_gpus(monkeypatch)
    return request.getfixturevalue("simulated_gpus")


@pytest.fixture(autouse=True)
def accelerator(request, monkeypatch):
    if getattr(request, "param", "cpu") == "gpu":
        request.getfixturevalue("simulated_gpus")
        monkeypatch.setattr(Job, "sees_one_gpu_unless_asked", True)


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("also_on_gpus")
    if marker and not metafunc.definition.get_closest_marker("cpus_only"):
        marks = [pytest.mark.slow] if marker.kwargs.get("slow") else []
        both = ["cpu", pytest.param("gpu", marks=marks, id="simulated-gpus")]
        metafunc.parametrize("accelerator", both, indirect=True)
