"""The loggers and the record of a run, read back by a real MLflow server and by TensorBoard."""

import csv
import hashlib
import json
import math
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from colour_folders import predict
from harness import LOCKSTEP, SGD_MLP, Job, metric_rows, run, summary, train, wait_until
from scenarios import command, play
from sweeping import SWEEP, leaderboard
from tracking_peers import MlflowServer, Relay, csv_curves, read_with

EVERY_STEP = "--log-every-n-steps 1 --logger csv,tensorboard,mlflow"
ODD_NAME = "=a,\"b\" <script>'損失'"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with MlflowServer(tmp_path_factory.mktemp("mlflow")) as started:
        started.start()
        yield started


def logging_to(server, experiment):
    return {"MLFLOW_TRACKING_URI": server.uri, "MLFLOW_EXPERIMENT_NAME": experiment}


def assert_tensorboard_has_the_csv(run_dir):
    read = read_with("tensorboard", run_dir)
    curves = csv_curves(run_dir)
    assert read["scalars"].keys() == curves.keys()
    for name, curve in curves.items():
        steps, values = zip(*read["scalars"][name], strict=True)
        assert list(steps) == read["plugin_steps"][name] == [step for step, _ in curve]
        assert values == pytest.approx([value for _, value in curve], rel=1e-6, nan_ok=True)
    return read


@pytest.mark.slow
def test_a_two_rank_run_arrives_whole_though_the_server_is_away_in_the_middle(server):
    flags = f"{EVERY_STEP} --devices 2 --max-steps 30 --variant gated --at-step 10"
    words = command("tracked", f"{flags} --register-model-as net")
    with Relay(server.port) as relay, Job(*words, env=logging_to(relay, "outage")) as job:
        wait_until(lambda: "MLflow run: " in job.so_far().out, 120)
        relay.is_cut = True
        Path("go-10").touch()
        wait_until(lambda: "cannot log to MLflow" in job.so_far().err)
        wait_until(lambda: metric_rows("run")[-1]["step"] == "19")
        live = read_with("tensorboard", "run")
        assert live["pandas_columns"] == ["step", "epoch", "train_loss", "late", "val_loss"]
        assert live["scalars"]["late"][-1] == [19, 19]
        relay.is_cut = False
        Path("go-20").touch()
        Path("go-30").touch()
        result = job.wait().expect(0)
    assert result.err.count("warning") == 1
    assert "late" not in result.out

    (logged,) = read_with("mlflow", server.uri, "outage")
    assert (logged["name"], logged["status"]) == ("run", "FINISHED")
    assert logged["metrics"] == csv_curves("run")
    options = json.loads(Path("run/run.json").read_text())["options"]
    assert logged["params"] == {
        name.replace("-", "_"): v if isinstance(v, str) else json.dumps(v).replace("null", "none")
        for name, v in options.items()
    }
    assert logged["params"]["database"] == "postgres://***@db/x"
    assert {"model.safetensors", "report.html", "summary.json"} <= logged["files"].keys()
    assert logged["files"] == {name: digest(Path("run", name)) for name in logged["files"]}
    assert [name for name, _ in logged["models"]] == ["net"]


def test_logged_images_and_texts_are_read_back_once_each_after_a_kill(server):
    flags = f"{EVERY_STEP} --max-epochs 3 --checkpoint-every-n-epochs 0 --save-top-k 0 --devices 2"
    flags += " --checkpoint-every-n-steps 6"
    env = logging_to(server, "media")
    play("illustrated", f"{flags} --variant kill --at-step 11", env=env).expect(1)
    play("illustrated", f"{flags} --variant whole", env=env).expect(0)
    levels = np.arange(72).reshape(3, 4, 6).transpose(1, 2, 0)
    expected = {
        "images": [[step, (levels + step).tolist()] for step in (4, 8, 12)],
        "texts": [[step, f"<i>é</i> at {step}"] for step in (4, 8, 12)],
    }
    read = read_with("media", "run", server.uri, "media")
    assert read == {"tensorboard": expected, "mlflow": expected}


def digest(file):
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


def test_each_registered_version_downloads_by_name_and_keeps_its_own_weights(server):
    env, digests = logging_to(server, "versions"), []
    for steps in (2, 4):
        out = play("tracked", f"--max-steps {steps} --register-model-as m", env=env).expect(0).out
        digests.append(digest("run/model.safetensors"))
    assert "warning" not in play("tracked", "--max-steps 4 --register-model-as m", env=env).err
    models = read_with("models", server.uri, ".", "models:/m/1", "models:/m/latest")
    assert [model["files"]["model.safetensors"] for model in models] == digests
    assert [(model["step"], model["flavors"]) for model in models] == [
        (2, ["lockstep"]),
        (4, ["lockstep"]),
    ]
    assert "weights of step 4 in MLflow as models:/m/2 (with no pyfunc flavor" in out
    assert not server.ask("/api/2.0/mlflow/model-versions/get?name=m&version=3")


