"""What only the simulator can show: races, counts of launches and waits, and faults on demand."""

import json
import re
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest

from cluster import Cluster
from gpus import traced
from harness import LOCKSTEP, ROOT, SGD_MLP, run, summary, weight_distance
from scenarios import command, play, told

pytestmark = pytest.mark.usefixtures("simulated_gpus")

TRAIN = [LOCKSTEP, "train", *SGD_MLP]
QUIET = ["--limit-val-batches", 0, "--enable-checkpointing", "false", "--log-every-n-steps", 99]
# A loader thread uploads at its own pace, which would make the counts of two runs differ.
QUIET += ["--num-workers", 0]
SCRIPTS = Path(__file__).with_name("scripts")


def with_fault(fault, *words):
    return run(*words, env={"SIMULATED_GPU_FAULT": fault})


def in_a_step(*words, after=()):
    """What a step adds to the trace, late enough that the ranks no longer compare weights."""
    short, long = (
        Counter(traced(*words, *QUIET, "--max-steps", steps, "--run-dir", f"{n}-{steps}", *after))
        for n in [len(list(Path().iterdir()))]
        for steps in (17, 19)
    )
    return Counter({line: count / 2 for line, count in (long - short).items()})


def total(lines, kind):
    return sum(count for line, count in lines.items() if line.startswith(kind))


@pytest.mark.parametrize(
    ("left_out", "flags"),
    [
        ("wait_of_default_stream", "--devices 1"),
        ("wait_of_side_stream", "--devices 2"),
        ("record_stream", "--devices 1 --micro-batch-size 4 --num-workers 0"),
    ],
)
def test_a_missing_wait_is_a_race(left_out, flags):
    run(*TRAIN, *flags.split(), "--run-dir", "right").expect(0)
    result = with_fault(f"skip 0 {left_out}", *TRAIN, *flags.split(), "--run-dir", "wrong")
    assert "simulated GPU: a race" in result.expect(1).err


def test_a_tensor_that_stays_on_the_cpu_is_refused():
    result = play("misplaced", "--devices 1 --variant unmoved").expect(1)
    assert "Expected all tensors to be on the same device" in result.err


def test_the_host_cannot_read_a_gpus_memory():
    result = play("misplaced", "--devices 1 --variant read")
    assert result.status in (1, -signal.SIGSEGV)
    assert "crashed with SIGSEGV" in result.err


def test_an_mlp_step_waits_once_and_takes_eight_launches_of_ours_at_most():
    step = in_a_step(*TRAIN, "--devices", 1, "--optimizer", "adam")
    assert total(step, "wait") == 1
    plain = traced(sys.executable, SCRIPTS / "plain_step.py")
    of_model = Counter(plain[plain.index("wait device") + 1 :])
    assert not of_model - step  # So the script does mirror the program.
    ours = step - of_model - Counter({"launch upload aside": 2})  # The batch itself.
    assert total(ours, "launch") <= 8, ours


@pytest.mark.parametrize(
    "flags", ["--devices 1", "--devices 2", "--devices 2 --deterministic --global-batch-size 4"]
)
def test_our_launches_do_not_grow_with_parameters_or_buffers(flags):
    few, many = (in_a_step(*command("many-tensors", f"{flags} --at-step {n}")) for n in (2, 20))
    assert total(few, "wait") == total(many, "wait") == 1
    assert many == few


@pytest.mark.parametrize("strategy", ["ddp", "zero1", "zero2", "fsdp"])
def test_every_strategy_waits_once_a_step(strategy):
    step = in_a_step(*TRAIN, "--devices", 2, "--strategy", strategy, "--gradient-clip-val", 1)
    assert total(step, "wait") == 1


def test_sharding_overlaps_its_collectives_with_the_passes():
    step = in_a_step(*TRAIN, "--devices", 2, "--strategy", "fsdp")
    # Of three layers, the first two compute while the next is fetched.
    assert step["launch addmm during all_gather"] == 2
    assert step["launch mm during all_gather"] >= 2
    assert (
        step["collective all_gather aside"] + step["collective all_gather aside during all_gather"]
        <= 6
    )
    assert (
        in_a_step(*command("two-buckets", "--devices 2 --strategy zero2"))[
            "launch mm during reduce_scatter"
        ]
        > 0
    )


def test_synchronised_batch_norm_takes_few_launches():
    flags = [*TRAIN, "--model-arch", "cnn", "--global-batch-size", 4, "--devices", 2]
    plain, synchronised = in_a_step(*flags), in_a_step(*flags, "--sync-batchnorm")
    assert total(synchronised, "wait") == 1
    layers, plain_launches = 2, 2
    assert (total(synchronised, "launch") - total(plain, "launch")) / layers + plain_launches <= 11


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("fault 1 addmm 20", ["rank 1 on host", "illegal memory access", "nvidia-smi"]),
        ("hang 1 addmm 20", ["the GPU of rank 1 on host", "rank 0 on host", "waits in"]),
        ("hang 0 addmm 20", ["the GPU of rank 0 on host"]),
        ("fail 1 all_reduce 1", ["rank 1 on host", "(start-up)", "NCCL failed", "NCCL_DEBUG"]),
    ],
)
@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_a_fault_ends_the_job_with_its_cause_and_rank(fault, words, strategy):
    flags = ["--devices", 2, "--strategy", strategy, "--timeout", 2, "--run-dir", "run"]
    result = with_fault(fault, *TRAIN, *flags).expect(1)
    assert (
        result.last_lines.split("error: ", 1)[1]
        .split(" on host")[0]
        .endswith(f"rank {fault.split()[1]}")
    )
    for word in words:
        assert word in result.last_lines
    assert "crashed" not in result.err
    assert "network between" not in result.err


