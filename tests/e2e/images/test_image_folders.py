"""`lockstep train` on folders as people really have them."""

import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open

from colour_folders import predict, write_colours
from harness import LOCKSTEP, Job, free_port, run, summary, train

SMALL = "--model-arch mlp --image-size 8 --augment true --global-batch-size 4 --seed 3 --threads 1"
FLAGS = [*SMALL.split(), "--max-epochs", 2]
pytestmark = pytest.mark.also_on_gpus(slow=True)


def folders(root):
    return ["--train-images", f"{root}/train", "--valid-images", f"{root}/valid", *FLAGS]


def write_set(root):
    write_colours(f"{root}/train", {"a": 7, "b": 7, "c": 6})
    write_colours(f"{root}/valid", {"a": 2, "b": 2, "c": 3}, seed=1)


def table(file):
    with open(file, newline="") as rows:
        return list(csv.DictReader(rows))


def validated(run_dir):
    return {row["class"]: int(row["samples"]) for row in table(f"{run_dir}/class_accuracy.csv")}


def outcome(result):
    return result["weights_sha256"], result["metrics"]["val_loss"], result["step"]


def half_a_jpeg(file):
    Image.open("clean/train/a/0.png").resize((200, 200)).save(file)
    Path(file).write_bytes(Path(file).read_bytes()[: Path(file).stat().st_size // 2])


def test_odd_files_train_validate_and_predict_as_their_upright_rgb_twins_do():
    noise = np.random.default_rng(0).integers(0, 256, (12, 15, 3), np.uint8)
    rgb = Image.fromarray(noise)
    exif = Image.Exif()
    exif[0x0112] = 6
    kinds = {
        "a/A.JPEG": (rgb, {}),
        "a/cmyk.jpg": (rgb.convert("CMYK"), {}),
        "a/grey.jpg": (rgb.convert("L"), {}),
        "a/progressive.jpg": (rgb, {"progressive": True}),
        "a/sideways.jpg": (rgb, {"exif": exif}),
        "é b/alpha.png": (rgb.convert("RGBA"), {}),
        "é b/deep.png": (Image.fromarray(noise[..., 0] * np.uint16(257)), {}),
        "é b/disguised.jpg": (rgb, {"format": "PNG"}),
        "é b/palette.png": (rgb.convert("P"), {}),
        "é b/web.webp": (rgb, {}),
    }
    for name, (image, options) in kinds.items():
        for root in ("odd", "plain"):
            Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        image.save(f"odd/{name}", **options)
        twin = Image.fromarray(noise[..., 0]) if "deep" in name else Image.open(f"odd/{name}")
        twin = twin.rotate(-90 if "sideways" in name else 0, expand=True)
        twin.convert("RGB").save(f"plain/{name}.png")

    odd, plain = (
        train(f"{root}-run", "--train-images", root, "--valid-images", root, *FLAGS)
        for root in ("odd", "plain")
    )
    assert outcome(odd) == outcome(plain)
    rows = predict("odd-run", "odd", "plain")
    assert len(rows) == 20
    for row, twin in zip(rows[:10], rows[10:], strict=True):
        assert row["probabilities"] == pytest.approx(twin["probabilities"], abs=1e-5)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("train/a/half.jpg", None, "truncated"),
        ("train/b/empty.png", b"", "empty"),
        ("valid/c/page.jpg", b"<html>404</html>", "HTML"),
        ("train/c/1.jxl", b"\xff\x0a" + bytes(40), "JPEG XL, is not supported"),
    ],
)
def test_a_bad_image_stops_every_rank_with_its_path(name, content, reason):
    write_set("clean")
    if content is None:
        half_a_jpeg(f"clean/{name}")
    else:
        Path("clean", name).write_bytes(content)
    result = run(LOCKSTEP, "train", *folders("clean"), "--devices", 2, "--num-workers", 1).expect(2)
    assert f"clean/{name}: " in result.last_lines
    assert reason in result.last_lines.split(f"clean/{name}: ")[1]
    assert "--skip-bad-images" in result.last_lines


def test_skipping_bad_images_gives_the_clean_run_across_ranks_and_a_resume():
    write_set("clean")
    shutil.copytree("clean", "dirty")
    half_a_jpeg("dirty/train/a/3-half.jpg")
    Path("dirty/train/aa").mkdir()
    Path("dirty/train/aa/empty.png").touch()
    Path("dirty/valid/b/0-page.jpg").write_text("<html>")
    clean = train("clean-run", *folders("clean"), "--deterministic")

    flags = [*folders("dirty"), "--deterministic", "--skip-bad-images", "--run-dir", "run"]
    first = run(LOCKSTEP, "train", *flags, "--devices", 3, "--max-steps", 3).expect(0)
    run(LOCKSTEP, "train", *flags, "--devices", 2, "--max-steps", 10).expect(0)
    assert summary("run")["resumed_from_step"] == 3
    assert outcome(summary("run")) == outcome(clean)
    assert validated("run") == {"a": 2, "b": 2, "c": 3}
    bad = ["dirty/train/a/3-half.jpg", "dirty/train/aa/empty.png", "dirty/valid/b/0-page.jpg"]
    assert [row["path"] for row in table("run/skipped_images.csv")] == bad
    assert [first.err.count(path) for path in bad] == [1, 1, 1]
    assert "skipped 2 of 22 images" in first.err


