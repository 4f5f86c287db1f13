"""The answer is PyTorch's, and the same on every rank, or the run stops."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from harness import LOCKSTEP, SGD_MLP, Job, free_port, run, summary, train, weight_distance
from scenarios import play, told

CNN = [*SGD_MLP, "--model-arch", "cnn", "--learning-rate", 0.001]


class MixedNorms(nn.Module):
    """The twin of the scenario's, for one sample at a time."""

    def __init__(self):
        super().__init__()
        self.hidden, self.head = nn.Linear(4, 8), nn.Linear(8, 1)
        self.flat = nn.BatchNorm1d(8).eval()
        self.untracked = nn.BatchNorm1d(8, track_running_stats=False)
        self.spatial = nn.BatchNorm2d(2)
        self.cumulative = nn.BatchNorm2d(2, momentum=None)
        self.frozen = nn.BatchNorm2d(2).eval()

    def forward(self, x):
        y = (self.flat(self.hidden(x)) + self.untracked.bias).view(-1, 2, 2, 2)
        return self.head((self.spatial(y) + self.cumulative(y.tanh()) + self.frozen(y)).flatten(1))


def test_with_one_sample_only_layers_with_one_value_a_channel_stop_training():
    result = play("mixed-norms", "--global-batch-size 1 --samples 4 --shuffle false").expect(0)
    assert result.err.count("batch norm in flat gets one value a channel") == 1

    x = (torch.arange(16).double().square() * 0.37).sin().view(4, 1, 4)
    net = MixedNorms()
    net.load_state_dict(load_file("first.safetensors"))
    optimizer = torch.optim.SGD(net.parameters(), 0.005)
    for row, target in zip(x.float(), x.sum(2, True).tanh().float(), strict=True):
        optimizer.zero_grad()
        nn.functional.mse_loss(net(row), target).backward()
        optimizer.step()
    ours = load_file("run/model.safetensors")
    torch.testing.assert_close(ours, dict(net.state_dict()), atol=1e-5, rtol=1e-5)


def test_batch_norm_learns_from_one_image_a_rank():
    train("run", *CNN, "--global-batch-size", 2, "--devices", 2, "--max-steps", 3)
    weights = load_file("run/model.safetensors")
    assert weights["bn2.num_batches_tracked"] == 3
    assert weights["bn2.running_mean"].abs().max() > 0


@pytest.mark.filterwarnings("ignore")
def test_torchscript_batch_norm_decides_layer_by_layer():
    layers = [nn.Conv2d(3, 2, 7, 7), nn.BatchNorm2d(2), nn.Flatten(), nn.BatchNorm1d(32)]
    torch.jit.script(nn.Sequential(*layers, nn.Linear(32, 10))).save("model.pt")
    flags = "--dataset synthetic --model-file model.pt --batch-size 1 --limit-val-batches 1"
    train("run", *flags.split(), "--image-size", 28, "--max-steps", 3)
    weights = load_file("run/model.safetensors")
    assert (weights["1.num_batches_tracked"], weights["3.num_batches_tracked"]) == (3, 0)
    assert weights["1.running_mean"].any()
    assert not weights["3.running_mean"].any()


def test_synchronised_batch_norm_resumes_on_fewer_ranks():
    flags = [*CNN, "--sync-batchnorm", "--global-batch-size", 8, "--max-steps"]
    train("fresh", *flags, 4)
    train("resumed", *flags, 2, "--devices", 2)
    train("resumed", *flags, 4, "--devices", 1)
    assert weight_distance("fresh", "resumed") < 1e-5


@pytest.mark.also_on_gpus
@pytest.mark.parametrize(
    ("name", "flags"), [("mixed-norms", "--sync-batchnorm"), ("contrastive", "--strategy dp")]
)
def test_accumulated_batches_are_shared_alike_by_any_number_of_ranks(name, flags):
    flags += " --samples 31 --global-batch-size 12 --accumulate-grad-batches 2"
    play(name, f"{flags} --run-dir fresh").expect(0)
    play(name, f"{flags} --devices 3 --max-steps 1").expect(0)
    play(name, f"{flags} --devices 2").expect(0)
    assert weight_distance("fresh", "run") < 1e-4


