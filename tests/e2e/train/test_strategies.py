"""Every strategy gives ddp's answer, whatever the ranks do within a step."""

import shutil
from pathlib import Path

import pytest

from harness import (
    BUILD,
    LOCKSTEP,
    SGD_MLP,
    Job,
    free_port,
    run,
    summary,
    train,
    weight_distance,
)
from scenarios import command, last_told, play

SHARDING = ["zero1", "zero2", "fsdp"]
pytestmark = pytest.mark.also_on_gpus


def played(name, flags, run_dir):
    play(name, f"{flags} --run-dir {run_dir}").expect(0)
    return summary(run_dir)


def assert_ranks_agree(ranks):
    assert len({Path(f"rank{rank}.safetensors").read_bytes() for rank in range(ranks)}) == 1


@pytest.fixture(scope="module")
def with_ddp(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("ddp") / "run"
    train(run_dir, *SGD_MLP, "--momentum", 0.5, "--devices", 2, "--strategy", "ddp")
    return run_dir


@pytest.mark.cpus_only
@pytest.mark.parametrize(
    ("strategy", "ranks"),
    [(name, 3) for name in [*SHARDING, "dp"]]
    + [pytest.param(name, 2, marks=pytest.mark.slow) for name in [*SHARDING, "dp"]]
    + [("ddp_spawn", 3), ("ddp_cpu", 2), ("ddp2", 3), ("horovod", 2)],
)
def test_a_strategy_matches_ddp_and_resumes_exactly(with_ddp, strategy, ranks):
    flags = [*SGD_MLP, "--momentum", 0.5, "--devices", ranks, "--strategy", strategy]
    unbroken = train("unbroken", *flags)
    assert weight_distance("unbroken", with_ddp) < 1e-5
    train("resumed", *flags, "--max-steps", 7)
    resumed = train("resumed", *flags)
    assert resumed["resumed_from_step"] == 7
    assert resumed["weights_sha256"] == unbroken["weights_sha256"]


def test_one_run_passes_through_every_strategy_and_number_of_ranks():
    flags = "--variant adam --max-epochs 9 --deterministic --global-batch-size 8 --max-steps"
    unbroken = played("blocks", f"{flags} 16", "unbroken")
    for index, strategy in enumerate(["fsdp", "ddp", "deepspeed_stage_2", "zero1"], 1):
        more = f"{4 * index} --strategy {strategy} --devices {index % 3 + 1}"
        last = played("blocks", f"{flags} {more}", "run")
    assert last["resumed_from_step"] == 12
    assert last["weights_sha256"] == unbroken["weights_sha256"]


@pytest.mark.parametrize(
    "flags",
    [
        "--strategy zero1 --devices 3 --backend gloo",
        "--strategy zero2 --devices 3",
        "--strategy fsdp --devices 2 --micro-batch-size 1",
        "--strategy fsdp --devices 3 --backend gloo",
    ],
)
def test_sharding_with_irregular_blocks_and_ranks_that_run_out_of_samples(flags):
    common = "--samples 13 --global-batch-size 6 --max-epochs 3 --gradient-clip-val 0.3"
    alone = played("blocks", common, "alone")
    sharded = played("blocks", f"{common} {flags}", "sharded")
    assert weight_distance("alone", "sharded") < 1e-5
    assert sharded["metrics"]["val_loss"] == pytest.approx(alone["metrics"]["val_loss"], abs=1e-5)
    assert_ranks_agree(sharded["world_size"])


@pytest.mark.cpus_only
def test_zero2_leaves_unused_and_tied_weights_as_ddp_does():
    played("irregular", "--devices 2", "ddp")
    played("irregular", "--devices 2 --strategy zero2", "zero2")
    assert weight_distance("ddp", "zero2") < 1e-6


def test_reading_a_divided_parameter_is_an_error_that_names_it():
    result = play("blocks", "--variant peek --strategy fsdp --devices 2").expect(1)
    assert "rare.weight was read while --strategy fsdp" in result.last_lines
    assert "with_whole_parameters" in result.last_lines


@pytest.mark.cpus_only
def test_what_cannot_be_sharded_gets_a_note():
    unwrapped = play("irregular", "--strategy fsdp --devices 2 --max-steps 1").expect(0)
    assert unwrapped.err.count("no lockstep::Sharded<M> blocks") == 1
    flags = "--variant rmsprop --strategy zero1 --devices 2 --max-steps 1 --run-dir other"
    assert "shards nothing" in play("given-gradients", flags).expect(0).err


@pytest.mark.cpus_only
@pytest.mark.slow
def test_peak_memory_falls_at_each_stage():
    flags = "--devices 4 --backend gloo --max-steps 2 --enable-checkpointing false"
    peaks = {}
    for strategy in ["ddp", *SHARDING]:
        result = play("large", f"{flags} --strategy {strategy}", timeout=300).expect(0)
        peaks[strategy] = max(last_told(result, rank)["peak_pss_mb"] for rank in range(4))
        shutil.rmtree("run")
    print({name: round(peak) for name, peak in peaks.items()})
    assert peaks["ddp"] > peaks["zero1"] > peaks["zero2"] > peaks["fsdp"]
    assert peaks["fsdp"] <= peaks["ddp"] / 2


@pytest.mark.parametrize(
    "flags", ["--devices 2", "--devices 3 --backend gloo", "--devices 4 --strategy zero2"]
)
def test_synchronised_batch_norm_is_one_rank_with_the_whole_batch(flags):
    common = "--samples 42 --global-batch-size 12 --max-epochs 2"
    played("normalised", common, "alone")
    played("normalised", f"{common} {flags} --sync-batchnorm", "synchronised")
    assert weight_distance("alone", "synchronised") < 1e-5


def test_synchronised_batch_norm_in_convolutions_and_with_one_sample_a_rank():
    flags = [*SGD_MLP, "--model-arch", "cnn", "--global-batch-size", 2, "--max-steps", 4]
    flags += ["--learning-rate", 0.001]
    train("alone", *flags)
    train("synchronised", *flags, "--devices", 2, "--sync-batchnorm", "--strategy", "fsdp")
    train("apart", *flags, "--devices", 2)
    assert weight_distance("alone", "synchronised") < 1e-5 < weight_distance("alone", "apart")


@pytest.mark.parametrize("flags", ["--strategy dp --devices 2", "--strategy ddp2 --devices 3"])
def test_a_contrastive_loss_sees_its_nodes_whole_batch(flags):
    common = "--samples 19 --batch-size 8 --max-epochs 2"
    alone = played("contrastive", common, "alone")
    split = played("contrastive", f"{common} {flags}", "split")
    assert split["step"] == alone["step"] == 6
    assert split["metrics"] == pytest.approx(alone["metrics"], abs=1e-5)
    assert weight_distance("alone", "split") < 1e-5


def two_nodes(*words):
    """Two launched processes that stand for two nodes."""
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    with (
        Job(*words, "--num-nodes", 2, env=place | {"NODE_RANK": 0}) as first,
        Job(*words, "--num-nodes", 2, env=place | {"NODE_RANK": 1}) as second,
    ):
        second.wait()
        return first.wait()


def test_ddp2_gathers_within_each_node_and_dp_refuses_several():
    flags = "--samples 16 --batch-size 4 --max-epochs 2"
    played("contrastive", f"{flags} --devices 2", "rank-a-node")
    two_nodes(*command("contrastive", f"{flags} --devices 2 --strategy ddp2")).expect(0)
    assert weight_distance("rank-a-node", "run") < 1e-5
    refused = two_nodes(*command("contrastive", "--strategy dp")).expect(2)
    assert "dp is for one node" in refused.err


@pytest.mark.parametrize("flags", ["--devices 2", "--devices 1 --strategy zero2"])
def test_compressed_gradients_are_close_but_not_the_same(flags):
    for name in ("none", "bf16"):
        more = f"{flags} --gradient-compression {name} --run-dir {name}"
        two_nodes(*command("blocks", more)).expect(0)
        assert_ranks_agree(summary(name)["world_size"])
    assert 0 < weight_distance("none", "bf16") < 5e-3


def play_game_in_pytorch(samples, batch):
    import torch
    from safetensors.torch import load_file

    x = (torch.arange(samples * 4, dtype=torch.double).square() * 0.37).sin().view(samples, 4)
    x, target = x.float(), x.sum(1, True).tanh().float()
    net = torch.nn.ModuleDict({"hidden": torch.nn.Linear(4, 8), "head": torch.nn.Linear(8, 1)})
    net.load_state_dict(load_file("first.safetensors"))
    first = torch.optim.Adam(net.hidden.parameters(), lr=0.01)
    second = torch.optim.SGD(net.head.parameters(), lr=0.1, momentum=0.5)
    for step, (inputs, wanted) in enumerate(zip(x.split(batch), target.split(batch), strict=True)):
        second.param_groups[0]["lr"] = 0.1 * 0.5 ** (step // 4)
        for optimizer, sign in [(first, -1), (second, 1)][: 2 - step % 2]:
            optimizer.zero_grad()
            (net.head(net.hidden(inputs).tanh()) + sign * wanted).square().mean().backward()
            optimizer.step()
    return net.state_dict()


@pytest.mark.parametrize("flags", ["", "--devices 3", "--devices 2 --strategy zero1"])
def test_manual_optimization_is_pytorchs_and_resumes(flags):
    from safetensors.torch import load_file

    flags += " --samples 49 --global-batch-size 6 --shuffle false"
    unbroken = played("game", flags, "unbroken")
    ours = load_file("unbroken/model.safetensors")
    for name, expected in play_game_in_pytorch(49, 6).items():
        assert (ours[name] - expected).abs().max() < 1e-5, name
    played("game", f"{flags} --max-steps 5", "resumed")
    assert played("game", flags, "resumed")["weights_sha256"] == unbroken["weights_sha256"]


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ("--variant forgetful", 1, "was not followed by manual_step(0)"),
        ("--accumulate-grad-batches 2", 2, "its share in one piece"),
        ("--strategy fsdp", 2, "use zero1 or ddp"),
    ],
)
def test_manual_optimization_refuses_what_it_cannot_do_exactly(flags, status, cause):
    assert cause in play("game", flags).expect(status).last_lines


