"""The same scripts under Lightning's Trainer and under `python -m lockstep`."""

import functools
import sys
from pathlib import Path

import pytest
import torch

from harness import run

SCRIPT = Path(__file__).with_name("scripts") / "kinds.py"
KINDS = (
    "plain accumulating_and_clipping dictionaries_and_metrics adversarial plateau_and_checkpoints "
    "stream warm_up_by_optimizer_step unfreezing two_loaders_in_step unused_and_double overfitting"
).split()


@pytest.fixture(scope="module")
def facts(tmp_path_factory):
    @functools.cache
    def play(devices, *prefix):
        output = tmp_path_factory.mktemp("kinds")
        env = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1}
        return output, run(sys.executable, *prefix, SCRIPT, devices, output, cwd=output, env=env)

    def read(kind, devices, rank, *prefix):
        output, result = play(devices, *prefix)
        result.expect(0)
        return torch.load(output / f"{kind}-{rank}.pt")

    return read


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("devices", "rank"), [(1, 0), (2, 0), (2, 1)])
def test_the_same_hooks_values_and_weights(facts, kind, devices, rank):
    ours, theirs = facts(kind, devices, rank, "-m", "lockstep"), facts(kind, devices, rank)
    assert ours["hooks"] == theirs["hooks"]
    if (kind, devices) == ("unfreezing", 2):
        # DistributedDataParallel never sums what was frozen at first, so its ranks drift apart.
        other = facts(kind, devices, 1 - rank, "-m", "lockstep")
        torch.testing.assert_close(ours["weights"], other["weights"], rtol=0, atol=0)
        return
    for part in ("weights", "figures", "rows")[: 3 - rank]:
        torch.testing.assert_close(ours[part], theirs[part], rtol=0, atol=1e-5)
