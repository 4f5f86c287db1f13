"""The image job's networks against timm, torchvision and PyTorch."""

import json
import math
from pathlib import Path

import pytest
import skimage
import timm
import torch
import torchvision
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn
from torchvision import transforms

from colour_folders import predict, write_colours
from harness import LOCKSTEP, require, run, train, weight_distance

PHOTOGRAPHS = [
    Path(skimage.__file__).parent / "data" / name
    for name in ("chelsea.png", "coffee.png", "rocket.jpg", "motorcycle_left.png", "camera.png")
]
AS_TENSOR = transforms.Compose(
    [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
)
SMALL = ["--image-size", "32", "--threads", "1", "--seed", "1"]
SLOW = pytest.mark.slow

torch.set_num_threads(1)
pytestmark = pytest.mark.also_on_gpus(slow=True)


def logits_of(model, *words):
    """A row for each image and a column for each class. Classes must be numbers."""
    rows = predict(model, "--logits", "--top-k", 1000, *words)
    pairs = [sorted(zip(map(int, row["classes"]), row["logits"], strict=True)) for row in rows]
    return torch.tensor([[value for _, value in row] for row in pairs])


def whole_folder(root):
    """Images of the model's own size, which nothing resizes."""
    images, labels = zip(*torchvision.datasets.ImageFolder(root, AS_TENSOR), strict=True)
    return torch.stack(images), torch.tensor(labels)


def keep_whole_images(side):
    """Tells `predict` the input of the weights in this directory."""
    config = {"pretrained_cfg": {"input_size": [3, side, side], "crop_pct": 1.0}}
    Path("config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    "name", ["timm/resnet18.a1_in1k", pytest.param("timm/resnet50.a1_in1k", marks=SLOW)]
)
@torch.no_grad()
def test_pretrained_weights_match_timm(name):
    fetched = run(LOCKSTEP, "train", "--prepare-only", "--model-arch-pretrained", name, timeout=600)
    require(fetched.status == 0, f"{name} ({fetched.last_lines})")
    Path("model.safetensors").symlink_to(
        hf_hub_download(name, "model.safetensors", local_files_only=True)
    )
    reference = timm.create_model(name.removeprefix("timm/"), checkpoint_path="model.safetensors")
    reference.eval()

    pipeline = timm.data.create_transform(**timm.data.resolve_model_data_config(reference))
    photographs = [Image.open(path).convert("RGB") for path in PHOTOGRAPHS]
    expected = reference(torch.stack([pipeline(image) for image in photographs]))
    assert logits_of(name, *PHOTOGRAPHS).argmax(1).tolist() == expected.argmax(1).tolist()

    square = photographs[0].resize((224, 224))
    square.save("square.png")
    keep_whole_images(224)
    difference = logits_of("model.safetensors", "square.png") - reference(AS_TENSOR(square)[None])
    print(f"{name}: logits differ by {difference.abs().max():.1e}")
    assert difference.abs().max() < 1e-4


@pytest.mark.parametrize(
    "name", ["resnet34", *(pytest.param(f"resnet{depth}", marks=SLOW) for depth in (101, 152))]
)
@torch.no_grad()
def test_torchvisions_weights_load_and_agree(name):
    torch.manual_seed(0)
    write_colours("images", {"0": 1, "1": 1})
    reference = getattr(torchvision.models, name)(num_classes=2).eval()
    for key, tensor in reference.state_dict().items():
        if key.endswith(("bn2.weight", "bn3.weight")):
            tensor.uniform_(0.2, 0.5)  # Or logits grow with depth, and their rounding with them.
    torch.save({f"module.{k}": v for k, v in reference.state_dict().items()}, "weights.pt")
    keep_whole_images(32)
    expected = reference(whole_folder("images")[0])
    torch.testing.assert_close(logits_of("weights.pt", "images"), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("frozen", "steps", "tolerance"), [(True, 2, 1e-4), (False, 1, 0.02)])
def test_the_tutorials_recipe_takes_pytorchs_steps(frozen, steps, tolerance):
    """Batch norm over so few values magnifies rounding, so much that PyTorch's own two memory
    layouts part ways at the second step. A frozen backbone lets the recipe be pinned down."""
    torch.manual_seed(0)
    write_colours("train", {"0": 6, "1": 6}, side=64)
    reference = torchvision.models.resnet18(num_classes=2).train(not frozen)
    save_file(reference.state_dict(), "start.safetensors")
    flags = "--train-images train --init-weights start.safetensors --augment False --shuffle False"
    flags += f" --image-size 64 --num-epochs {steps} --threads 1 --freeze-backbone {frozen}"
    train("run", *flags.split(), "--optimizer", "sgd")

    images, labels = whole_folder("train")
    trained = (reference.fc if frozen else reference).parameters()
    optimizer = torch.optim.SGD(trained, 0.01, 0.01, 0, 1e-4, nesterov=True)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(reference(images), labels).backward()
        optimizer.step()
    start, ours, theirs = (
        torch.cat([weights[name].detach().flatten() for name, _ in reference.named_parameters()])
        for weights in (
            load_file("start.safetensors"),
            load_file("run/model.safetensors"),
            reference.state_dict(),
        )
    )
    assert (ours - theirs).norm() < tolerance * (theirs - start).norm()


def test_the_default_recipe_takes_pytorchs_steps():
    torch.manual_seed(0)
    write_colours("train", {"0": 6, "1": 6})
    reference = nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.Tanh(), nn.Flatten(), nn.Linear(64, 2))
    torch.jit.script(reference).save("model.pt")
    train("run", "--train-images=train", "--model-file=model.pt", "--augment=false", *SMALL)

    images, labels = whole_folder("train")
    groups = [{"params": reference[0].parameters()}, {"params": reference[3].parameters()}]
    optimizer = torch.optim.AdamW(groups)
    for step in range(10):
        factor = (step + 1) / 5 if step < 5 else (1 + math.cos(math.pi * (step - 5) / 5)) / 2
        for group, rate in zip(optimizer.param_groups, (2e-4, 2e-3), strict=True):
            group["lr"] = rate * factor
        optimizer.zero_grad()
        nn.functional.cross_entropy(reference(images), labels).backward()
        optimizer.step()
    ours = load_file("run/model.safetensors")
    torch.testing.assert_close(ours, dict(reference.state_dict()), atol=1e-5, rtol=0)