@pytest.mark.cpus_only
def test_the_gan_example_finds_the_ring():
    run(BUILD / "bin" / "gan", "--devices", 2, "--seed", 1, "--run-dir", "run").expect(0)
    assert summary("run")["metrics"]["distance_from_ring"] < 0.3


def test_old_spellings_get_one_note():
    flags = "--max_nb_epochs 1 --num_processes 2 --distributed_backend ddp_cpu --precision bf16"
    result = run(LOCKSTEP, "train", *SGD_MLP, *flags.split(), "--run-dir", "run").expect(0)
    assert summary("run")["world_size"] == 2
    assert result.err.count("\n") == 1
    assert "--distributed-backend ddp_cpu is --strategy ddp_cpu" in result.err


@pytest.mark.cpus_only
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--max_epochs 50 --gpus 2 --accelerator ddp --num_nodes 2", "2 GPUs a node, but 0 GPUs"),
        ("--accelerator gpu", "0 GPUs are visible"),
        ("--devices 0,1", "0 GPUs are visible"),
        ("--backend nccl", "0 GPUs are visible"),
        ("--tpu-cores 8", "lockstep run"),
        ("--accelerator tpu", "no XLA device"),
    ],
)
def test_a_missing_accelerator_is_refused_at_once(flags, cause):
    assert cause in run(LOCKSTEP, "train", *flags.split()).expect(2).err
    assert not Path("runs").exists()