def test_a_label_out_of_range_is_named_with_its_rank():
    result = play("misplaced", "--devices 2 --variant label --global-batch-size 4").expect(1)
    assert re.search(r"rank 1 on host \S+ failed at step 3 .*device-side assert", result.err)
    assert "a label or an index is out of range" in result.last_lines
    assert "crashed" not in result.err


def test_the_profile_charges_a_slow_kernel_to_its_own_phase():
    flags = ["--devices", 1, "--max-steps", 4, *QUIET, "--profiler", "advanced", "--run-dir", "run"]
    with_fault("slow 0 addmm 1", *TRAIN, *flags).expect(0)
    events = json.loads(Path("run/trace.json").read_text())["traceEvents"]
    seconds = Counter()
    for event in events:
        seconds[event["name"]] += event.get("dur", 0) / 1e6
    assert seconds["forward"] > 0.55 > 2 * seconds["exchange"]  # Twelve kernels of 50 ms.
    assert "AddmmBackward0" in seconds


def test_the_sites_choice_of_nccls_network_wins():
    Path("nccl.conf").write_text("NCCL_SOCKET_IFNAME=ib0\n")
    two = [*TRAIN, "--devices", 2, "--max-steps", 1]
    assert "interface =lo" in traced(*two, "--run-dir", "ours")
    assert "interface unset" in traced(
        *two, "--run-dir", "site", env={"NCCL_CONF_FILE": "nccl.conf"}
    )


def test_a_streams_batches_are_uploaded_ahead():
    lines = traced(
        *command("stateful", "--devices 1 --variant stream --num-workers 1 --max-steps 3"),
        env={"SIMULATED_GPU_FAULT": "slow 0 addmm"},
    )
    first_wait = lines.index("wait download", lines.index("launch addmm"))
    assert lines[:first_wait].count("launch upload aside") > 2  # More than one batch's.


def test_kernel_options_reach_libtorch():
    assert told(play("kernel-options").expect(0))["settings"] == [[0, 0]]
    result = play("kernel-options", "--matmul-precision high --benchmark --run-dir other")
    assert told(result.expect(0))["settings"] == [[1, 1]]


def test_predictions_leave_the_gpu_as_they_come():
    # Loader threads would upload the last batch earlier, by as much as they are ahead.
    lines = traced(*command("long-rows", "--devices 1 --samples 64 --batch-size 4 --num-workers 0"))
    last_batch = max(at for at, line in enumerate(lines) if line == "launch upload aside")
    assert lines[:last_batch].count("launch download") >= 12  # Of 16 batches of 4 MB.


def test_a_script_waits_once_a_step_and_can_fork_its_ranks():
    flags = ["--devices", 2, "--strategy", "ddp_spawn", "--run-dir", "run"]
    lines = traced(sys.executable, "-m", "lockstep", *flags, SCRIPTS / "classifier.py")
    losses = [at for at, line in enumerate(lines) if line == "launch nll_loss_backward"]
    step = Counter(lines[losses[5] : losses[6]])
    assert total(step, "wait") == 1, step


@pytest.mark.slow
def test_fetching_ahead_changes_nothing_where_ranks_take_different_paths():
    launch = [sys.executable, "-m", "lockstep", "--devices", 2, "--timeout", 20]
    for name, accelerator in (("ddp_spawn", "cpu"), ("fsdp", "gpu")):
        flags = ["--strategy", name, "--accelerator", accelerator, "--sharded-blocks", "Linear"]
        run(*launch, *flags, "--run-dir", name, SCRIPTS / "layer_drop.py").expect(0)
    assert weight_distance("ddp_spawn", "fsdp") < 1e-6


def test_an_idle_rank_keeps_no_block_from_before_an_update():
    flags = "--samples 13 --global-batch-size 6 --max-epochs 3 --val-check-interval 1"
    play("blocks", f"{flags} --devices 1 --run-dir alone").expect(0)
    play("blocks", f"{flags} --devices 3 --strategy fsdp").expect(0)
    assert weight_distance("alone", "run") < 1e-5
    assert summary("run")["metrics"] == pytest.approx(summary("alone")["metrics"], abs=1e-5)


@pytest.mark.slow
def test_the_seeds_command_line_on_two_nodes():
    script = ROOT / "examples" / "python" / "cluster_check.py"
    flags = "--max_epochs 2 --gpus 2 --accelerator ddp --num_nodes 2 --run-dir run".split()
    with Cluster(nodes=2) as cluster:
        words = ["srun", "-N2", "-n2", sys.executable, "-m", "lockstep", *flags, script]
        result = cluster.exec(*words, timeout=300).expect(0)
    assert "4 GPUs on 2 nodes under slurm, exchanging through NCCL" in result.out + result.err
    assert (summary("run")["world_size"], summary("run")["epoch"]) == (4, 2)
