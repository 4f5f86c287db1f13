"""The maths, with Python's PyTorch as the reference."""

import hashlib
import math

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn, optim
from torch.nn import functional as F

from harness import train
from idx_files import write_mnist
from scenarios import play

torch.set_num_threads(1)


def assert_weights(expected, run_dir="run"):
    found = load_file(f"{run_dir}/model.safetensors")
    torch.testing.assert_close(found, dict(expected), atol=1e-5, rtol=0)


def warm_cosine(step):
    return (step + 1) / 4 if step < 4 else (1 + math.cos(math.pi * (step - 4) / 16)) / 2


def adamw_with_groups(p):
    rest = [tensor for name, tensor in p.items() if name != "small"]
    groups = [{"params": [p["small"]], "lr": 0.03, "weight_decay": 0}, {"params": rest}]
    return optim.AdamW(groups, 0.01, betas=(0.8, 0.999), weight_decay=0.1)


OPTIMIZERS = {
    "momentum": lambda p: optim.SGD(p.values(), 0.1, 0.9, dampening=0.1, weight_decay=0.01),
    "nesterov": lambda p: optim.SGD(p.values(), 0.1, 0.9, nesterov=True),
    "adam": lambda p: optim.Adam(p.values(), 0.01, weight_decay=0.1),
    "adamw": adamw_with_groups,
    "rmsprop": lambda p: optim.RMSprop(p.values(), 0.01),
}
SCHEDULES = {
    "step": lambda step: 0.5 ** (step // 10),  # Every second epoch of five steps.
    "cosine": warm_cosine,
    "rmsprop": lambda step: 0.5 ** (step // 7),
}


@pytest.mark.parametrize("variant", ["sgd", *OPTIMIZERS, "step", "cosine", "norm", "value"])
def test_twenty_steps_with_the_same_gradients(variant):
    clipping = f"--gradient-clip-val 0.5 --gradient-clip-algorithm {variant}"
    flags = clipping if variant in ("norm", "value") else ""
    play("given-gradients", f"--variant {variant} --max-epochs 4 --devices 2 {flags}").expect(0)

    sizes = {"large": 1001, "sometimes": 70, "never": 5, "small": 3}
    p = {name: nn.Parameter(torch.arange(n).double().cos().float()) for name, n in sizes.items()}
    optimizer = OPTIMIZERS.get(variant, lambda p: optim.SGD(p.values(), 0.1))(p)
    schedule = optim.lr_scheduler.LambdaLR(optimizer, SCHEDULES.get(variant, lambda _: 1))
    for step in range(20):
        optimizer.zero_grad()
        for name in ["large", "small"] + ["sometimes"] * (step % 2):
            p[name].grad = (torch.arange(sizes[name]).double() + step).sin().float()
        if variant == "norm":
            nn.utils.clip_grad_norm_(p.values(), 0.5)
        if variant == "value":
            nn.utils.clip_grad_value_(p.values(), 0.5)
        optimizer.step()
        schedule.step()
    assert_weights(p)


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.fc2, self.fc3 = nn.Linear(784, 256), nn.Linear(256, 128), nn.Linear(128, 10)

    def forward(self, x):
        return self.fc3(self.fc2(self.fc1(x.flatten(1)).relu()).relu())


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(1, 32, 3, padding=1), nn.BatchNorm2d(32)
        self.conv2, self.bn2 = nn.Conv2d(32, 64, 3, padding=1), nn.BatchNorm2d(64)
        self.fc1, self.fc2 = nn.Linear(3136, 128), nn.Linear(128, 10)

    def forward(self, x):
        x = F.max_pool2d(self.bn1(self.conv1(x)).relu(), 2)
        x = F.max_pool2d(self.bn2(self.conv2(x)).relu(), 2)
        return self.fc2(self.fc1(x.flatten(1)).relu())


def as_tensors(split):
    images, labels = split
    return torch.tensor(images).unsqueeze(1) / 255, torch.tensor(labels).long()


def assert_exact_validation(model, split, metrics):
    x, y = as_tensors(split)
    scores = model.eval()(x)
    assert metrics["val_accuracy"] == (scores.argmax(1) == y).sum().item() / len(y)
    assert metrics["val_loss"] == pytest.approx(F.cross_entropy(scores, y).item(), abs=1e-6)


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_twenty_whole_steps_of_mlp_and_validation_over_101_samples(ranks):
    data = write_mnist("data", train=70, test=101)
    torch.manual_seed(0)
    model = Mlp()
    save_file(model.state_dict(), "first.safetensors")
    flags = "--dataset mnist --data-dir data --init-weights first.safetensors --shuffle false"
    flags += " --optimizer sgd --learning-rate 0.05 --global-batch-size 16 --max-steps 20"
    summary = train("run", *flags.split(), "--devices", ranks)

    x, y = as_tensors(data["train"])
    optimizer = optim.SGD(model.parameters(), 0.05)
    for inputs, targets in list(zip(x.split(16), y.split(16), strict=True)) * 4:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(inputs), targets)
        loss.backward()
        optimizer.step()
    assert_weights(model.state_dict())
    assert summary["metrics"]["train_loss"] == pytest.approx(loss.item(), abs=1e-5)
    assert_exact_validation(model, data["t10k"], summary["metrics"])


def test_batch_norm_survives_a_lone_sample_and_validates_with_the_saved_statistics():
    data = write_mnist("data", train=17, test=33)
    flags = "--dataset mnist --data-dir data --model-arch cnn --batch-size 4 --devices 2"
    summary = train("run", *flags.split(), "--max-epochs", 2, "--seed", 0)

    weights = load_file("run/model.safetensors")
    model = Cnn()
    model.load_state_dict(weights)
    assert weights["bn1.num_batches_tracked"] == 6
    assert_exact_validation(model, data["t10k"], summary["metrics"])
    joined = b"".join(weights[name].numpy().tobytes() for name in sorted(weights))
    assert summary["weights_sha256"] == hashlib.sha256(joined).hexdigest()


def small_net():
    return nn.ModuleDict({"hidden": nn.Linear(4, 8), "head": nn.Linear(8, 1)})


def regression_rows(count):
    x = (torch.arange(count * 4).double().square() * 0.37).sin().view(count, 4)
    return x.float(), x.sum(1, True).tanh().float()


@pytest.mark.parametrize("flags", ["", "--num-workers 1", "--micro-batch-size 1"])
def test_streams_of_five_and_three_batches(flags):
    play("streams", f"--devices 2 --max-epochs 2 {flags}").expect(0)
    net = small_net()
    net.load_state_dict(load_file("first0.safetensors"))
    x, y = regression_rows(16)
    optimizer = optim.SGD(net.parameters(), 0.1)
    for rows in torch.arange(16).split([4, 4, 4, 2, 2]) * 2:
        optimizer.zero_grad()
        F.mse_loss(net.head(net.hidden(x[rows]).tanh()), y[rows]).backward()
        optimizer.step()
    assert_weights(net.state_dict())


@pytest.mark.parametrize(
    "flags",
    ["", "--devices 2", "--devices 2 --backend gloo", "--devices 3 --deterministic",
     "--devices 2 --backend gloo --accumulate-grad-batches 2"],
)  # fmt: skip
def test_unused_frozen_tied_and_sparse_parameters(flags):
    play("irregular", f"--shuffle false {flags}").expect(0)
    first = load_file("first.safetensors")
    p = {name: nn.Parameter(tensor.clone()) for name, tensor in first.items()}
    p["tied.weight"], p["twice"] = p["hidden.weight"], p["head.weight"]
    p["frozen.weight"].requires_grad_(False)

    def layer(name, x):
        return F.linear(x, p[f"{name}.weight"], p[f"{name}.bias"])

    optimizer = optim.SGD(list(set(p.values())), 0.002, momentum=0.9, weight_decay=0.1)
    inputs, targets = regression_rows(24)
    for step, (x, target) in enumerate(zip(inputs.split(4), targets.split(4), strict=True)):
        y = layer("head", layer("hidden", x).tanh()) + layer("head", layer("tied", x).tanh())
        y = y + layer("frozen", x) + p["table.weight"][(x[:, 0] > 0).long()]
        y = y + layer("narrow", layer("wide", x).tanh()) / 10 + p["precise"].float()
        if step % 2 == 1:
            y = y + layer("rare", x) * torch.tensor([[0], [0], [1], [1]])
        optimizer.zero_grad()
        F.mse_loss(y, target).backward()
        optimizer.step()
    assert_weights(p)
    last = load_file("rank0.safetensors")
    assert all(last[name].equal(first[name]) for name in ("unused.weight", "frozen.weight"))
    if flags:
        torch.testing.assert_close(load_file("rank1.safetensors"), last, atol=0, rtol=0)


@pytest.mark.parametrize("flags", ["", "--devices 2", "--devices 2 --strategy zero2"])
def test_a_layer_that_is_unfrozen_later(flags):
    for steps in (4, 9, 18):  # Each start resumes the last.
        play("thawing", f"--shuffle false --max-epochs -1 --max-steps {steps} {flags}").expect(0)
    p = {name: nn.Parameter(tensor) for name, tensor in load_file("first.safetensors").items()}
    optimizer = optim.Adam(p.values(), 0.01, weight_decay=0.1)
    inputs, targets = regression_rows(24)
    for step, (x, target) in enumerate([*zip(inputs.split(4), targets.split(4), strict=True)] * 3):
        p["hidden.weight"].requires_grad_(step >= 6)
        y = F.linear(x, p["hidden.weight"], p["hidden.bias"]).tanh()
        optimizer.zero_grad()
        F.mse_loss(F.linear(y, p["head.weight"], p["head.bias"]), target).backward()
        optimizer.step()
    assert_weights(p)
