"""timm's models in the image job, and what Python makes of the job's models."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from colour_folders import predict, write_colours
from harness import LOCKSTEP, Job, require, run, train, wait_until
from tracking_peers import QUIET, MlflowServer

VIT = "test_vit"  # timm's own smallest.
CLASSES = {"blue": 9, "green": 8, "red": 8}
READER = Path(__file__).parents[1] / "support" / "scripts" / "read_models.py"


@pytest.fixture(autouse=True)
def photos(monkeypatch):
    monkeypatch.setenv("LOCKSTEP_PYTHON", sys.executable)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    write_colours("photos", CLASSES)


def fine_tuning(name=VIT):
    torch.manual_seed(0)
    save_file(timm.create_model(name).state_dict(), "pretrained.safetensors")
    flags = "--train-images photos --valid-fraction 0.2 --image-size 32 --global-batch-size 8"
    flags += f" --model-arch timm/{name} --model-arch-pretrained pretrained.safetensors --seed 1"
    return flags.split()


def logits_of(model):
    rows = predict(model, "--logits", "photos")
    return [[row["logits"][row["classes"].index(name)] for name in CLASSES] for row in rows]


@pytest.mark.slow
def test_a_vit_fine_tunes_on_two_ranks_and_resumes_to_the_same_hash():
    flags = [*fine_tuning(), "--devices", 2, "--max-epochs", 15, "--drop-prob", 0.1]
    whole = train("whole", *flags)
    assert whole["metrics"]["val_accuracy"] == 1
    with Job(LOCKSTEP, "train", *flags, "--run-dir", "run") as job:
        wait_until(Path("run/checkpoints/last").exists)
        os.kill(job.pid, signal.SIGKILL)
    resumed = train("run", "--devices", 2)
    assert 0 < resumed["resumed_from_step"] < resumed["step"]
    assert resumed["weights_sha256"] == whole["weights_sha256"]
    model = timm.create_model(VIT, num_classes=3, img_size=32)
    model.load_state_dict(load_file("run/model.safetensors"))
    assert "0 of 25 images wrong" in run(LOCKSTEP, "test", "--model", "run", "photos").expect(0).out


@pytest.mark.slow
def test_a_frozen_backbone_keeps_its_weights_and_statistics():
    train("run", *fine_tuning("test_efficientnet"), "--freeze-backbone", "--max-epochs", 1)
    first, last = load_file("pretrained.safetensors"), load_file("run/model.safetensors")
    changed = {name for name in first if not first[name].equal(last[name])}
    assert changed == {"classifier.weight", "classifier.bias"}


@pytest.mark.slow
def test_batch_norm_is_synchronised_even_with_one_image_on_a_rank():
    flags = [*fine_tuning("test_resnet"), "--max-steps", 1, "--global-batch-size", 3]
    flags += ["--optimizer", "sgd", "--sync-batchnorm"]
    train("one", *flags)
    train("two", *flags, "--devices", 2)
    found = [load_file(f"{name}/model.safetensors") for name in ("one", "two")]
    assert found[1]["bn1.running_mean"].any()
    torch.testing.assert_close(*found, atol=1e-3, rtol=0)


def test_what_is_missing_is_named():
    command = [LOCKSTEP, "train", "--train-images", "photos", "--model-arch"]
    assert "did you mean timm/resnet18?" in run(*command, "timm/resnet188").expect(2).err
    refusal = run(*command, f"timm/{VIT}", env={"PYTHONPATH": ""}).expect(2).err
    assert "needs lockstep's Python package" in refusal


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with MlflowServer(tmp_path_factory.mktemp("mlflow")) as started:
        started.start()
        yield started


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [f"timm/{VIT}", "resnet18", "cnn"])
def test_onnx_runtime_and_the_registered_model_give_predicts_logits(server, architecture):
    python = os.environ.get("LOCKSTEP_PROJECTS_PYTHON", "absent")
    require(Path(python).exists(), "LOCKSTEP_PROJECTS_PYTHON")
    flags = [*fine_tuning(), "--model-arch", architecture, "--model-arch-pretrained", "false"]
    name = architecture.removeprefix("timm/")
    env = {"MLFLOW_TRACKING_URI": server.uri}
    train("run", *flags, "--max-epochs", 2, "--register-model-as", name, env=env)
    for _ in range(2):  # An earlier export may be replaced.
        run(LOCKSTEP, "export", "run", "model.onnx", env={"LOCKSTEP_PYTHON": python}).expect(0)
    read = run(python, READER, "model.onnx", f"models:/{name}/1", "photos", env=env | QUIET)
    expected = logits_of("run")
    assert np.ptp(expected) > 0.01
    for logits in json.loads(read.expect(0).out.splitlines()[-1]):
        np.testing.assert_allclose(logits, expected, atol=1e-4, rtol=0)
