"""What `predict`, `export`, `report` and --model-output may replace, and which weights they use."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.numpy import load_file

from colour_folders import predict, write_colours
from harness import LOCKSTEP, run, summary, train

TINY = ["--model-arch=mlp", "--image-size=2", "--threads=1"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """`a` has run its length. `early` was validated on swapped classes, so its first epoch is its
    best, and it stopped after its third."""
    root = tmp_path_factory.mktemp("outputs")
    write_colours(root / "p", {"x": 2, "y": 2})
    write_colours(root / "swapped", {"y": 2, "x": 2})
    folder = ["--train-images", root / "p", *TINY]
    train(root / "a", *folder, "--max-epochs=2", "--seed=1", "--model-output", root / "a-out")
    early = ["--valid-images", root / "swapped", "--early-stopping-patience=2", "--seed=2"]
    early += ["--run-dir", root / "early", "--model-output", root / "early-out"]
    (root / "said").write_text(run(LOCKSTEP, "train", *folder, *early).expect(0).out)
    full = {"pytorch-lightning_version": "2.0.0", "state_dict": {"w": torch.ones(1)}}
    torch.save(full | {"optimizer_states": [{}]}, root / "full.ckpt")
    torch.save(torch.nn.Linear(1, 1).state_dict(), root / "theirs.pt")
    (root / "labels.csv").write_text("path,class_1,probability_1,checked\n")
    (root / "page.html").write_text("<html>mine</html>")
    (root / "link.csv").symlink_to("p/x/0.png")
    return root


@pytest.fixture
def here(made):
    shutil.copytree(made, ".", symlinks=True, dirs_exist_ok=True)


def files():
    paths = (path for path in Path().rglob("*") if path.is_file() and path.parts[0] != "new")
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in paths}


def same_weights(one, other):
    one, other = load_file(one), load_file(other)
    return all((one[name] == other[name]).all() for name in one)


@pytest.mark.parametrize(
    "command",
    [
        "predict --model a --output p/x/0.png swapped",
        "predict --model a --output link.csv p",
        "predict --model a --output labels.csv p",
        "predict --model a --output a/metrics.csv p",
        "predict --model a/checkpoints/last --output a/checkpoints/last/model.safetensors p",
        "report a --output a/model.safetensors",
        "report a --output page.html",
        "export a early/model.safetensors",
        "export a early-out/model.safetensors",
        "export a a/checkpoints/last/new.pt",
        "export a full.ckpt",
        "export a theirs.pt",
        "train --train-images p --model-arch mlp --run-dir new --model-output a",
        "train --train-images p --model-arch mlp --run-dir new --model-output a-out",
    ],
)
@pytest.mark.usefixtures("here")
def test_only_force_replaces_what_is_not_an_earlier_output(command):
    before = files()
    assert "--force" in run(LOCKSTEP, *command.split()).expect(2).err
    assert files() == before
    assert not Path("new/checkpoints").exists()
    run(LOCKSTEP, *command.split(), "--force").expect(0)
    assert files() != before


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("predict p --model {} --output {}", "a/rows.csv"),
        ("predict p --logits --model {} --output {}", "rows.jsonl"),
        ("report {} --output {}", "a/report.html"),
        ("export {} {}", "a/model.pt"),
        ("export {} {}", "model.ckpt"),
        ("export {} {}", "model.safetensors"),
    ],
)
@pytest.mark.usefixtures("here")
def test_an_earlier_output_or_an_empty_file_is_replaced(command, output):
    Path(output).write_bytes(b"")
    seen = set()
    for source in ("a", "early"):
        run(LOCKSTEP, *command.format(source, output).split()).expect(0)
        seen.add(Path(output).read_bytes())
    assert len(seen) == 2


@pytest.mark.usefixtures("here")
def test_predictions_with_the_users_notes_are_kept():
    command = [LOCKSTEP, "predict", "p", "--model", "a", "--output", "rows.jsonl"]
    run(*command).expect(0)
    noted = Path("rows.jsonl").read_text().removesuffix("}\n") + ',"checked":true}\n'
    Path("rows.jsonl").write_text(noted)
    run(*command).expect(2)
    assert Path("rows.jsonl").read_text() == noted


@pytest.mark.usefixtures("here")
def test_a_run_replaces_its_own_model_output():
    flags = ["--train-images", "p", *TINY, "--model-output"]
    train("a", *flags, "a-out", "--max-epochs=3")
    assert same_weights("a-out/model.safetensors", "a/model.safetensors")
    assert train("a", *flags, "a", "--max-epochs=4")["step"] == 4


@pytest.mark.usefixtures("here")
def test_a_run_that_stopped_early_ships_its_best_weights():
    best, last = (f"early/checkpoints/step-00000000{step}/model.safetensors" for step in (1, 3))
    assert summary("early")["step"] == 3
    assert same_weights("early/model.safetensors", last)
    assert same_weights("early-out/model.safetensors", best)
    assert predict("early", "p") == predict(best, "p") != predict(last, "p")

    Path("early/checkpoints/best").unlink()  # As in a download from a blob store.
    exported = run(LOCKSTEP, "export", "early", "best.safetensors").expect(0)
    assert same_weights("best.safetensors", best)
    predicted = run(LOCKSTEP, "predict", "--model", "early", "p").expect(0)
    for said in (Path("said").read_text(), exported.out, predicted.err):
        assert "step 1, the best by val_loss" in said
    assert "the best step, 1" in run(LOCKSTEP, "inspect", "early").expect(0).out

    hparams = json.loads(Path("early/hparams.json").read_text())
    Path("early/hparams.json").write_text(json.dumps(hparams | {"monitor-mode": "max"}))
    assert "step 3, the run's final" in run(LOCKSTEP, "export", "early", "last.pt").expect(0).out


@pytest.mark.usefixtures("here")
def test_a_run_that_ran_its_length_ships_its_final_weights():
    train("long", "--train-images", "p", "--valid-images", "swapped", *TINY, "--max-epochs=3")
    exported = run(LOCKSTEP, "export", "long", "final.safetensors").expect(0)
    assert "step 3, the run's final weights" in exported.out
    assert same_weights("final.safetensors", "long/model.safetensors")
