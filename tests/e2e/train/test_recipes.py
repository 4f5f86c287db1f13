"""Schedules, weight averaging, the choice of batches, and tensors from files."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn, optim
from torch.nn import functional as F
from torch.optim import lr_scheduler, swa_utils

from harness import files_of, metric_rows, summary
from scenarios import last_told, play, told

FOUR_EPOCHS = "--samples 40 --global-batch-size 8 --max-epochs 4"


class Recipe(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.block, self.head = nn.Linear(4, 8), nn.Linear(8, 8), nn.Linear(8, 1)
        self.norm = nn.BatchNorm1d(4)

    def forward(self, x):
        return self.head(self.block(self.hidden(self.norm(x)).tanh()).tanh())


def rows(count):
    x = (torch.arange(count * 4).double().square() * 0.37).sin().view(count, 4)
    return x.float(), x.sum(1, True).tanh().float()


def train_in_pytorch(variant):
    """The weights that it ships after each epoch, with their validation loss."""
    model = Recipe()
    model.load_state_dict(load_file("first.safetensors"))
    sgd = optim.SGD(model.parameters(), 0.1)
    optimizer = optim.AdamW(model.parameters(), 0.02) if variant == "ema" else sgd
    schedule = {
        "ema": lambda: lr_scheduler.OneCycleLR(optimizer, 0.02, 20),
        "swa": lambda: lr_scheduler.OneCycleLR(optimizer, 0.1, 20, pct_start=0.4),
        "linear": lambda: lr_scheduler.LinearLR(optimizer, 0.5, 0.1, 15),
        "function": lambda: lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step // 5)),
    }[variant]()
    blend = swa_utils.get_ema_avg_fn(0.8) if variant == "ema" else swa_utils.get_swa_avg_fn()
    average = swa_utils.AveragedModel(model, avg_fn=blend, use_buffers=True)
    epochs = []
    for epoch in range(4):
        model.train().hidden.bias.requires_grad_(epoch > 0)
        for x, y in zip(*(part.split(8) for part in rows(40)), strict=True):
            optimizer.zero_grad()
            F.mse_loss(model(x), y).backward()
            optimizer.step()
            schedule.step()
            if variant == "ema":
                average.update_parameters(model)
        if variant == "swa" and epoch > 0:
            average.update_parameters(model)
        shipped = (average.module if average.n_averaged else model).eval()
        weights = {name: tensor.clone() for name, tensor in shipped.state_dict().items()}
        epochs.append((weights, F.mse_loss(shipped(rows(7)[0]), rows(7)[1]).item()))
    return epochs


def assert_weights(file, expected):
    found = load_file(file)
    for name in expected.keys() - {"norm.num_batches_tracked"}:
        torch.testing.assert_close(found[name], expected[name], atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("variant", "flags"),
    [
        *((variant, "") for variant in ("ema", "swa", "linear", "function")),
        ("ema", "--devices 2 --sync-batchnorm --strategy fsdp"),
        ("swa", "--devices 2 --sync-batchnorm --strategy zero1"),
    ],
)
def test_schedules_and_averages_are_pytorchs(variant, flags):
    play("recipe", f"--variant {variant} {FOUR_EPOCHS} --shuffle false {flags}").expect(0)
    epochs = train_in_pytorch(variant)
    losses = [float(row["val_loss"]) for row in metric_rows("run") if row["val_loss"]]
    assert losses == pytest.approx([loss for _, loss in epochs], abs=1e-5)
    for file in ("run/model.safetensors", *Path().glob("rank*.safetensors")):
        assert_weights(file, epochs[-1][0])
    assert_weights("run/checkpoints/best/model.safetensors", min(epochs, key=lambda e: e[1])[0])


@pytest.mark.also_on_gpus(slow=True)
@pytest.mark.parametrize(("variant", "strategy"), [("ema", "fsdp"), ("swa", "ddp")])
def test_they_resume_exactly(variant, strategy):
    flags = f"--variant {variant} {FOUR_EPOCHS} --devices 2 --strategy {strategy}"
    play("recipe", f"{flags} --run-dir whole").expect(0)
    for step in (4, 14):
        play("recipe", f"{flags} --checkpoint-every-n-steps 1 --seconds 0 --at-step {step}").expect(
            1
        )
    for _ in range(2):  # The second has no step left, and must ship the same.
        play("recipe", f"{flags} --seconds 1 --at-step 0").expect(0)
        assert summary("run")["weights_sha256"] == summary("whole")["weights_sha256"]
    assert metric_rows("run") == metric_rows("whole")


def test_the_average_is_the_same_bits_on_any_ranks_and_strategy():
    flags = f"--variant ema {FOUR_EPOCHS} --deterministic"
    play("recipe", f"{flags} --run-dir one").expect(0)
    play("recipe", f"{flags} --devices 3 --strategy fsdp").expect(0)
    assert summary("run")["weights_sha256"] == summary("one")["weights_sha256"]


def test_a_resume_names_an_average_that_is_gone_and_keeps_the_model():
    play("recipe", "--variant swa --max-steps 25").expect(0)
    shipped = summary("run")["weights_sha256"]
    refusal = play("recipe", "--variant linear --max-steps 25").expect(2).err
    assert "the weight averaging was (decay=none interval=epoch start=1) and is now none" in refusal
    accepting = "--accept-change weight-averaging,schedule,optimizer"
    play("recipe", f"--variant linear --max-steps 25 {accepting}").expect(0)
    assert summary("run")["weights_sha256"] == shipped


def test_a_resume_logs_the_images_and_texts_of_an_unbroken_run():
    def media(run_dir):
        return {
            path.relative_to(run_dir): data for path, data in files_of(f"{run_dir}/media").items()
        }

    flags = "--max-epochs 3 --checkpoint-every-n-steps 2 --at-rank 0 --at-step 8"
    play("illustrated", f"{flags} --run-dir whole").expect(0)
    play("illustrated", f"{flags} --variant kill").expect(-9)
    play("illustrated", f"{flags} --variant whole").expect(0)
    assert summary("run")["resumed_from_step"] > 0
    assert media("run") == media("whole")


def test_drop_last_leaves_out_only_the_short_training_batch():
    flags = "--samples 11 --max-epochs 2 --num-sanity-val-steps 0 --drop-last"
    seen = told(play("seen-batches", flags).expect(0))
    assert [len(batch) for batch in seen["train"]] == [4] * 4
    assert [len(batch) for batch in seen["validation"]] == [4, 4, 3] * 2
    refusal = play("seen-batches", "--samples 3 --drop-last --run-dir few").expect(2).err
    assert "a batch takes 4 samples and there are 3" in refusal


def test_overfitting_takes_the_same_mixed_batches_in_every_epoch():
    flags = "--max-epochs 3 --num-sanity-val-steps 0 --overfit-batches 2"
    seen = told(play("seen-batches", flags).expect(0))
    assert seen["train"] == seen["train"][:2] * 3
    assert seen["train"][0] != [0, 1, 2, 3]  # Sorted data would give one class.
    assert len(seen["validation"]) == 6


def test_a_short_run_has_a_curve_and_a_finished_one_says_how_to_go_on():
    play("fault").expect(0)
    assert [row["step"] for row in metric_rows("run")] == [str(step) for step in range(1, 11)]
    assert "has reached --max-epochs 1; raise that to go on" in play("fault").expect(0).out
    assert len(json.loads(Path("run/run.json").read_text())["starts"]) == 2


ARRAY = np.arange(24).reshape(2, 3, 4)


@pytest.mark.parametrize(
    ("array", "type_name"),
    [
        (ARRAY.astype("float32"), "Float"),
        (np.asfortranarray(ARRAY.astype("float64")), "Double"),
        (ARRAY[0, 0].astype("uint8"), "Byte"),
        (ARRAY % 2 == 0, "Bool"),
        (np.array(7), "Long"),
    ],
)
def test_npy_files_load_as_numpy_saved_them(array, type_name):
    np.save("a.npy", array)
    expected = {"type": type_name, "shape": list(array.shape), "values": array.flatten().tolist()}
    assert last_told(play("tensor-file", "--variant a.npy").expect(0)) == expected


def test_a_safetensors_file_loads_and_other_files_are_explained():
    save_file({"x": torch.arange(3)}, "one.safetensors")
    loaded = last_told(play("tensor-file", "--variant one.safetensors").expect(0))
    assert loaded["values"] == [0, 1, 2]
    save_file({"x": torch.ones(1), "y": torch.ones(1)}, "two.safetensors")
    np.save("words.npy", np.array(["a"]))
    np.save("objects.npy", np.array([{}]))
    np.save("big.npy", ARRAY.astype(">f4"))
    np.savez("many.npz", x=ARRAY)
    np.save("cut.npy", ARRAY)
    Path("cut.npy").write_bytes(Path("cut.npy").read_bytes()[:-1])
    causes = {
        "two.safetensors": "holds 2 tensors",
        "words.npy": "'<U1'",
        "objects.npy": "'|O'",
        "big.npy": "'>f4'",
        "many.npz": "unzip it",
        "cut.npy": "incomplete",
    }
    for file, cause in causes.items():
        assert cause in play("tensor-file", f"--variant {file}").expect(2).err
