"""How Lightning's users work: sweeps, the Tuner, several fits, command lines and notebooks."""

import csv
import os
import sys
from pathlib import Path

import lightning as L
import pytest
from lightning.pytorch.tuner import Tuner

import lockstep
from harness import LOCKSTEP, ROOT, run, summary
from modules import QUIET, Net, assert_same_weights, fitted, loader, trainer

SCRIPTS = Path(__file__).with_name("scripts")


class Tunable(Net):
    lr, batch_size = 0.1, 2

    def train_dataloader(self):
        return loader(64, self.batch_size)

    def val_dataloader(self):
        return loader(8, 4)

    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        optimizer.param_groups[0]["lr"] = self.lr
        return optimizer


@pytest.mark.parametrize("run_dir", [None, "run"])
def test_the_tuner_leaves_no_trace_but_its_findings(run_dir):
    def tuned(one):
        model = Tunable()
        size = Tuner(one).scale_batch_size(model, max_trials=3)
        Tuner(one).lr_find(model, num_training=30)
        one.fit(model)
        return model, size, one.global_step

    ours = tuned(trainer(max_epochs=2, run_dir=run_dir))
    theirs = tuned(L.Trainer(max_epochs=2, **QUIET))
    assert (ours[0].lr, *ours[1:]) == (theirs[0].lr, *theirs[1:])
    assert_same_weights(ours[0], theirs[0])


def test_a_trainer_fits_again_with_a_higher_limit():
    one, model = trainer(max_epochs=1, run_dir="run"), Net()
    one.fit(model, loader(16, 4))
    one.fit_loop.max_epochs = 3
    one.fit(model, loader(16, 4))
    assert (one.global_step, summary("run")["step"], summary("run/fit-2")["step"]) == (12, 4, 12)


def test_a_hook_may_run_a_trainer_of_its_own():
    class Model(Net):
        def on_train_epoch_end(self):
            if self.trainer.is_global_zero:
                probe = trainer(devices=1).validate(Net(), loader(4, 4), verbose=False)
                self.log("probe", probe[0]["val_loss"])

    one = trainer(devices=2, max_epochs=2)
    one.fit(model := Model(), loader(16, 4))
    assert one.callback_metrics["probe"] == Net().loss(loader(4, 4).dataset.tensors)
    assert_same_weights(model, fitted(Net(), loader(16, 8), max_epochs=2))


def test_both_of_lightnings_packages():
    import pytorch_lightning

    class Old(pytorch_lightning.LightningModule):
        def validation_step(self, batch):
            self.log("rows", float(len(batch[0])), reduce_fx="sum")

    one = lockstep.Trainer(**QUIET)
    assert one.validate(Old(), loader(9, 4), verbose=False) == [{"rows": 9}]
    assert isinstance(one, pytorch_lightning.Trainer)


@pytest.mark.slow
def test_a_sweep_of_an_unchanged_script():
    flags = "--param rate=0.3,0.0001,0.00001,0.1 --halving --sweep-dir sweep --at-once 1".split()
    script = [sys.executable, "-m", "lockstep", "--devices", 2, SCRIPTS / "swept.py"]
    run(LOCKSTEP, "sweep", *flags, "--", *script, timeout=300).expect(0)
    with open("sweep/leaderboard.csv", newline="") as file:
        rows = {row["rate"]: row for row in csv.DictReader(file)}
    assert (rows["0.3"]["status"], rows["0.00001"]["status"]) == ("finished", "pruned")
    best = summary("sweep/trial-0000")
    assert float(rows["0.3"]["val_loss"]) == pytest.approx(best["metrics"]["val_loss"], rel=1e-6)
    assert best["world_size"] == 2
    run("sh", "sweep/best.sh").expect(0)
    assert summary(next(Path("runs").iterdir()))["weights_sha256"] == best["weights_sha256"]


@pytest.mark.slow
def test_a_script_draws_the_same_numbers_at_every_start():
    env = {"PYTHONPATH": f"{os.environ['PYTHONPATH']}:{ROOT / 'tests' / 'e2e' / 'support'}"}
    words = [sys.executable, "-m", "lockstep", "--run-dir", "run", SCRIPTS / "splitting.py"]
    first, second = (run(*words, env=env).expect(0).out.splitlines()[0] for _ in range(2))
    assert first == second
    assert first.startswith("held out")