def test_a_resume_that_would_shrink_batch_norms_batch_is_refused():
    flags = "--sync-batchnorm --global-batch-size 8 --micro-batch-size 2"
    play("normalised", f"{flags} --devices 2 --max-steps 1").expect(0)
    assert "was 4 and is now 2" in play("normalised", f"{flags} --devices 1").expect(2).err


def test_gathering_is_refused_where_it_would_miss_rows():
    assert "gather_batch" in play("contrastive", "--strategy dp --deterministic").expect(2).err


def test_a_second_trainer_does_not_disturb_the_first_ones_gathering():
    result = play("second-trainer", "--strategy dp --devices 2 --samples 8").expect(0)
    assert told(result, 1)["rows"] == [4, 4]


@pytest.mark.parametrize("flags", ["--deterministic", "--strategy zero2", "--strategy fsdp"])
def test_a_weight_rewritten_from_a_ranks_own_samples_stops_the_run(flags):
    result = play("rewriting", f"--variant max-norm --at-step 7 --devices 2 {flags}").expect(1)
    cause = "was changed in a step" if "fsdp" in flags else "on rank 1 differs from rank 0"
    assert f"table.weight {cause}" in result.last_lines
    assert "step 7" in result.last_lines


@pytest.mark.parametrize(
    "flags", ["--at-step 6 --checkpoint-every-n-steps 3", "--at-step 10 --enable-checkpointing 0"]
)
def test_a_flipped_bit_is_blamed_on_its_rank_and_never_saved(flags):
    result = play("rewriting", f"--variant flipped-bit --at-rank 0 --devices 3 {flags}").expect(1)
    assert "head.weight on rank 0 differs from ranks 1" in result.last_lines
    assert not Path("run/model.safetensors").exists()
    if "every" in flags:
        play("rewriting").expect(0)
        assert summary("run")["resumed_from_step"] == 3


@pytest.mark.parametrize("strategy", ["ddp", "zero1"])
def test_a_clamp_is_fine_even_where_a_rank_has_no_samples(strategy):
    flags = "--variant clamp --samples 9 --max-epochs 2"
    play("rewriting", f"{flags} --run-dir alone").expect(0)
    play("rewriting", f"{flags} --devices 2 --strategy {strategy}").expect(0)
    assert weight_distance("alone", "run") < 1e-6


def test_ranks_with_different_numbers_of_threads_make_the_same_update():
    words = "train --dataset synthetic --model-arch mlp --optimizer adam --max-steps 4".split()
    words += "--limit-val-batches 0 --num-nodes 2 --devices 1 --run-dir run".split()
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    with Job(LOCKSTEP, *words, env=place | {"NODE_RANK": 1, "OMP_NUM_THREADS": 2}) as second:
        run(LOCKSTEP, *words, env=place | {"NODE_RANK": 0, "OMP_NUM_THREADS": 1}).expect(0)
        second.wait().expect(0)


def test_rare_draws_from_the_global_generator_are_the_same_on_loader_threads():
    flags = "--shuffle false --max-epochs 3"
    play("rare-draws", f"{flags} --num-workers 0 --run-dir plain").expect(0)
    result = play("rare-draws", f"{flags} --num-workers 3").expect(0)
    assert "read on the training thread" not in result.err
    assert summary("run")["weights_sha256"] == summary("plain")["weights_sha256"]
    assert summary("run")["metrics"] == summary("plain")["metrics"]


def test_seeding_the_global_generator_on_a_loader_thread_stops_the_run():
    result = play("rare-draws", "--variant seeds-it --shuffle false --num-workers 2").expect(1)
    assert "needs_training_thread" in result.last_lines


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_recurrent_layers_train_in_mixed_precision(precision):
    play("recurrent", "--run-dir full").expect(0)
    play("recurrent", f"--precision {precision}").expect(0)
    first, full, mixed = (
        load_file(f"{name}.safetensors") for name in ("first", "full/model", "run/model")
    )
    for name in ("lstm.weight_ih_l0", "gru.weight_hh_l0", "rnn.weight_hh_l0"):
        assert (mixed[name] - full[name]).norm() < 0.2 * (full[name] - first[name]).norm(), name
