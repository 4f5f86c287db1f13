"""Gives the programs under test GPUs: the machine's own, or those of tests/simulator."""

import contextlib
import functools
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness import BUILD, LOCKSTEP, Job, free_port, require, run

SIMULATOR = BUILD / "tests" / "simulated-gpus"
GRANTED = os.environ.get("CUDA_VISIBLE_DEVICES")  # Read before conftest.py hides them.


@functools.cache
def count_real_gpus():
    """Those that this build can use, as it says when it is asked for too many."""
    env = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    env |= {} if GRANTED is None else {"CUDA_VISIBLE_DEVICES": GRANTED}
    command = [LOCKSTEP, "doctor", "--accelerator", "gpu", "--devices", "1000"]
    refusal = subprocess.run(command, env=env, capture_output=True, text=True, check=False).stderr
    return int(re.search(r"but (\d+) GPU", refusal)[1])


def show_real_gpus(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    if GRANTED is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", GRANTED)
    return Gpus(count_real_gpus())


@dataclass
class Gpus:
    count: int

    def on_ranks(self, ranks, *command, after=()):
        """Runs it to its end, and returns rank 0's result. lockstep's flags go before `after`."""
        if ranks <= self.count:
            return run(*command, "--accelerator", "gpu", "--devices", ranks, *after).expect(0)
        return self.on_one_gpu(ranks, *command, after=after)

    def on_one_gpu(self, ranks, *command, after=()):
        """NCCL lets ranks share a GPU if it takes them for different hosts."""
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "NCCL_IB_DISABLE": 1}
        job |= {"NCCL_SOCKET_IFNAME": "lo", "NCCL_NET": "Socket"}
        words = [*command, "--accelerator", "gpu", "--devices", 1, "--num-nodes", ranks, *after]
        with contextlib.ExitStack() as stack:
            nodes = [
                stack.enter_context(
                    Job(*words, env=job | {"NODE_RANK": n, "NCCL_HOSTID": f"node{n}"})
                )
                for n in range(ranks)
            ]
            results = [node.wait().expect(0) for node in nodes]
            return results[0]


def simulate(monkeypatch, scratch, count=4):
    require((SIMULATOR / "libtorch_cuda.so").exists(), "the simulator, which needs a CPU LibTorch,")
    monkeypatch.setenv("SIMULATED_GPUS", str(count))
    monkeypatch.setenv("SIMULATED_GPU_SCRATCH", str(scratch))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    for name in ("LD_LIBRARY_PATH", "PYTHONPATH"):
        monkeypatch.setenv(name, str(SIMULATOR), prepend=":")
    return Gpus(count)


def traced(*command, gpu=0, env=None):
    """What a successful command has asked of a simulated GPU, line by line."""
    directory = Path("trace").resolve()
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    run(*command, env={"SIMULATED_GPU_TRACE": directory} | (env or {})).expect(0)
    return (directory / f"gpu-{gpu}").read_text().splitlines()
