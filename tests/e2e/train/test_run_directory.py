"""lockstep replaces or deletes only what this very run wrote and has since bettered."""

import hashlib
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from safetensors.numpy import load_file

from harness import LOCKSTEP, Job, files_of, metric_rows, run, summary, train, wait_until
from scenarios import command, play

SMALL = "--dataset synthetic --limit-train-batches 3 --limit-val-batches 1 --threads 1".split()
SLOW = "--variant slow --seconds 0.02 --log-every-n-steps 1"


def attempt(run_dir, *flags):
    return run(LOCKSTEP, "train", "--run-dir", run_dir, *SMALL, *flags)


def results_of(run_dir):
    """All but the logs and the lock, which even a refused start writes."""
    files = files_of(run_dir).items()
    return {p: data for p, data in files if "logs" not in p.parts and p.name != ".lock"}


def weights_hash(file):
    tensors = load_file(file)
    return hashlib.sha256(b"".join(tensors[name].tobytes() for name in sorted(tensors))).hexdigest()


def weights_under(directory):
    return {weights_hash(file) for file in Path(directory).rglob("model.safetensors")}


@pytest.mark.parametrize("source", ["b", "b/checkpoints/best"])
@pytest.mark.parametrize("flags", [[], ["--seed", 2]])
def test_another_runs_checkpoint_cannot_take_over_a_run(source, flags):
    train("a", *SMALL, "--max-epochs", 2, "--seed", 1)
    train("b", *SMALL, "--max-epochs", 3, "--seed", 2)
    before = results_of("a")
    error = attempt("a", "--max-epochs", 7, "--ckpt-path", source, *flags).expect(2).err
    assert "a holds a run of its own" in error
    assert results_of("a") == before


def test_going_back_to_an_earlier_checkpoint_keeps_the_finished_model():
    finished = train("run", *SMALL, "--max-epochs", 4, "--save-top-k", -1)["weights_sha256"]
    earlier = "run/checkpoints/step-000000003"
    train("run", *SMALL, "--max-epochs", 2, "--ckpt-path", earlier)
    assert summary("run")["weights_sha256"] != finished
    assert finished in weights_under("run")


def test_going_back_leaves_no_gap_in_the_metrics():
    train("run", *SMALL, "--max-epochs", 3, "--save-top-k", -1)
    rows = metric_rows("run")
    train("run", *SMALL, "--max-epochs", 1, "--ckpt-path", "run/checkpoints/step-000000003")
    train("run", *SMALL, "--max-epochs", 3)
    assert [row["val_loss"] for row in metric_rows("run")] == [row["val_loss"] for row in rows]
    assert "no run directory" in attempt("run/checkpoints").expect(2).err


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_job_whose_directory_was_taken_over_writes_nothing(ranks):
    with Job(*command("fault", f"{SLOW} --max-epochs 20 --devices {ranks}")) as old:
        wait_until(Path("run/checkpoints/best").exists)  # The last thing that a save writes.
        family = [
            old.pid,
            *map(int, Path(f"/proc/{old.pid}/task/{old.pid}/children").read_text().split()),
        ]
        for pid in family:
            os.kill(pid, signal.SIGSTOP)
        shutil.rmtree("run")
        play("fault", "--seed 2").expect(0)
        before = files_of("run")
        for pid in family:
            os.kill(pid, signal.SIGCONT)
        assert "no longer this job's" in old.wait().expect(1).err
    assert files_of("run") == before


@pytest.mark.parametrize(
    "name", ["metrics.csv", "summary.json", "report.html", "model.safetensors"]
)
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_folder_with_the_users_own_results_is_refused(name, ranks):
    Path("mine").mkdir()
    Path("mine", name).write_text("a week's work\n")
    assert name in attempt("mine", "--max-epochs", 1, "--devices", ranks).expect(2).err
    assert files_of("mine") == {Path("mine", name): b"a week's work\n"}


def test_a_folder_with_other_files_may_hold_a_run():
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("kept")
    train("mine", *SMALL, "--max-epochs", 1)
    assert Path("mine/notes.txt").read_text() == "kept"


@pytest.mark.parametrize(
    "again",
    [
        "--max-epochs 2",
        "--max-epochs 2 --enable-checkpointing false",
        "--max-epochs 6 --seed 9 --enable-checkpointing false",
        "--max-epochs 9 --model-arch cnn",
    ],
)
@pytest.mark.parametrize("has_checkpoints", [True, False])
def test_a_model_that_has_no_checkpoint_is_kept(again, has_checkpoints):
    if has_checkpoints:
        train("run", *SMALL, "--max-epochs", 2, "--seed", 1)
    train("run", *SMALL, "--max-epochs", 6, "--seed", 1, "--enable-checkpointing", "false")
    before = results_of("run")
    attempt("run", *again.split()).expect(2)
    assert results_of("run") == before