def test_clutter_changes_nothing():
    write_set("clean")
    for file in sorted(Path("clean").rglob("*.png"), reverse=True):
        copy = Path("messy", *file.parts[1:])
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    for place in ("train", "train/a", "valid", "valid/c"):
        shutil.copytree("clean/train/b", f"messy/{place}/.ipynb_checkpoints")
        for name in ("._a.jpg", ".DS_Store", "notes.txt"):
            Path("messy", place, name).write_text("clutter")
    Path("messy/train/afterthought").mkdir()
    Path("messy/train/b/loop").symlink_to("..")

    clean = train("clean-run", *folders("clean"), "--devices", 2)
    result = run(LOCKSTEP, "train", *folders("messy"), "--devices", 2, "--run-dir", "run").expect(0)
    assert outcome(summary("run")) == outcome(clean)
    assert result.err.count("afterthought") == 1


def test_a_root_without_class_folders_is_shown_the_layout():
    write_set("clean")
    result = run(LOCKSTEP, "train", "--train-images", "clean/train/a", *FLAGS, "--devices", 2)
    assert result.expect(2).err.count("clean/train/a/cat/001.jpg") == 1


def test_validation_classes_are_matched_by_name():
    write_set("clean")
    for file in Path("clean/valid/b").iterdir():
        file.unlink()
    train("run", *folders("clean"))
    assert validated("run") == {"a": 2, "b": 0, "c": 3}
    with safe_open("run/model.safetensors", "np") as model:
        assert json.loads(model.metadata()["classes"]) == ["a", "b", "c"]

    Path("clean/valid/c").rename("clean/valid/d")
    result = run(LOCKSTEP, "train", *folders("clean"), "--run-dir", "other", "--devices", 2)
    assert "'d'" in result.expect(2).last_lines
    assert not list(Path("other").glob("checkpoints/*"))


def metadata(run_dir, key):
    with safe_open(f"{run_dir}/model.safetensors", "np") as model:
        return json.loads(model.metadata()[key])


def test_class_names_are_told_apart_and_matched_whatever_their_encoding():
    acute, grave = (os.fsdecode(name.encode("cp1252")) for name in ("pré", "prè"))
    composed, decomposed = "caf\u00e9", "cafe\u0301"
    write_colours("set/train", {composed: 3, acute: 3, grave: 3})
    write_colours("set/train", {decomposed: 2})
    write_colours("set/valid", {decomposed: 1, acute: 2, grave: 3})
    train("run", *folders("set"))
    assert metadata("run", "classes") == [composed, r"pr\xe8", r"pr\xe9"]
    assert validated("run") == {composed: 1, r"pr\xe8": 3, r"pr\xe9": 2}


def write_deep(root, ranges, count, extension="tif", kind=np.uint16):
    """Noise, so that the classes differ in nothing but brightness."""
    random = np.random.default_rng(count)
    for name, (low, high) in ranges.items():
        Path(root, name).mkdir(parents=True)
        for index in range(count):
            values = random.uniform(low, high, (16, 16)).astype(kind)
            Image.fromarray(values).save(Path(root, name, f"{index}.{extension}"))


@pytest.mark.parametrize(
    ("extension", "kind", "dim", "bright"),
    [
        ("tif", np.uint16, (260, 300), (327, 367)),
        ("png", np.uint16, (30000, 30040), (30060, 30100)),
        ("tif", np.float32, (-3e-4, -2e-4), (-1e-4, 0)),
    ],
)
def test_deep_classes_that_differ_only_in_brightness_are_told_apart(extension, kind, dim, bright):
    write_deep("set/train", {"bright": bright, "dim": dim}, 12, extension, kind)
    write_deep("set/valid", {"dim": dim}, 4, extension, kind)
    write_deep("new", {"bright": bright}, 2, extension, kind)
    result = train("run", *folders("set"), "--max-epochs", 6, "--devices", 2)
    assert result["metrics"]["val_accuracy"] == 1
    span = bright[1] - dim[0]
    expected = pytest.approx([dim[0], bright[1]], abs=span / 20)
    assert metadata("run", "preprocessing")["value_range"] == expected
    rows = predict("run", "new", "set/valid")
    assert [row["classes"][0] for row in rows] == 2 * ["bright"] + 4 * ["dim"]
    losses = [-np.log(row["probabilities"][0]) for row in rows[2:]]
    assert np.mean(losses) == pytest.approx(result["metrics"]["val_loss"], abs=1e-4)


def test_starting_weights_keep_their_value_range():
    write_deep("first", {"a": (260, 300), "b": (327, 367)}, 4)
    write_deep("second", {"a": (280, 300), "b": (327, 340)}, 4)
    train("one", "--train-images", "first", *FLAGS)
    train("two", "--train-images", "second", *FLAGS, "--init-weights", "one/model.safetensors")
    ranges = [metadata(run_dir, "preprocessing")["value_range"] for run_dir in ("one", "two")]
    assert ranges[0] == ranges[1]


@pytest.mark.cpus_only
def test_ranks_with_copies_of_their_own():
    def on_two_nodes(run_dir):
        meeting = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
        command = [LOCKSTEP, "train", *folders("data"), "--run-dir", run_dir]
        with (
            Job(*command, env=meeting | {"RANK": 0}, cwd="one") as first,
            Job(*command, env=meeting | {"RANK": 1}, cwd="two") as second,
        ):
            return first.wait(), second.wait()

    write_set("one/data")
    write_set("two/data")
    assert [result.status for result in on_two_nodes("same")] == [0, 0]

    Path("two/data/train/b/3.png").unlink()
    first, second = on_two_nodes("different")
    assert (first.status, second.status) == (2, 2)
    assert "rank 0: 20 images; rank 1: 19 images, without b/3.png" in first.err + second.err