@pytest.mark.parametrize(
    ("architectures", "deep"),
    [
        ("mlp cnn resnet18", False),
        pytest.param("resnet50", False, marks=pytest.mark.slow),
        pytest.param("cnn", True, marks=pytest.mark.slow),
    ],
)
def test_a_registered_classifier_predicts_in_python_as_lockstep_does(server, architectures, deep):
    random = np.random.default_rng(0)
    for index, size in enumerate([(50, 37), (36, 61), (40, 40), (45, 70)]):
        folder = Path("images", ("cat", ODD_NAME)[index % 2])
        folder.mkdir(parents=True, exist_ok=True)
        noise = Image.fromarray(random.integers(0, 256, (5, 5, 3), np.uint8))
        image = noise.resize(size)
        if deep:
            image = Image.fromarray(np.asarray(image.convert("L"), np.uint16) + 260)
        image.save(folder / f"{index}.png")
    names = architectures.split()
    flags = "--train-images images --image-size 34 --max-steps 3 --enable-checkpointing false"
    flags += " --optimizer sgd --learning-rate 0.0001 --threads 1 --seed 1"
    for name in names:
        more = f"--model-arch {name} --model-arch-pretrained false --register-model-as {name}"
        train(name, *flags.split(), *more.split(), env=logging_to(server, "images"))
    models = read_with(
        "models", server.uri, "images", *(f"models:/{name}/latest" for name in names)
    )
    for name, model in zip(names, models, strict=True):
        rows = predict(name, "--top-k", 2, *sorted(Path("images").rglob("*.png")))
        assert len({row["probabilities"][0] for row in rows}) == 4, "the images must matter"
        for row, found in zip(rows, model["probabilities"], strict=True):
            expected = dict(zip(row["classes"], row["probabilities"], strict=True))
            assert found == pytest.approx(expected, abs=2e-3), name


def test_a_workspace_is_refused_where_the_server_has_none(server):
    play("tracked", "--max-steps 2 --logger mlflow").expect(0)
    env = logging_to(server, "nowhere") | {"MLFLOW_WORKSPACE": "team"}
    assert "it has no workspaces" in run(LOCKSTEP, "sync", "run", env=env).expect(1).err
    assert not server.ask("/api/2.0/mlflow/experiments/get-by-name?experiment_name=nowhere")


def test_a_killed_run_fails_and_then_goes_on_with_one_curve(server):
    flags = f"{EVERY_STEP} --devices 2 --checkpoint-every-n-steps 10 --samples 80"
    env = logging_to(server, "resume")
    play("tracked", f"{flags} --max-steps 18 --variant kill --at-step 15", env=env).expect(1)
    run_id = json.loads(Path("run/mlflow/state.json").read_text())["run_id"]
    failed = json.loads(server.ask(f"/api/2.0/mlflow/runs/get?run_id={run_id}"))
    assert failed["run"]["info"]["status"] == "FAILED"
    for file in (*Path("run/tensorboard").iterdir(), Path("run/mlflow/entries.jsonl")):
        with file.open("ab") as torn:
            torn.write(b'{"metrics":{"train_lo')

    assert "warning" not in play("tracked", f"{flags} --max-steps 20", env=env).expect(0).err
    assert [step for step, _ in csv_curves("run")["train_loss"]] == list(range(1, 21))
    assert assert_tensorboard_has_the_csv("run")["hparams"]["max_steps"] == 20
    (logged,) = read_with("mlflow", server.uri, "resume")
    assert logged["status"] == "FINISHED"
    assert logged["metrics"] == csv_curves("run")
    assert logged["params"]["max_steps"] == "18"
    assert logged["tags"]["lockstep.changed.max_steps"] == "20"
    starts = json.loads(Path("run/run.json").read_text())["starts"]
    assert [(start["step"], start["world_size"]) for start in starts] == [(0, 2), (10, 2)]


