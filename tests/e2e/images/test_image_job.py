"""`lockstep train --train-images` and `lockstep predict`, as a user meets them."""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from colour_folders import predict, write_colours
from harness import LOCKSTEP, metric_rows, run, train

CLASSES = ["=1+1", "a, b", "é"]
CELLS = ["'=1+1", "a, b", "é"]
TINY_RESNET = ["--model-arch-pretrained=False", "--image-size=32", "--threads=1", "--seed=1"]
pytestmark = pytest.mark.also_on_gpus


@pytest.fixture(autouse=True)
def no_hub(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with train/, valid/ and run/, in which `cnn` has learnt the colours."""
    root = tmp_path_factory.mktemp("colours")
    write_colours(root / "train", dict.fromkeys(CLASSES, 16))
    write_colours(root / "valid", dict(zip(CLASSES, (3, 0, 4), strict=True)), seed=1)
    shutil.copy(root / "train" / CLASSES[1] / "0.png", root / "valid" / CLASSES[2] / "green.png")
    flags = "--model-arch cnn --image-size 8 --devices 2 --batch-size 4 --num-epochs 8 --seed 1"
    folders = ["--train-images", root / "train", "--valid-images", root / "valid"]
    train(root / "run", *folders, *flags.split())
    return root


def table(text):
    return list(csv.reader(io.StringIO(text)))


@pytest.mark.cpus_only
def test_the_tutorials_command_line():
    write_colours("train", {"a": 3, "b": 3})
    write_colours("valid", {"a": 1, "b": 2})
    flags = (
        "--train_images train --valid_images valid --batch_size 2 --num_workers 0 "
        "--prefetch_factor 4 --pin_memory True --non_blocking True --model_arch resnet18 "
        "--distributed_backend nccl --num_epochs 2 --enable_profiling False --local_rank 0 "
        "--learning_rate 0.01 --momentum 0.01 --model_output out/model --devices 2 --run-dir run"
    )
    result = run(LOCKSTEP, "train", *flags.split(), *TINY_RESNET).expect(0)
    assert result.err.splitlines() == [
        "warning: old spellings still work: --distributed-backend nccl is --backend nccl",
        "warning: this run is on CPUs, and does not use --distributed-backend nccl, --pin-memory, "
        "--non-blocking",
        "warning: --prefetch-factor is dropped, since --num-workers is 0",
    ]
    expected = {
        "nodes": 1,
        "instance_per_node": 2,
        "cuda_available": False,
        "cuda_device_count": 0,
        "distributed": True,
        "num_classes": 2,
        "num_epochs": 2,
        "model_param_count": 11.18,
        "optimizer": "sgd",
        "learning-rate": 0.01,
        "momentum": 0.01,
        "nesterov": True,
        "weight-decay": 1e-4,
        "augment": True,
        "backend": "auto",
    }
    recorded = json.loads(Path("run/hparams.json").read_text())
    assert {name: recorded[name] for name in expected} == expected
    rows = [row for row in metric_rows("run") if row["val_loss"]]
    assert [row["step"] for row in rows] == ["2", "4"]
    for row in rows:
        assert row["epoch_valid_acc"] == row["val_accuracy"]
        assert row["epoch_valid_loss"] == row["val_loss"]
        assert float(row["epoch_train_time"]) > 0 < float(row["epoch_train_loss"])
        assert float(row["epoch_train_acc"]) * 6 == pytest.approx(
            round(float(row["epoch_train_acc"]) * 6), abs=1e-4
        )
    weights = Path("run/model.safetensors").read_bytes()
    assert Path("out/model/model.safetensors").read_bytes() == weights

    # The recorded parameters serve as a config file, and a resume may change the ranks.
    longer = train("run", "--config", "run/hparams.json", "--num_epochs", 3, "--devices", 1)
    assert (longer["resumed_from_step"], longer["step"]) == (4, 6)


def test_an_augmented_run_resumes_to_the_same_weights_with_other_workers():
    write_colours("all", {"a": 6, "b": 6}, side=50)
    flags = ["--train-images", "all", "--valid-fraction", 0.25, "--batch-size", 4, *TINY_RESNET]
    whole = train("whole", *flags, "--max-steps", 4, "--num-workers", 0)
    train("parts", *flags, "--max-steps", 1, "--num-workers", -1, "--image-cache-mb", 1)
    parts = train("parts", *flags, "--max-steps", 4, "--num-workers", 3)
    assert (parts["resumed_from_step"], parts["weights_sha256"]) == (1, whole["weights_sha256"])
    plain = train("plain", *flags, "--max-steps", 4, "--augment", "False")
    assert plain["weights_sha256"] != whole["weights_sha256"]


def test_a_resnet_learns_synthetic_colours():
    flags = "--dataset synthetic --model-arch resnet18 --image-size 16 --batch-size 32 --seed 1"
    result = train("run", *flags.split(), "--max-steps", 30, "--limit-val-batches", 4)
    assert result["metrics"]["val_accuracy"] > 0.5


def test_reports_on_each_class(trained):
    assert table((trained / "run/confusion_matrix.csv").read_text()) == [
        ["class", *CELLS],
        [CELLS[0], "3", "0", "0"],
        [CELLS[1], "0", "0", "0"],
        [CELLS[2], "0", "1", "4"],
    ]
    assert table((trained / "run/class_accuracy.csv").read_text()) == [
        ["class", "samples", "correct", "accuracy"],
        [CELLS[0], "3", "3", "1"],
        [CELLS[1], "0", "0", ""],
        [CELLS[2], "5", "4", "0.8"],
    ]


def test_the_model_file_says_how_to_use_it(trained):
    with safe_open(trained / "run/model.safetensors", "numpy") as file:
        metadata = file.metadata()
    assert (metadata["architecture"], json.loads(metadata["classes"])) == ("cnn", CLASSES)
    assert json.loads(metadata["preprocessing"])["input_size"] == [3, 8, 8]


def test_predict_gives_the_same_rows_from_any_source_on_any_number_of_ranks(trained):
    images = sorted((trained / "valid").glob("*/?.png"), reverse=True)
    rows = predict(trained / "run", *images)
    assert [row["path"] for row in rows] == [str(image) for image in images]
    assert [row["classes"][0] for row in rows] == [image.parent.name for image in images]
    assert [sum(row["probabilities"]) for row in rows] == pytest.approx([1] * 7, abs=1e-5)

    run(LOCKSTEP, "export", trained / "run/checkpoints/last", "copy.safetensors").expect(0)
    others = predict("copy.safetensors", "--devices", 3, "--batch-size", 2, *images)
    for row, other in zip(rows, others, strict=True):
        assert (row["path"], row["classes"]) == (other["path"], other["classes"])
        assert row["probabilities"] == pytest.approx(other["probabilities"], abs=1e-5)
    assert [path.name for path in Path().iterdir()] == ["copy.safetensors"]


def test_predict_writes_csv_and_can_skip_bad_images(trained):
    shutil.copy(trained / "valid" / CLASSES[0] / "0.png", "@red.png")
    Path("bad.jpg").write_text("<html>")
    command = [LOCKSTEP, "predict", "--model", trained / "run", "--top-k", 1, "bad.jpg", "@red.png"]
    refused = run(*command).expect(2)
    assert (refused.out, "bad.jpg" in refused.last_lines) == ("", True)
    skipped = run(*command, "--skip-bad-images", "--output", "out/rows.csv").expect(0)
    assert "bad.jpg" in skipped.err
    header, row = table(Path("out/rows.csv").read_text())
    assert (header, row[:2]) == (["path", "class_1", "probability_1"], ["'@red.png", CELLS[0]])
    assert "would replace" in run(*command, "--output", "@red.png").expect(2).err


def test_skipped_images_are_listed():
    write_colours("train", {"a": 2, "b": 2})
    Path("train/b/empty.png").touch()
    train("run", "--train-images", "train", "--model-arch", "mlp", "--skip-bad-images")
    assert [row[0] for row in table(Path("run/skipped_images.csv").read_text())] == [
        "path",
        "train/b/empty.png",
    ]


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--train-images t --dataset mnist", 2, "--dataset"),
        ("--train-images t --valid-images t --valid-fraction 0.1", 2, "--valid-fraction"),
        ("--valid-images t", 2, "--train-images"),
        ("--train-images t --model-arch cnn --model-arch-pretrained True", 2, "ResNets"),
        ("--train-images t --model-arch resnet19", 2, "resnet18"),
        ("--train-images t --model-arch-pretrained t/a/0.png", 2, "neither safetensors"),
        ("--train-images t --model-arch-pretrained gone.pth", 2, "gone.pth"),
        ("--train-images t --model-file t/a/0.png", 2, "torch.jit.script"),
        ("--train-images t --model-output t/a/0.png/out", 1, "0.png/out"),
        ("--train-images t", 1, "--prepare-only"),
    ],
)
def test_bad_input_gets_one_message(flags, status, words):
    write_colours("t", {"a": 1, "b": 1})
    result = run(LOCKSTEP, "train", *flags.split()).expect(status)
    assert result.err.count("error:") == result.err.count("fix:") == 1
    assert words in result.err


def test_a_checkpoints_model_file_predicts_by_itself(trained):
    shutil.copy(trained / "run/checkpoints/last/model.safetensors", "copied.safetensors")
    image = trained / "valid" / CLASSES[0] / "0.png"
    rows = [
        run(LOCKSTEP, "predict", "--model", model, image).expect(0).out
        for model in (trained / "run", "copied.safetensors")
    ]
    assert rows[0] == rows[1]


@pytest.mark.also_on_gpus(slow=True)
def test_normalisation_outlives_the_file_that_gave_it():
    write_colours("train", {"a": 2, "b": 2})
    flags = ["--train-images", "train", "--image-size=32", "--seed=1", "--num-epochs=1"]
    train("source", *flags, "--model-arch-pretrained=False")
    Path("hub-like").mkdir()
    save_file(load_file("source/model.safetensors"), "hub-like/w.safetensors")
    config = {"pretrained_cfg": {"mean": [0.5] * 3, "std": [0.25] * 3}}
    Path("hub-like/config.json").write_text(json.dumps(config))
    tune = [*flags, "--model-arch-pretrained", "hub-like/w.safetensors"]
    train("run", *tune)
    shutil.rmtree("hub-like")
    assert train("run", *tune, "--num-epochs", 2)["resumed_from_step"] == 1

    Path("train/a").rename("train/z")
    again = run(LOCKSTEP, "train", *flags, "--init-weights", "run", "--run-dir", "again")
    assert "other classes" in again.expect(0).err
    for run_dir in ("run", "again"):
        with safe_open(f"{run_dir}/model.safetensors", "numpy") as model:
            assert json.loads(model.metadata()["preprocessing"])["std"] == [0.25] * 3
