"""Code that was not written for lockstep: libraries, command lines, Jupyter, an old Lightning."""

import json
import os
import re
import statistics
from pathlib import Path

import pytest
import torch

from harness import BUILD, ROOT, require, run, summary

pytestmark = pytest.mark.slow
SCRIPTS = Path(__file__).with_name("scripts")
ENV = {
    "OMP_NUM_THREADS": 1,
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": 1,
    "RAY_USAGE_STATS_ENABLED": 0,
    "PYTHONPATH": f"{BUILD / 'python'}:{ROOT / 'tests' / 'e2e' / 'support'}",
}


def python(*words, of="PROJECTS", **env):
    program = os.environ.get(f"LOCKSTEP_{of}_PYTHON", "absent")
    require(Path(program).exists(), f"LOCKSTEP_{of}_PYTHON")
    return run(program, *words, env=ENV | env, timeout=400)


def loss_of(*words):
    losses = re.findall(r"^loss (\S+)$", python(*words).expect(0).out, re.MULTILINE)
    return statistics.mean(map(float, losses))


@pytest.mark.parametrize("name", ["forecasting", "neuralforecast", "lora"])
def test_a_library_reaches_lightnings_loss_and_resumes_exactly(name):
    theirs = [loss_of(SCRIPTS / "projects.py", name, 1, seed) for seed in (1, 2, 3)]
    spread = max(max(theirs) - min(theirs), 0.05 * min(theirs))  # Three seeds understate it.
    for devices in (1, 2):
        launch = ["-m", "lockstep", "--checkpoint-every-n-steps", 7, "--run-dir"]
        script = [SCRIPTS / "projects.py", name, devices, 1]
        ours = loss_of(*launch, f"whole-{devices}", *script)
        print(f"{name} on {devices}: {ours}, and under Lightning {theirs}")
        assert min(theirs) - spread <= ours <= max(theirs) + spread

        assert python(*launch, f"killed-{devices}", *script, KILL_AT_STEP=59).status != 0
        assert loss_of(*launch, f"killed-{devices}", *script) == ours
        again, whole = summary(f"killed-{devices}"), summary(f"whole-{devices}")
        assert again["resumed_from_step"] > 0
        assert again["weights_sha256"] == whole["weights_sha256"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("-m lockstep --run-dir run", "cli fit --trainer.devices=2 --trainer.max_epochs=2"),
        ("", "named fit --trainer.devices=2 --trainer.max_epochs=2 --trainer.run_dir=run"),
        (
            "-m lockstep --run-dir run",
            "hydra +width=3 +trainer._target_=lightning.pytorch.Trainer +trainer.devices=2 "
            "+trainer.max_epochs=2 hydra.job.chdir=true",
        ),
        (
            "",
            "hydra +width=3 +trainer._target_=lockstep.Trainer +trainer.devices=2 "
            "+trainer.max_epochs=2 +trainer.run_dir=run",
        ),
    ],
)
def test_lightning_cli_and_hydra(before, after):
    for epochs in (1, 2):
        words = f"{before} {SCRIPTS / 'configured.py'} {after}".replace(
            "epochs=2", f"epochs={epochs}"
        )
        python(*words.split()).expect(0)
    assert [summary("run")[key] for key in ("world_size", "step", "resumed_from_step")] == [2, 8, 4]


SET_UP = """
import time
from modules import *
def pause():
    print("interrupt me", flush=True)
    time.sleep(1)
def fit(*callbacks, **options):
    return fitted(Net(), loader(64, 4), max_epochs=2, callbacks=list(callbacks), **options)
"""


@pytest.mark.parametrize("devices", [1, 2])
def test_a_notebook(devices):
    expected = f"by_hand(Net(), [*loader(64, {4 * devices})] * 2)"
    cells = [
        SET_UP,
        f"assert_same_weights(fit(devices={devices}), {expected})",
        f"fit(At(3, lambda: 1 / 0), devices={devices})",
        f"fit(At(3, pause), devices={devices}, run_dir='run')",
        f"assert_same_weights(fit(devices={devices}, run_dir='run'), {expected})",
    ]
    outcomes = json.loads(
        python(SCRIPTS / "notebook.py", json.dumps(cells)).expect(0).out.splitlines()[-1]
    )
    failure = "ZeroDivisionError" if devices == 1 else "RanksFailed"
    assert [one["ename"] for one in outcomes] == [None, None, failure, "Stopped", None], outcomes
    assert "division by zero" in outcomes[2]["evalue"]
    assert summary("run")["resumed_from_step"] >= 3


def test_the_oldest_lightning():
    for name, launch in (("theirs", []), ("ours", ["-m", "lockstep"])):
        Path(name).mkdir()
        python(*launch, SCRIPTS / "kinds.py", 2, name, of="OLDEST_LIGHTNING").expect(0)
    for file in Path("theirs").glob("*-0.pt"):
        ours, theirs = torch.load(Path("ours", file.name)), torch.load(file)
        assert ours["hooks"] == theirs["hooks"], file
        if "unfreezing" not in file.name:
            torch.testing.assert_close(ours["weights"], theirs["weights"], rtol=0, atol=1e-5)

    check = ROOT / "examples" / "python" / "cluster_check.py"
    for epochs in (1, 2):
        words = ["-m", "lockstep", "--run-dir", "run", "--max-epochs", epochs, check]
        python(*words, of="OLDEST_LIGHTNING").expect(0)
    assert (summary("run")["resumed_from_step"], summary("run")["step"]) == (2, 4)