def test_odd_names_stay_text_and_a_run_with_no_server_is_synced_later(server):
    flags = f"{EVERY_STEP} --max-steps 8 --variant odd"
    env = {"MLFLOW_EXPERIMENT_NAME": ODD_NAME}
    offline = run(*command("tracked", flags), "--run-dir", ODD_NAME, env=env).expect(0)
    assert "lockstep sync" in offline.err
    assert "MLFLOW_TRACKING_URI is not set" in run(LOCKSTEP, "sync", ODD_NAME).expect(2).err
    read = assert_tensorboard_has_the_csv(ODD_NAME)
    assert {"'=1+1", 'a,"b"', "<script>", "損失"} <= set(read["pandas_columns"])
    assert read["hparams"]["long"] == "é" * 7000

    synced = run(LOCKSTEP, "sync", ODD_NAME, env={"MLFLOW_TRACKING_URI": server.uri}).expect(0)
    assert '"long" is cut to 6000 characters' in synced.err
    assert "refused" not in synced.err
    assert "is up to date" in run(LOCKSTEP, "sync", ODD_NAME).expect(0).out
    (logged,) = read_with("mlflow", server.uri, ODD_NAME)
    assert logged["name"] == ODD_NAME
    assert logged["params"]["long"] == "é" * 6000
    assert all(logged["params"][f"p{i}"] == str(i) for i in range(100, 350))
    for key in ("acc_1", "acc_1_2", "_1_1", "a__b_", "_script_", "損失", "____"):
        assert logged["metrics"][key] == [[step, step] for step in range(1, 9)]
    assert all(math.isnan(value) for _, value in logged["metrics"]["undefined"])


@pytest.mark.parametrize("scheme", ["path", "file"])
def test_artifacts_go_into_a_directory_that_the_server_names(server, scheme):
    store = Path("my störe").absolute()
    location = store.as_uri() if scheme == "file" else str(store)
    experiment = {"name": scheme, "artifact_location": location}
    assert server.ask("/api/2.0/mlflow/experiments/create", experiment)
    flags = f"--max-steps 2 --register-model-as {scheme}"
    assert "warning" not in play("tracked", flags, env=logging_to(server, scheme)).expect(0).err
    (stored,) = store.glob("*/artifacts/model.safetensors")
    (description,) = store.glob("*/artifacts/*/MLmodel")
    assert digest(stored) == digest(description.with_name("model.safetensors"))
    assert digest(stored) == digest("run/model.safetensors")


def test_a_programs_logger_gets_every_call_in_order_and_holds_nothing_up():
    result = play("own-logger", "--devices 2 --max-steps 2 --logger none").expect(0)
    assert Path("calls.txt").read_text().splitlines() == [
        *("begin run -1 2", "0 val_loss"),
        *("begin run 0 2", "1 train_loss", "2 train_loss", "end 0"),
        *("begin run/fit-2 0 2", "1 train_loss", "2 train_loss", "end 0"),
    ]
    assert result.err.count("the diary is full") == 1


def test_the_run_is_recorded():
    git = "git -c user.name=a -c user.email=a@example.com -c commit.gpgsign=false".split()
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "a"], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    flags = ["--dataset", "synthetic", "--max-steps", "40", "--limit-val-batches", "2"]
    train("run", *flags, "--threads", "1")
    record = json.loads(Path("run/run.json").read_text())
    (start,) = record["starts"]
    assert (record["name"], record["options"]["seed"]) == ("run", summary("run")["seed"])
    assert start["git_commit"] == commit
    assert start["command_line"][4:10] == flags
    assert start["versions"]["libtorch"].startswith("2.")
    assert len(start["hosts"]) == 1 and start["devices"]
    with open("run/system.csv", newline="") as file:
        rows = [{name: float(cell) for name, cell in row.items()} for row in csv.DictReader(file)]
    assert rows[-1]["step"] == rows[-1]["total_steps"] == 40
    assert rows[-1]["memory_bytes"] > 1e7
    assert rows[0]["samples_per_second"] > 0
    for share in ("data_wait", "compute", "validation", "checkpoint"):
        assert 0 < max(row[f"{share}_share"] for row in rows) < 1
    assert not Path("run/mlflow").exists()


@pytest.mark.slow
def test_a_sweeps_trials_are_nested_under_one_run(server):
    for rates in ("0.0001", "0.0001,0.05"):  # The extended sweep keeps its run.
        flags = ["--param", f"learning_rate={rates}", "--", LOCKSTEP, "train", *SGD_MLP]
        run(*SWEEP, *flags, env=logging_to(server, "sweep")).expect(0)
    runs = read_with("mlflow", server.uri, "sweep")
    assert [one["status"] for one in runs] == ["FINISHED"] * 3
    parent_id = json.loads(Path("s/sweep.json").read_text())["mlflow"]["run_id"]
    assert [one["tags"].get("mlflow.parentRunId") for one in runs] == [parent_id, parent_id, None]
    parent = runs[-1]
    assert parent["tags"]["best.learning_rate"] == "0.05"
    assert parent["metrics"]["best.val_loss"][-1] == [2, float(leaderboard()[0]["val_loss"])]
    assert parent["files"] == {"leaderboard.csv": digest("s/leaderboard.csv")}
