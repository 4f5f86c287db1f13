"""On the machine's GPUs or, if it has none, on simulated ones. The GPU kit runs this file."""

import signal
import sys
from pathlib import Path

import pytest

from colour_folders import predict, write_colours
from harness import (
    LOCKSTEP,
    SGD_MLP,
    Job,
    metric_rows,
    run,
    summary,
    train,
    wait_until,
    weight_distance,
)

pytestmark = pytest.mark.usefixtures("gpus")

MLP = [*SGD_MLP, "--momentum", 0.5]
CNN = [*SGD_MLP, "--model-arch", "cnn", "--learning-rate", 0.002, "--max-steps", 4]
ON_ONE = ["--accelerator", "gpu", "--devices", 1]
ON_CPU = ["--accelerator", "cpu", "--devices", 1]
PYTHON = [sys.executable, "-m", "lockstep"]
SCRIPT = Path(__file__).with_name("scripts") / "classifier.py"


def train_on(gpus, ranks, run_dir, *flags):
    gpus.on_ranks(ranks, LOCKSTEP, "train", "--run-dir", run_dir, *flags)
    return summary(run_dir)


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("cpu") / "run"
    train(run_dir, *MLP, *ON_CPU)
    return run_dir


@pytest.mark.parametrize("ranks", [1, 2, pytest.param(4, marks=pytest.mark.slow)])
@pytest.mark.parametrize("strategy", ["ddp", "ddp2", "zero1", "zero2", "fsdp"])
def test_a_strategy_gives_the_cpus_weights_and_resumes_exactly(gpus, on_cpu, strategy, ranks):
    flags = [*MLP, "--strategy", strategy]
    unbroken = train_on(gpus, ranks, "unbroken", *flags)
    assert weight_distance("unbroken", on_cpu) < 1e-4
    assert unbroken["metrics"] == pytest.approx(summary(on_cpu)["metrics"], abs=1e-3)
    train_on(gpus, ranks, "resumed", *flags, "--max-steps", 7)
    resumed = train_on(gpus, ranks, "resumed", *flags)
    assert (resumed["resumed_from_step"], resumed["weights_sha256"]) == (
        7,
        unbroken["weights_sha256"],
    )


def test_ranks_that_share_one_gpu_go_through_nccl(gpus, on_cpu):
    result = gpus.on_one_gpu(2, LOCKSTEP, "train", *MLP, "--run-dir", "run")
    assert "2 GPUs on 2 nodes" in result.out + result.err
    assert "through NCCL" in result.out + result.err
    assert weight_distance("run", on_cpu) < 1e-4


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_gloo_carries_a_gpus_tensors(gpus, on_cpu, strategy):
    train_on(gpus, 2, "run", *MLP, "--strategy", strategy, "--backend", "gloo")
    assert weight_distance("run", on_cpu) < 1e-4


def test_compression_also_rounds_the_blocks_that_fsdp_gathers(gpus):
    flags = [*MLP, "--strategy", "fsdp", "--precision", "bf16-mixed"]
    train_on(gpus, 2, "exact", *flags)
    train_on(gpus, 2, "rounded", *flags, "--gradient-compression", "bf16")
    assert 0 < weight_distance("exact", "rounded") < 5e-3


@pytest.mark.parametrize("precision", ["32", "bf16-mixed", "16-mixed"])
def test_deterministic_gives_one_hash_on_any_gpus_and_across_a_resume(gpus, precision):
    flags = [*CNN, "--optimizer", "adam", "--drop-prob", 0.2, "--precision", precision]
    flags += ["--deterministic", "--micro-batch-size", 6]
    whole = train_on(gpus, 1, "whole", *flags)
    train_on(gpus, 2, "resumed", *flags, "--max-steps", 2)
    assert train_on(gpus, 1, "resumed", *flags)["weights_sha256"] == whole["weights_sha256"]


@pytest.mark.parametrize("batch", [24, 2])
def test_synchronised_batch_norm_is_one_cpu_with_the_whole_batch(gpus, batch):
    flags = [*CNN, "--global-batch-size", batch, "--max-steps", 2]
    train("cpu", *flags, *ON_CPU)
    train_on(gpus, 3, "gpus", *flags, "--sync-batchnorm")
    assert weight_distance("cpu", "gpus") < 2e-3  # A GPU's convolutions are TF32.


