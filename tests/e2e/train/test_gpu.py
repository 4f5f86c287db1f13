"""These need GPUs and a CUDA build, and skip without them, in CI too."""

import os
import shutil
import subprocess

import pytest

from harness import BUILD, LOCKSTEP, SGD_MLP, run, summary, train, weight_distance
from scenarios import play, told

VISIBLE = os.environ.get("CUDA_VISIBLE_DEVICES")


def gpu_uuids():
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True, check=False).stdout.split()
    uuids = [word for word in listed if word.startswith("GPU-")]
    if VISIBLE is None:
        return uuids
    return [
        uuid for index, uuid in enumerate(uuids) if {uuid, str(index)} & set(VISIBLE.split(","))
    ]


GPUS = gpu_uuids()
pytestmark = pytest.mark.skipif(not GPUS, reason="there is no GPU")
needs_two = pytest.mark.skipif(len(GPUS) < 2, reason="there are not two GPUs")
ON_ONE = ["--accelerator", "gpu", "--devices", 1]


@pytest.fixture(autouse=True)
def show_gpus(hide_gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(GPUS))


def test_a_gpu_trains_as_a_cpu_does():
    on_cpu = train("cpu", *SGD_MLP, "--accelerator", "cpu")
    on_gpu = train("gpu", *SGD_MLP, *ON_ONE)
    assert weight_distance("cpu", "gpu") < 1e-4
    assert on_gpu["metrics"] == pytest.approx(on_cpu["metrics"], abs=1e-3)


@pytest.mark.parametrize("precision", ["32", "bf16-mixed", "16-mixed"])
def test_a_gpu_resumes_exactly(precision):
    flags = [*SGD_MLP, *ON_ONE, "--model-arch", "cnn", "--optimizer", "adam", "--drop-prob", 0.2]
    flags += ["--learning-rate", 0.001, "--precision", precision, "--deterministic"]
    train("resumed", *flags, "--max-steps", 7)
    assert train("resumed", *flags)["weights_sha256"] == train("whole", *flags)["weights_sha256"]


def test_an_overflow_is_skipped_and_a_bad_loss_is_refused():
    flags = "--accelerator gpu --devices 1 --global-batch-size 8 --at-rank 0 --variant forward"
    weights = told(play("overflowing", f"{flags} --precision 16-mixed").expect(0))["weights"]
    assert weights[0] != weights[1] == weights[2] != weights[3]
    diverging = [*SGD_MLP, *ON_ONE, "--learning-rate", 1e30, "--run-dir", "nan"]
    assert "not finite" in run(LOCKSTEP, "train", *diverging).expect(1).last_lines


def test_manual_optimization():
    run(BUILD / "bin" / "gan", *ON_ONE, "--seed", 1, "--run-dir", "run").expect(0)
    assert summary("run")["metrics"]["distance_from_ring"] < 0.5


def test_more_ranks_than_gpus_are_refused():
    result = run(LOCKSTEP, "train", *SGD_MLP, "--devices", len(GPUS) + 1).expect(2)
    assert f"but {len(GPUS)} GPU" in result.err


@needs_two
@pytest.mark.parametrize("backend", ["nccl", "gloo"])
@pytest.mark.parametrize("strategy", ["ddp", "dp", "zero1", "zero2", "fsdp"])
def test_two_gpus_train_as_one(strategy, backend):
    train("one", *SGD_MLP, *ON_ONE)
    train("two", *SGD_MLP, "--devices", "1,0", "--strategy", strategy, "--backend", backend)
    assert weight_distance("one", "two") < 1e-4


@needs_two
def test_synchronised_batch_norm_and_the_doctor():
    flags = "--samples 20 --global-batch-size 6 --accelerator gpu --sync-batchnorm"
    for ranks in (1, 2):
        play("normalised", f"{flags} --devices {ranks} --run-dir {ranks}").expect(0)
    assert weight_distance("1", "2") < 1e-4
    assert "through NCCL" in run(LOCKSTEP, "doctor", "--devices", 2).expect(0).out