@pytest.mark.parametrize("meddle", ["rm {}", "sed -i 2d {}", "truncate -s 0 {}", "mv {} ."])
def test_metrics_are_whole_whatever_is_done_to_their_file(meddle):
    flags = "--log-every-n-steps 1 --max-epochs 4"
    play("tracked", f"{flags} --run-dir untouched").expect(0)
    with Job(*command("tracked", f"{flags} --variant gated --at-step 25")) as job:
        wait_until(lambda: Path("run/metrics.csv").exists() and len(metric_rows("run")) == 24)
        assert not Path("run/summary.json").exists()
        subprocess.run(meddle.format("run/metrics.csv").split(), check=True)
        Path("go-25").touch()
        job.wait().expect(0)
    assert metric_rows("run") == metric_rows("untouched")


def usage_of(*words):
    """The bytes that a command reads, and its peak memory. A child of pytest would start with
    pytest's peak, so a small program stands between."""
    report = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(open('/proc/self/io').read().split()[1],"
        " resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
    )
    return [int(n) for n in run(sys.executable, "-c", report, *words).expect(0).out.split()[-2:]]


def test_keeping_every_checkpoint_costs_in_proportion():
    def bytes_read(saves):
        flags = f"--max-steps {saves} --checkpoint-every-n-steps 1 --save-top-k -1"
        return usage_of(*command("fault", f"{flags} --run-dir run-{saves}"))[0]

    least = bytes_read(1)
    assert bytes_read(120) - least < 1e5 + 3 * (bytes_read(60) - least)


def test_a_long_history_takes_memory_in_proportion():
    play("fault").expect(0)
    header, *_ = Path("run/metrics.csv").read_text().splitlines()
    _, usual = usage_of(*command("fault"))
    rows = "".join(
        f"{step},0{',0.123456789' * (header.count(',') - 1)}\n" for step in range(600_000)
    )
    Path("run/metrics.csv").write_text(f"{header}\n{rows}")
    assert usage_of(*command("fault"))[1] - usual < 4 * len(rows)


def draw_command(rng):
    """One of the things that people do, or do by mistake, in a few shared directories."""
    here, there = rng.choice("ab"), rng.choice("ab")
    file = rng.choice(["model.safetensors", "checkpoints/last/model.safetensors", "report.html"])
    extra = rng.choice(
        [
            [],
            [],
            ["--seed", rng.randrange(3)],
            ["--enable-checkpointing", "false"],
            ["--save-top-k", 0, "--keep-last", 1],
            ["--learning-rate", 0.01],
            ["--ckpt-path", rng.choice([there, "best", f"{there}/checkpoints/step-000000003"])],
            ["--init-weights", there],
            ["--model-output", there],
        ]
    )
    fit = ["train", *SMALL, "--run-dir", here, "--max-epochs", rng.randint(1, 4), *extra]
    trial = [sys.executable, "-c", "print('loss', 1)"]
    others = [
        ["export", here, f"{there}/{file}"],
        ["predict", "--model", here, "--output", f"{there}/{file}", "grey.png"],
        ["report", here, "--output", f"{there}/{file}"],
        ["sweep", "--sweep-dir", here, "--param", "x=1,2", "--metric", "loss", "--", *trial],
    ]
    return fit if rng.random() < 0.7 else rng.choice(others)


@pytest.mark.parametrize(
    "seed", [1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 11))]
)
def test_no_sequence_of_commands_loses_a_finished_model(seed):
    rng = random.Random(seed)
    Image.new("L", (28, 28)).save("grey.png")
    finished = [
        (name, train(name, *SMALL, "--max-epochs", 2, "--seed", ord(name))) for name in "ab"
    ]
    history = []
    for _ in range(14):
        words = draw_command(rng)
        result = run(LOCKSTEP, *words)
        history.append((" ".join(map(str, words)), result.status))
        assert result.status in (0, 2), (history, result.err)
        if words[0] == "train" and result.status == 0:
            name = words[words.index("--run-dir") + 1]
            now = summary(name)
            finished = [
                (where, then)
                for where, then in finished
                if (where, then["seed"]) != (name, now["seed"]) or then["step"] >= now["step"]
            ]
            finished.append((name, now))
        assert {then["weights_sha256"] for _, then in finished} <= weights_under("."), history
