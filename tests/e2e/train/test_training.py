"""The Trainer's loop: samples, metrics, limits and hooks, on several ranks."""

import json
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from harness import SGD_MLP, metric_rows, summary, train, weight_distance
from scenarios import last_told, play, told


@pytest.mark.parametrize(
    "flags",
    ["--devices 2", "--devices 3", "--devices 3 --backend gloo", "--devices 2 --num-workers 2",
     "--devices 2 --accumulate-grad-batches 3", "--devices 2 --micro-batch-size 5"],
)  # fmt: skip
def test_the_split_does_not_change_the_answer(flags):
    train("one", *SGD_MLP)
    train("many", *SGD_MLP, *flags.split())
    assert weight_distance("one", "many") < 1e-5


@pytest.mark.parametrize(
    ("samples", "flags"),
    [(9, "--devices 2"), (9, "--devices 3 --backend gloo"), (2, "--devices 3"),
     (11, "--devices 2 --accumulate-grad-batches 2"), (11, "--devices 6 --backend gloo")],
)  # fmt: skip
def test_short_batches_and_idle_ranks(samples, flags):
    common = f"--samples {samples} --max-steps 20"
    play("sources", f"{common} --run-dir one").expect(0)
    play("sources", f"{common} --run-dir many {flags}").expect(0)
    assert weight_distance("one", "many") < 1e-5


@pytest.mark.parametrize("variant", ["torch", "stacked"])
def test_a_torch_dataset_trains_as_its_tensors_do(variant):
    play("sources", "--run-dir tensors").expect(0)
    play("sources", f"--variant {variant} --num-workers 2").expect(0)
    assert summary("run")["weights_sha256"] == summary("tensors")["weights_sha256"]


@pytest.mark.parametrize(("samples", "ranks"), [(7, 1), (7, 2), (7, 3), (1, 2), (101, 2)])
def test_evaluation_counts_each_sample_once(samples, ranks):
    result = play("evaluation", f"--samples {samples} --devices {ranks}").expect(0)
    numbers = range(samples)
    for rank in range(ranks):
        assert last_told(result, rank) == {
            "mean": pytest.approx((samples - 1) / 2, abs=1e-6),
            "accuracy": len(numbers[::3]) / samples,
            "sum": sum(numbers),
            "min": 0,
            "max": samples - 1,
            "median": (samples - 1) // 2,
            "test_mean/dataloader_idx_0": (samples - 1) / 2,
            "test_mean/dataloader_idx_1": 1,
            "predicted": [10 * number for number in numbers],
        }


def test_step_and_epoch_metrics():
    flags = "--samples 10 --devices 2 --shuffle false --log-every-n-steps 1"
    result = play("counted-training", flags).expect(0)
    assert [float(row["x_step"]) for row in metric_rows("run")] == [1.5, 5.5, 8.5]
    assert last_told(result, 1)["x_epoch"] == 4.5
    assert last_told(result, 1)["trained_on"] == list(range(10))


def test_ranks_may_log_different_names():
    result = play("different-names", "--devices 2").expect(0)
    assert last_told(result, 0) == last_told(result, 1) == {"a": 2, "b": 20, "c": 5}


@pytest.mark.parametrize(
    ("flags", "steps", "validated"),
    [
        ("--max-epochs 2", 20, [10, 20]),
        ("--max-steps 13", 13, [10, 13]),
        ("--max-epochs 1 --max-steps 13", 10, [10]),
        ("--max-epochs 3 --check-val-every-n-epoch 2", 30, [20, 30]),
        ("--max-epochs 2 --val-check-interval 4", 20, [4, 8, 14, 18, 20]),
        ("--val-check-interval 0.5", 10, [5, 10]),
        ("--max-epochs 2 --val-check-interval 7 --check-val-every-n-epoch 0", 20, [7, 14, 20]),
        ("--max-epochs 2 --limit-train-batches 0.35", 6, [3, 6]),
        ("--limit-train-batches 5 --accumulate-grad-batches 2", 3, [3]),
        ("--limit-val-batches 0", 10, []),
    ],
)
def test_limits_and_intervals(flags, steps, validated):
    play("counted-training", flags).expect(0)
    assert summary("run")["step"] == steps
    assert [int(row["step"]) for row in metric_rows("run") if row.get("mean")] == validated


def test_fast_dev_run_writes_nothing():
    result = play("counted-training", "--fast-dev-run 2 --devices 2").expect(0)
    assert len(last_told(result)["trained_on"]) == 8
    assert last_told(result)["max"] == 7
    assert not list(Path().iterdir())


def test_the_logger_and_the_progress_lines_can_be_turned_off():
    result = play("sources", "--logger none --enable-progress-bar false").expect(0)
    assert "train_loss" not in result.out
    assert not Path("run/metrics.csv").exists()
    assert "train_loss" in summary("run")["metrics"]


def test_hook_order_and_saved_hyperparameters():
    hooks = told(play("hooks").expect(0))["hook"]
    order = "setup fit_start sanity train_start epoch_start batch_start before_step batch_end"
    order += " save validation epoch_end monitor save train_end fit_end teardown"
    assert hooks == [prefix + hook for hook in order.split() for prefix in ("callback:", "")]
    hparams = json.loads(Path("run/hparams.json").read_text())
    assert (hparams["width"], hparams["note"], hparams["scenario"]) == (8, 'a "b"', "hooks")