@pytest.mark.cpus_only
def test_the_default_recipe_gives_one_answer_on_any_number_of_ranks():
    torch.manual_seed(0)
    write_colours("train", {"0": 20, "1": 20})
    body = [nn.Conv2d(3, 4, 8, 8, bias=False), nn.BatchNorm2d(4), nn.Tanh()]
    torch.jit.script(nn.Sequential(*body, nn.Flatten(), nn.Linear(64, 2))).save("model.pt")
    flags = ["--train-images=train", "--model-file=model.pt", "--max-epochs=2", *SMALL]
    assert train("one", *flags)["step"] == train("five", *flags, "--devices=5")["step"] == 4
    assert weight_distance("one", "five") < 1e-5


@torch.no_grad()
def test_a_lone_last_sample_and_validation_on_two_ranks():
    write_colours("train", {"0": 9, "1": 8})
    write_colours("valid", {"0": 3, "1": 4}, seed=1)
    flags = "--train-images train --valid-images valid --model-arch-pretrained False --devices 2"
    result = train("run", *flags.split(), "--global-batch-size", 8, "--max-epochs", 1, *SMALL)
    assert result["step"] == 3

    reference = torchvision.models.resnet18(num_classes=2).eval()
    reference.load_state_dict(load_file("run/model.safetensors"), strict=True)
    images, labels = whole_folder("valid")
    loss = nn.functional.cross_entropy(reference(images), labels).item()
    assert result["metrics"]["val_loss"] == pytest.approx(loss, abs=1e-5, rel=1e-5)
    torch.testing.assert_close(logits_of("run", "valid"), reference(images), atol=1e-4, rtol=1e-5)


