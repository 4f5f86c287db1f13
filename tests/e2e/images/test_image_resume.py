"""An image job goes on as it began, and names any input that has changed since."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
import torchvision
from PIL import Image
from safetensors.torch import save_file
from torch import nn

from colour_folders import write_colours
from harness import LOCKSTEP, ROOT, run, summary, train, weight_distance

STORED = ROOT / "tests" / "stored" / "images-format-1"
SMALL = ["--image-size=8", "--threads=1", "--seed=1"]
MLP = ["--train-images=train", "--valid-images=valid", "--model-arch=mlp", *SMALL]
pytestmark = pytest.mark.also_on_gpus(slow=True)


def save_module(path, activation=nn.ReLU):
    """Whatever the activation, its tensors are the same."""
    torch.manual_seed(0)
    body = [nn.Conv2d(3, 4, 4, 4), nn.BatchNorm2d(4), activation()]
    torch.jit.script(nn.Sequential(*body, nn.Flatten(), nn.Linear(16, 2))).save(path)


def write_bitmaps():
    """Every class has the same names and every file the same size, so only the bytes can tell."""
    for seed, root in enumerate(("train", "valid")):
        write_colours(root, {"a": 3, "b": 3}, side=8, seed=seed)
        for path in list(Path(root).rglob("*.png")):
            Image.open(path).save(path.with_suffix(".bmp"))
            path.unlink()


def swap_classes(root):
    for old, new in (("a", "c"), ("b", "a"), ("c", "b")):
        Path(root, old).rename(Path(root, new))


def replace_an_image(root):
    path = Path(root, "b", "1.bmp")
    before = path.stat()
    Image.new("RGB", (8, 8)).save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def refused_until_accepted(name, *flags):
    """`run` has trained for one epoch of one step."""
    model = Path("run/model.safetensors").read_bytes()
    refused = run(LOCKSTEP, "train", "--run-dir=run", *flags, "--max-epochs=2").expect(2)
    assert refused.err.rstrip().endswith(f"--accept-change {name}")
    assert Path("run/model.safetensors").read_bytes() == model
    assert train("run", *flags, "--max-epochs=2", "--accept-change", name)["resumed_from_step"] == 1
    assert train("run", "--max-epochs=3")["resumed_from_step"] == 2


@pytest.mark.parametrize(
    ("change", "root", "name"),
    [
        (swap_classes, "train", "training-data"),
        (replace_an_image, "train", "training-data"),
        (swap_classes, "valid", "validation-data"),
    ],
)
def test_other_images_under_the_same_names_are_noticed(change, root, name):
    write_bitmaps()
    train("run", *MLP, "--max-epochs=1")
    change(root)
    refused_until_accepted(name, *MLP)


def test_a_copy_of_the_images_and_of_the_module_is_no_change():
    write_bitmaps()
    save_module("model.pt")
    train("run", "--train-images=train", "--model-file=model.pt", *SMALL, "--max-epochs=1")
    shutil.copytree("train", "moved", copy_function=shutil.copy)
    shutil.rmtree("train")
    Path("model.pt").rename("moved.pt")
    moved = train("run", "--train-images=moved", "--model-file=moved.pt", "--max-epochs=2")
    assert moved["resumed_from_step"] == 1


def test_another_torchscript_module_is_noticed():
    write_bitmaps()
    flags = ["--train-images=train", "--model-file=model.pt", *SMALL]
    save_module("model.pt")
    train("run", *flags, "--max-epochs=1")
    save_module("model.pt", nn.Tanh)
    refused_until_accepted("model-file-sha256", *flags)


@pytest.mark.parametrize(
    ("file", "name"),
    [("w.safetensors", "pretrained-sha256"), ("other.safetensors", "model-arch-pretrained")],
)
def test_other_pretrained_weights_are_noticed_and_never_recorded(file, name):
    write_bitmaps()
    flags = ["--train-images=train", "--freeze-backbone", *SMALL, "--model-arch-pretrained"]
    save_file(torchvision.models.resnet18().state_dict(), "w.safetensors")
    train("run", *flags, "w.safetensors", "--max-epochs=1")
    before = json.loads(Path("run/hparams.json").read_text())
    save_file(torchvision.models.resnet18().state_dict(), file)
    refused = run(LOCKSTEP, "train", "--run-dir=run", *flags, file, "--max-epochs=2").expect(2)
    assert name in refused.last_lines
    train("run", *flags, file, "--max-epochs=2", "--accept-change", name)
    after = json.loads(Path("run/hparams.json").read_text())
    for key in ("model-arch-pretrained", "pretrained-sha256"):
        assert after[key] == before[key]


@pytest.mark.parametrize(
    "flags",
    [
        "--run-dir run --train-images train --valid-fraction 0.2 --model-file model.pt "
        "--image-size 8 --seed 1 --threads 1",
        "--run-dir run",
        "--run-dir fork --ckpt-path run --train-images train --valid-fraction 0.2 "
        "--model-file model.pt",
    ],
    ids=["same-command", "no-flags", "ckpt-path"],
)
def test_a_stored_run_keeps_the_defaults_that_it_began_with(flags):
    """The first release wrote `run` with the first of these commands, when the tutorial's recipe
    was the default, and `longer` by adding --max-epochs 3. Neither is ever written again."""
    write_colours("train", {"a": 50, "b": 50}, side=16)
    save_module("model.pt")
    shutil.copytree(STORED / "run", "run", symlinks=True)
    run_dir = flags.split()[1]
    if run_dir == "run":
        run(LOCKSTEP, "train", *flags.split()).expect(0)
        assert weight_distance("run", STORED / "run") == 0
    run(LOCKSTEP, "train", *flags.split(), "--max-epochs=3").expect(0)
    assert (summary(run_dir)["resumed_from_step"], summary(run_dir)["step"]) == (2, 6)
    assert weight_distance(run_dir, STORED / "longer") < 1e-5