def test_a_stop_signal_saves_and_the_run_goes_on_exactly():
    flags = [*MLP, *ON_ONE, "--max-steps", 1000, "--log-every-n-steps", 5]
    with Job(LOCKSTEP, "train", *flags, "--run-dir", "run") as job:
        wait_until(lambda: Path("run/metrics.csv").exists() and metric_rows("run"))
        job.process.send_signal(signal.SIGTERM)
        assert job.wait().status in (128 + signal.SIGTERM, 0)  # A quick GPU may have finished.
    assert train("run", *flags)["weights_sha256"] == train("whole", *flags)["weights_sha256"]


def test_a_loss_that_is_not_finite_is_refused():
    diverging = [*MLP, *ON_ONE, "--learning-rate", 1e30, "--run-dir", "run"]
    assert "not finite" in run(LOCKSTEP, "train", *diverging).expect(1).last_lines


def test_images_train_and_predict_as_on_a_cpu():
    write_colours("images", {"red": 7, "green": 6})
    flags = "--train-images images --model-arch mlp --image-size 16 --batch-size 4 --max-epochs 2"
    flags = [*flags.split(), "--seed", 1, "--num-workers", 2, "--optimizer", "sgd"]
    train("cpu", *flags, *ON_CPU)
    train("gpu", *flags, *ON_ONE)
    assert weight_distance("cpu", "gpu") < 1e-4
    here, there = (predict("cpu", "images", *where) for where in (ON_CPU, ON_ONE))
    for expected, row in zip(here, there, strict=True):
        assert row["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_a_traced_modules_constants_go_to_the_gpu():
    import torch

    class Scaled(torch.nn.Linear):
        def forward(self, images):
            return super().forward(images.flatten(1) * scale)

    write_colours("images", {"red": 4, "green": 4})
    torch.manual_seed(0)
    scale = torch.linspace(0, 1, 192)
    torch.jit.trace(Scaled(192, 2), torch.zeros(3, 3, 8, 8)).save("model.pt")
    flags = "--train-images images --model-file model.pt --image-size 8 --max-steps 3 --seed 1"
    train("cpu", *flags.split(), "--optimizer", "sgd", *ON_CPU)
    train("gpu", *flags.split(), "--optimizer", "sgd", *ON_ONE)
    assert weight_distance("cpu", "gpu") < 1e-4


def test_more_ranks_than_gpus_are_refused(gpus):
    result = run(LOCKSTEP, "train", *MLP, "--devices", gpus.count + 1).expect(2)
    assert f"but {gpus.count} GPU" in result.err


@pytest.fixture(scope="module")
def script_on_cpu(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("script") / "run"
    run(*PYTHON, *ON_CPU, "--run-dir", run_dir, SCRIPT, cwd=run_dir.parent).expect(0)
    return run_dir


@pytest.mark.parametrize(
    ("strategy", "ranks"),
    [
        ("auto", 1),
        pytest.param("fsdp", 2, marks=pytest.mark.slow),
        pytest.param("ddp", 2, marks=pytest.mark.slow),
        pytest.param("zero1", 2, marks=pytest.mark.slow),
        pytest.param("zero2", 4, marks=pytest.mark.slow),
    ],
)
def test_a_lightning_script_gives_the_cpus_weights_and_resumes(
    gpus, script_on_cpu, strategy, ranks
):
    def fit(run_dir, *flags):
        flags = ["--strategy", strategy, "--sharded-blocks", "Linear", "--run-dir", run_dir, *flags]
        gpus.on_ranks(ranks, *PYTHON, *flags, after=[SCRIPT])
        return summary(run_dir)

    unbroken = fit("unbroken")
    assert weight_distance("unbroken", script_on_cpu) < 1e-4
    assert unbroken["metrics"] == pytest.approx(summary(script_on_cpu)["metrics"], abs=1e-4)
    fit("resumed", "--max-steps", 7)
    assert fit("resumed")["weights_sha256"] == unbroken["weights_sha256"]


def test_a_label_out_of_range_is_named():
    result = run(*PYTHON, *ON_ONE, "--run-dir", "run", SCRIPT, "--bad-label").expect(1)
    assert "device-side assert triggered" in result.err
    assert "a label or an index is out of range" in result.err