def test_pretrained_weights_from_a_file_get_a_new_head_and_can_be_frozen():
    write_colours("train", {"a": 2, "b": 2, "c": 2})
    weights = torchvision.models.resnet18().state_dict()
    old_style = {k: v for k, v in weights.items() if not k.endswith("num_batches_tracked")}
    torch.save(old_style, "old.pth")
    flags = ["--train-images", "train", *SMALL, "--model-arch-pretrained"]
    train("run", *flags, "old.pth", "--freeze-backbone", "--max-epochs", 1)
    ours = load_file("run/model.safetensors")
    assert ours["fc.weight"].shape == (3, 512)
    assert all(ours[key].equal(weights[key]) for key in weights if not key.startswith("fc."))

    other = run(LOCKSTEP, "train", *flags, "old.pth", "--model-arch", "resnet50").expect(2)
    assert "weights of resnet18" in other.err
    del weights["bn1.bias"]
    save_file(weights | {"extra": torch.ones(1), "conv1.weight": torch.ones(2)}, "bad.safetensors")
    refusal = run(LOCKSTEP, "train", *flags, "bad.safetensors").expect(2).err
    assert all(name in refusal for name in ("bn1.bias", "extra", "conv1.weight"))


class Custom(nn.Module):
    """Has all that depends on the mode, and a buffer that it replaces."""

    def __init__(self, classes=2):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.BatchNorm2d(4), nn.ReLU())
        self.norm, self.drop = nn.BatchNorm1d(64), nn.Dropout(0.3)
        self.head = nn.Linear(64, classes)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        if self.training:
            self.calls = self.calls + 1
        return self.head(self.drop(self.norm(self.body(x).view(x.size(0), -1))))


@torch.no_grad()
def test_torchscript_trains_alike_on_any_number_of_ranks():
    torch.manual_seed(0)
    write_colours("train", {"0": 9, "1": 8})
    write_colours("valid", {"0": 3, "1": 4}, seed=1)
    torch.jit.script(Custom().eval()).save("custom.pt")
    flags = "--train-images train --valid-images valid --model-file custom.pt --deterministic"
    flags = [*flags.split(), "--global-batch-size", 8, "--micro-batch-size", 4, *SMALL]
    one = train("one", *flags, "--max-steps", 12)
    train("two", *flags, "--max-steps", 4, "--devices", 3)
    two = train("two", *flags, "--max-steps", 12, "--devices", 2)
    assert one["weights_sha256"] == two["weights_sha256"]
    assert two["metrics"]["val_accuracy"] == 1

    reference = Custom().eval()
    reference.load_state_dict(load_file("two/model.safetensors"), strict=True)
    assert (reference.calls, reference.norm.num_batches_tracked) == (12, 8)
    images, labels = whole_folder("valid")
    loss = nn.functional.cross_entropy(reference(images), labels).item()
    assert two["metrics"]["val_loss"] == pytest.approx(loss, abs=1e-5)
    ours = logits_of("two", "--model-file", "custom.pt", "valid")
    torch.testing.assert_close(ours, reference(images), atol=1e-4, rtol=0)
    assert "--model-file" in run(LOCKSTEP, "predict", "--model", "two", "valid").expect(2).err


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "status", "words"),
    [
        (lambda x: torch.jit.trace(Custom().body.append(nn.Flatten()), x), 2, "in eval mode"),
        (lambda x: torch.jit.trace(Custom().eval(), x), 0, "keeps its batch-norm statistics"),
        (lambda x: torch.jit.script(Custom(classes=1)), 2, "last layer of 2 outputs"),
        (lambda x: torch.jit.script(nn.Linear(5, 2)), 2, "3x32x32"),
        (lambda x: torch.jit.freeze(torch.jit.script(Custom().eval())), 2, "no parameters"),
    ],
)
def test_torchscript_that_would_mislead(make, status, words):
    write_colours("train", {"0": 2, "1": 2})
    make(torch.randn(2, 3, 32, 32)).save("model.pt")
    flags = ["--train-images", "train", "--model-file", "model.pt", *SMALL]
    result = run(LOCKSTEP, "train", *flags).expect(status)
    assert words in result.err
    assert "frame #" not in result.err
