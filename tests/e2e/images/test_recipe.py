"""How a folder of images is trained on when no flag says."""

import json
from pathlib import Path

import numpy as np
import pytest
import skimage
from PIL import Image

from colour_folders import write_colours
from harness import LOCKSTEP, require, run, train

PHOTOGRAPHS = ["astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg"]
QUICK = ["--train-images=train", "--model-arch-pretrained=false", "--image-size=8", "--seed=1"]
TUTORIAL = {
    "optimizer": "sgd",
    "learning-rate": 0.01,
    "momentum": 0.01,
    "nesterov": True,
    "weight-decay": 1e-4,
    "lr-schedule": "none",
    "warmup-steps": 0,
    "head-lr-factor": 1,
    "min-crop-area": 0.08,
    "batch-size": 64,
    "max-epochs": 1,
    "sync-batchnorm": False,
}


def write_views(root):
    """5 classes of 40 images: each class is parts of one photograph."""
    random = np.random.default_rng(0)
    for name in PHOTOGRAPHS:
        photograph = Image.open(Path(skimage.__file__).parent / "data" / name).convert("RGB")
        folder = Path(root, Path(name).stem)
        folder.mkdir(parents=True)
        for index in range(40):
            x, y = (random.integers(length - 160) for length in photograph.size)
            photograph.crop((x, y, x + 160, y + 160)).save(folder / f"{index}.jpg")


@pytest.mark.parametrize(
    "flags", [["--image-size=48"], pytest.param([], marks=pytest.mark.slow)], ids=["48", "224"]
)
def test_a_small_folder_is_learnt_with_no_flags(flags):
    fetched = run(LOCKSTEP, "train", "--prepare-only", "--model-arch-pretrained=true", timeout=600)
    require(fetched.status == 0, f"a pretrained ResNet-18 ({fetched.last_lines})")
    write_views("photos")
    data = ["--train-images=photos", "--valid-fraction=0.2"]
    result = train("run", *data, "--seed=1", *flags, timeout=1800)
    assert result["metrics"]["val_accuracy"] >= 0.9


@pytest.mark.parametrize(
    ("flag", "changed"),
    [
        ("--momentum=0.9", {"momentum": 0.9}),
        ("--learning_rate=0.02", {"learning-rate": 0.02}),
        ("--optimizer=sgd", {}),
    ],
)
def test_a_setting_of_the_tutorials_brings_the_rest_of_its_recipe(flag, changed):
    write_colours("train", {"a": 2, "b": 2})
    train("run", *QUICK, flag)
    recorded = json.loads(Path("run/hparams.json").read_text())
    assert {name: recorded[name] for name in TUTORIAL} == TUTORIAL | changed
