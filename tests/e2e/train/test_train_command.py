"""`lockstep train` and the examples, as a user meets them."""

import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness import BUILD, LOCKSTEP, metric_rows, require, run, summary, train, weight_distance
from idx_files import write_mnist


def test_the_run_directory():
    flags = "--dataset synthetic --devices 2 --max-epochs 3 --log-every-n-steps 40 --seed 1"
    result = train("run", *flags.split())
    assert (result["status"], result["step"], result["epoch"]) == ("finished", 192, 3)
    assert (result["world_size"], result["resumed_from_step"]) == (2, 0)
    assert result["metrics"]["val_accuracy"] > 0.9
    assert result["samples_per_second"] > 0
    assert [int(row["step"]) for row in metric_rows("run")] == [40, 64, 80, 120, 128, 160, 192]
    assert "pid " in Path("run/logs/rank-1.log").read_text().splitlines()[0]
    assert Path("run/checkpoints/best").is_symlink()
    assert Path("run/checkpoints/last").resolve().name == "step-000000192"

    again = train("again", "--config", "run/hparams.json")
    assert again["weights_sha256"] == result["weights_sha256"]
    assert "does not use" not in Path("again/logs/rank-0.log").read_text()


def test_fashion_mnist():
    require(Path("/usr/share/datasets/fashion-mnist").is_dir(), "Debian's dataset-fashion-mnist")
    result = train("run", "--devices", 2, "--max-epochs", 2, "--lr-schedule", "cosine", "--seed", 1)
    assert result["step"] == 2 * 469
    assert result["metrics"]["val_accuracy"] > 0.83


@pytest.mark.parametrize("architecture", ["mlp", "cnn"])
def test_cifar10(architecture):
    records = np.random.default_rng(0).integers(0, 10, (8, 3073), dtype=np.uint8)
    for name in [f"data_batch_{number}" for number in range(1, 6)] + ["test_batch"]:
        Path(f"{name}.bin").write_bytes(records.tobytes())
    flags = f"--dataset cifar10 --data-dir . --model-arch {architecture} --batch-size 16"
    assert train("run", *flags.split(), "--max-epochs", 1)["step"] == 3


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--learning-rate fast", ["--learning-rate", "fast"]),
        ("--max-epoch 3", ["--max-epochs"]),
        ("--config bad.yaml", ["bad.yaml"]),
        ("--dataset mnist --data-dir cut", ["train-images-idx3-ubyte"]),
        ("--dataset mnist --data-dir nowhere", ["nowhere"]),
        ("--dataset synthetic --deterministic --batch-size 4", ["--global-batch-size"]),
        ("--dataset synthetic --val-check-interval 999", ["999"]),
    ],
)
def test_bad_input_gets_one_message(flags, words):
    Path("bad.yaml").write_text("max_epochs: [1\n")
    write_mnist("cut", train=10, test=10)
    os.truncate("cut/train-images-idx3-ubyte", 1000)
    result = run(LOCKSTEP, "train", "--devices", 3, *flags.split()).expect(2)
    assert result.err.count("error:") == result.err.count("fix:") == 1
    assert all(word in result.err for word in words)


def test_help_version_and_a_mistyped_command():
    assert "--model-arch" in run(LOCKSTEP, "train", "--help").expect(0).out
    assert run(LOCKSTEP, "--version").expect(0).out.startswith("lockstep 0.")
    assert "'train'" in run(LOCKSTEP, "trian").expect(2).err


def test_a_bar_is_drawn_on_a_terminal_alone():
    command = [LOCKSTEP, "train", "--dataset", "synthetic", "--devices", "2", "--max-epochs", "8"]
    reader, terminal = pty.openpty()
    with subprocess.Popen(command, stdout=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        screen = b""
        with pytest.raises(OSError, match="Input/output"):  # How a terminal's end is seen.
            while True:
                screen += os.read(reader, 65536)
    os.close(reader)
    assert process.returncode == 0
    assert b"\r\x1b[K" in screen
    assert screen.count(b"fc1") == 1
    assert "\x1b" not in run(*command).expect(0).out


def test_the_regressor_example():
    run(BUILD / "bin" / "regressor", "--devices", 2, "--seed", 1, "--run-dir", "run").expect(0)
    assert summary("run")["metrics"]["val_loss"] < 1e-3


def test_the_pair_matcher_example_has_one_auroc_on_any_number_of_ranks():
    for ranks in (1, 3):
        flags = f"--devices {ranks} --run-dir {ranks} --seed 1 --deterministic --max-epochs 4"
        run(BUILD / "bin" / "pair_matcher", *flags.split()).expect(0)
    assert summary("1")["metrics"] == summary("3")["metrics"]
    assert summary("1")["metrics"]["val_auroc"] > 0.9


def test_the_transformer_example_weighs_its_loss_by_characters():
    Path("text").write_text("".join("ab" * (1 + line % 13) + "\n" for line in range(200)))
    for ranks in (1, 3):
        flags = f"--devices {ranks} --run-dir {ranks} --seed 1 --global-batch-size 12 --text text"
        run(BUILD / "bin" / "char_transformer", *flags.split(), "--max-steps", 40).expect(0)
    one, three = summary("1")["metrics"], summary("3")["metrics"]
    assert one == pytest.approx(three, abs=1e-5)
    assert one["val_loss"] < 2.5  # From ln 256 = 5.5.
    # Adam turns the rounding noise of a gradient that should be zero into whole steps.
    assert weight_distance("1", "3") < 1e-3