def test_early_stopping_and_the_best_checkpoint_follow_the_global_value():
    result = play("disagreement", "--devices 2 --max-epochs 9").expect(0)
    assert (summary("run")["status"], summary("run")["epoch"]) == ("finished", 3)
    assert last_told(result, 0) == last_told(result, 1) == {"best": "step-000000002"}
    assert Path("run/checkpoints/last").resolve().name == "step-000000006"

    play("disagreement", "--devices 2 --max-epochs 9 --min-epochs 5 --run-dir later").expect(0)
    assert summary("later")["epoch"] == 5


@pytest.mark.parametrize("flags", ["--variant valid_loss", "--monitor valid_loss"])
def test_a_misspelt_monitor_fails_at_the_first_validation(flags):
    result = play("disagreement", f"--devices 2 --max-epochs 9 {flags}").expect(2)
    assert "'valid_loss'" in result.err
    assert result.err.count("train_loss, val_loss") == 1
    assert summary("run")["step"] == 2


@pytest.mark.parametrize(("variant", "steps"), [("stop", 3), ("skip", 10), ("constant", 10)])
def test_one_rank_stops_or_skips(variant, steps):
    play("fault", f"--devices 2 --variant {variant}").expect(0)
    assert (summary("run")["status"], summary("run")["step"]) == ("finished", steps)


def test_a_skipped_batch_adds_nothing():
    common = "--shuffle false --max-steps 1"
    play("fault", f"{common} --devices 2 --variant skip --at-step 1").expect(0)
    play("fault", f"{common} --global-batch-size 2 --run-dir half").expect(0)
    assert weight_distance("run", "half") < 1e-7


@pytest.mark.parametrize("flags", ["", "--devices 2", "--devices 3 --deterministic"])
def test_a_skipped_batch_leaves_batch_norm_alone(flags):
    play("meddling", f"--variant skip-nan {flags}").expect(0)
    weights = load_file("run/model.safetensors")
    assert weights["norm.num_batches_tracked"] == 9
    assert abs(weights["norm.running_mean"]).max() < 1


def test_hooks_may_replace_weights_and_gradients():
    play("meddling", "--variant in-place --devices 2 --run-dir in-place").expect(0)
    play("meddling", "--variant replace --devices 2").expect(0)
    assert weight_distance("run", "in-place") == 0


def test_an_epoch_metric_is_monitored_when_validation_misses_the_epochs_end():
    play("meddling", "--variant level --max-epochs 6 --val-check-interval 3").expect(0)
    assert summary("run")["step"] == 20


def test_randomness_differs_by_sample_epoch_and_rank():
    result = play("draws", "--devices 2 --num-workers 2 --max-epochs 2").expect(0)
    ranks = [told(result, rank) for rank in (0, 1)]

    def joined(name):
        return [value for rank in ranks for batch in rank[name] for value in batch]

    assert sorted(joined("indices0")) == sorted(joined("indices1")) == list(range(40))
    assert joined("indices0") != joined("indices1")
    assert len(set(joined("draws0") + joined("draws1"))) == 80
    assert len({tuple(mask) for rank in ranks for mask in rank["mask"]}) == 40


@pytest.mark.parametrize("variant", ["own", "global"])
def test_loader_threads_and_validation_change_no_bit(variant):
    common = f"--devices 2 --max-epochs 2 --variant {variant}"
    play("draws", f"{common} --num-workers 0 --limit-val-batches 0 --run-dir plain").expect(0)
    result = play("draws", f"{common} --num-workers 2").expect(0)
    assert summary("run")["weights_sha256"] == summary("plain")["weights_sha256"]
    assert ("global generator" in result.err) == (variant == "global")


def test_a_seed_not_given_is_shared_and_recorded():
    flags = ["--dataset", "synthetic", "--max-steps", 3, "--devices", 2]
    first, other = train("first", *flags), train("other", *flags)
    again = train("again", *flags, "--seed", first["seed"])
    assert again["weights_sha256"] == first["weights_sha256"] != other["weights_sha256"]


def test_sampling_weights():
    result = play("draws", "--variant weighted --samples 400 --global-batch-size 400").expect(0)
    indices = last_told(result)["indices0"]
    assert indices.count(1) + indices.count(2) == 400
    assert 70 < indices.count(1) < 130


def test_data_is_prepared_once_a_node():
    assert play("data-module", "--devices 3").expect(0).out.count("prepared") == 1


@pytest.mark.parametrize("backend", ["auto", "gloo"])
def test_users_own_collectives(backend):
    result = play("collectives", f"--devices 3 --backend {backend}").expect(0)
    for rank in range(3):
        assert told(result, rank) == {
            "place": [[rank, 3]],
            "text": ["from 1"],
            "large": [sum(range(400000))],
            "gathered": [1, 600002, 1800003],
        }


def test_a_node_loads_once_and_its_ranks_share_the_memory():
    alone = told(play("loads-once", "--seed 1 --run-dir one").expect(0))
    result = play("loads-once", "--seed 1 --devices 3").expect(0)
    assert told(result) == alone
    assert (alone.pop("loaded"), alone["shape"], alone["written"]) == (["yes"], [[0, 4]], [8])
    assert told(result, 1) == told(result, 2) == alone
    assert alone["own-seed"] == ["kept"]
    assert "dense" in play("loads-once", "--variant sparse --devices 2").expect(2).err


def test_mistakes_found_before_the_first_step():
    assert "register_module" in play("no-parameters").expect(2).err
    error = play("data-differs-by-rank", "--devices 2").expect(2).err
    assert "rank 0: 40 samples" in error
    assert "rank 1: 39 samples" in error
    assert "stream" in play("streams", "--deterministic").expect(2).err
