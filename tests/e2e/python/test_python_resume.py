"""A Lightning fit that is stopped, killed or changed, and started again."""

import os
import random
import signal
import time
from pathlib import Path

import lightning as L
import pytest
import torch
from lightning.pytorch import callbacks
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from safetensors.torch import load_file
from torch.utils import data

import lockstep
from harness import LOCKSTEP, files_of, metric_rows, run, summary, wait_until
from modules import (
    QUIET,
    At,
    Child,
    Net,
    Noisy,
    Normed,
    Stateful,
    assert_same_weights,
    fit_stateful,
    fitted,
    loader,
    note,
    notes,
    samples,
    stop_at,
    trainer,
)

EXACT = {"deterministic": True, "global_batch_size": 24}


def hash_of(run_dir):
    return summary(run_dir)["weights_sha256"]


def assert_same_run(one, other):
    assert hash_of(one) == hash_of(other)
    assert Path(one, "metrics.csv").read_text() == Path(other, "metrics.csv").read_text()


def start(*arguments, **options):
    """In a process of its own, as a command would be. Returns the exit status."""
    return Child(lambda: fit_stateful(*arguments, **options)).wait()


@pytest.mark.parametrize("devices", [pytest.param(1, marks=pytest.mark.slow), 2])
def test_twenty_kills(devices):
    class Pace(L.Callback):
        def on_train_batch_start(self, trainer, *_):
            note("steps", trainer.global_step)
            # It waits just short of its 200 steps, so that a late kill still finds it alive.
            time.sleep(0.004 if trainer.global_step < 195 else 600)

    options = {"devices": devices, "workers": 2, "count": 200 * devices}
    assert start("whole", **options) == 0
    assert summary("whole")["epoch"] == 4, "EarlyStopping is to end it"
    chance = random.Random(1)
    Path("steps").touch()
    for kill in range(20):
        before, child = (
            len(notes("steps")),
            Child(lambda: fit_stateful("broken", Pace(), **options)),
        )
        wait_until(lambda: any(int(one) >= 9 * kill for one in notes("steps")[before:]))  # noqa: B023
        time.sleep(chance.uniform(0, 0.04))
        assert child.kill() == -signal.SIGKILL
    assert start("broken", **options) == 0
    assert summary("broken")["resumed_from_step"] > 150
    assert_same_run("broken", "whole")


def test_one_hash_on_any_number_of_ranks():
    for devices in (1, 2, 3):
        assert start(f"on-{devices}", devices=devices, workers=devices - 1, **EXACT) == 0
    assert start("moved", stop_at(7, rank=2), devices=3, **EXACT) == 143
    assert summary("moved")["status"] == "stopped"
    assert start("moved", devices=2, **EXACT) == 0
    for other in ("on-2", "on-3", "moved"):
        assert_same_run(other, "on-1")


def test_stops_within_and_between_epochs_keep_lightnings_files_whole():
    def fit(name, *callbacks):
        saver = ModelCheckpoint(monitor="val_loss", save_top_k=2, save_last=True)
        options = {"logger": CSVLogger(f"{name}-logs"), "enable_checkpointing": True}
        return start(name, saver, *callbacks, val_check_interval=0.5, count=40, **options)

    assert fit("whole") == 0
    for step in (3, 5, 10, 13):
        assert fit("broken", stop_at(step)) == 143
    assert fit("broken", At(16, lambda: os.kill(os.getpid(), signal.SIGKILL))) == -9
    assert fit("broken") == 0
    assert_same_run("broken", "whole")
    ours, theirs = (
        {path.relative_to(logs): content for path, content in files_of(logs).items()}
        for logs in ("broken-logs", "whole-logs")
    )
    assert ours.keys() == theirs.keys()
    assert all(ours[path] == theirs[path] for path in ours if path.suffix == ".csv")


def test_a_resume_loads_no_batch_twice():
    class Telling(Noisy):
        def __getitem__(self, index):
            note("loaded", index)
            return super().__getitem__(index)

    def fit(*callbacks):
        batches = data.DataLoader(Telling(40), 4, shuffle=True)
        fitted(Net(), batches, run_dir="run", max_epochs=1, callbacks=list(callbacks))

    assert Child(lambda: fit(stop_at(7))).wait() == 143
    assert Child(fit).wait() == 0
    assert sorted(map(int, notes("loaded"))) == list(range(40))


def test_one_command_for_every_start():
    def fit(run_dir, steps):
        return Child(lambda: fitted(Net(), loader(40, 4), run_dir=run_dir, max_steps=steps)).wait()

    assert [fit("run", 7), fit("run", 7), fit("run", 25), fit("run", 3)] == [0] * 4
    assert fit("whole", 25) == 0
    assert (summary("run")["step"], hash_of("run")) == (25, hash_of("whole"))


def test_a_second_live_job_is_refused():
    first = Child(lambda: fit_stateful("run", At(4, lambda: note("paused", "") or time.sleep(60))))
    try:
        wait_until(Path("paused").exists)
        with pytest.raises(lockstep.UsageError, match="in use"):
            fit_stateful("run")
    finally:
        first.kill()


def test_a_damaged_checkpoint_gives_way_to_the_one_before(capfd):
    assert (start("whole"), start("run", stop_at(17))) == (0, 143)
    newest = Path("run/checkpoints/last").resolve()
    file = newest / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-9])
    assert start("run") == 0
    assert newest.name in capfd.readouterr().err
    assert_same_run("run", "whole")


@pytest.mark.parametrize(
    ("change", "words"),
    [({"rate": 0.07}, r"0\.05.*0\.07"), ({"seed": 6}, "5.*6"), ({"count": 96}, "100.*96")],
)
def test_a_change_is_named_and_refused(change, words):
    assert start("run", stop_at(4)) == 143
    before = files_of("run/checkpoints")
    with pytest.raises(lockstep.UsageError, match=words):
        fit_stateful("run", **change)
    assert files_of("run/checkpoints") == before


def test_fewer_ranks_at_the_same_global_batch():
    def fit(run_dir, *callbacks, **options):
        options |= {"global_batch_size": 8, "max_steps": 20, "callbacks": list(callbacks)}
        return fitted(Net(), loader(50, 4, shuffle=True), run_dir=run_dir, seed=1, **options)

    assert Child(lambda: fit("run", stop_at(9), devices=2)).wait() == 143
    assert_same_weights(fit("run"), fit("whole", devices=2))


def test_layers_that_were_unfrozen_stay_so():
    class Model(Net):
        def configure_optimizers(self):
            self.body.requires_grad_(False)
            return torch.optim.Adam(self.head.parameters(), 0.01)

        def on_train_epoch_start(self):
            if self.current_epoch == 1:
                self.body.requires_grad_(True)
                self.trainer.optimizers[0].add_param_group({"params": self.body.parameters()})

    def fit(run_dir, *callbacks):
        options = {"devices": 2, "max_epochs": 4, "callbacks": list(callbacks)}
        return Child(lambda: fitted(Model(), loader(32, 4), run_dir=run_dir, **options)).wait()

    stops = [fit("run", stop_at(step)) for step in (2, 6, 9)]
    assert [fit("whole"), *stops, fit("run")] == [0, 143, 143, 143, 0]
    assert_same_run("run", "whole")


def test_random_numbers_differ_where_they_should():
    class Draws(data.Dataset):
        def __len__(self):
            return 16

        def __getitem__(self, index):
            note("data", random.random())
            return samples(16)[index]

    class Model(Net):
        def training_step(self, batch):
            note("steps", torch.rand(()).item())
            note(f"epoch-{self.current_epoch}-rank-{self.global_rank}", batch[0].sum().item())
            return self.loss(batch)

    fitted(Model(), data.DataLoader(Draws(), 4, True, num_workers=2), devices=2, max_epochs=2)
    assert (len(set(notes("data"))), len(set(notes("steps")))) == (32, 8)
    assert notes("epoch-0-rank-0") != notes("epoch-1-rank-0")


def test_validation_does_not_change_the_weights():
    def fit(*validation):
        batches = data.DataLoader(Noisy(20), 4, shuffle=True)
        return fitted(
            Stateful(), batches, *validation, seed=2, max_epochs=3, num_sanity_val_steps=2
        )

    assert_same_weights(fit(), fit(data.DataLoader(Noisy(8), 4)), 0)


@pytest.mark.parametrize("first", ["lockstep", "lightning"])
def test_a_ckpt_of_either_trainer_resumes_under_the_other(first):
    kinds = [lockstep.Trainer, L.Trainer][:: 1 if first == "lockstep" else -1]
    saver = ModelCheckpoint(".", "half")
    options = QUIET | {"enable_checkpointing": True, "callbacks": [saver]}
    kinds[0](max_epochs=2, **options).fit(Net(), loader(20, 4))
    second, model = kinds[1](max_epochs=4, **QUIET), Net()
    second.fit(model, loader(20, 4), ckpt_path="half.ckpt")
    assert (second.global_step, second.current_epoch) == (20, 4)
    assert_same_weights(model, fitted(Net(), loader(20, 4), max_epochs=4), 1e-6)
    half = fitted(Net(), loader(20, 4), max_epochs=2)
    assert_same_weights(Net.load_from_checkpoint("half.ckpt"), half, 1e-6)


def test_the_programs_commands_work_on_the_run_directory():
    one = fit_stateful("run", devices=2, max_epochs=2)
    assert one.run_dir == Path("run").absolute()
    torch.testing.assert_close(load_file("run/model.safetensors"), one.model.state_dict())
    assert "finished" in run(LOCKSTEP, "status", "run").expect(0).out
    assert "head.weight" in run(LOCKSTEP, "inspect", "run/model.safetensors").expect(0).out
    run(LOCKSTEP, "export", "run", "--output", "weights.pt").expect(0)
    run(LOCKSTEP, "logs", "run").expect(0)
    run(LOCKSTEP, "report", "run").expect(0)
    again = Stateful()
    trainer(init_weights="weights.pt").validate(again, loader(4, 4), verbose=False)
    assert_same_weights(again, one.model, 0)


class Vocabulary:
    def __init__(self):
        self.words = []


def test_a_checkpoint_may_hold_only_such_objects_as_the_program_saves():
    class Model(Net):
        vocabulary = None

        def on_train_batch_end(self, *_):
            self.vocabulary.words.append(self.global_step)

        def on_save_checkpoint(self, checkpoint):
            checkpoint["vocabulary"] = self.vocabulary

        def on_load_checkpoint(self, checkpoint):
            self.vocabulary = checkpoint["vocabulary"]

    def fit(vocabulary, *callbacks):
        model = Model()
        model.vocabulary = vocabulary
        return fitted(model, loader(24, 4), run_dir="run", max_epochs=1, callbacks=list(callbacks))

    assert Child(lambda: fit(Vocabulary(), stop_at(2))).wait() == 143
    with pytest.raises(lockstep.UsageError, match="Vocabulary"):
        fit(None)
    assert fit(Vocabulary()).vocabulary.words == [1, 2, 3, 4, 5, 6]


class Listing(Net):
    def __init__(self):
        super().__init__()
        self.outputs = []

    def on_train_batch_end(self, outputs, *_):
        self.outputs.append(outputs["loss"])

    def on_train_epoch_end(self):
        self.log("listed", torch.stack(self.outputs).mean())
        self.outputs.clear()


class Reloading(Net):
    def train_dataloader(self):
        chosen = torch.randperm(40)[: 16 + 4 * (self.current_epoch % 2)]
        return data.DataLoader(data.Subset(samples(40, self.current_epoch), chosen), 4)


class Swapping(Net):
    def on_train_epoch_start(self):
        if self.current_epoch == 1:
            self.trainer.optimizers = [torch.optim.Adam(self.parameters(), 0.02)]


HABITS = {
    "a list of outputs": (Listing, list, {"devices": 2}),
    "reloaded loaders": (Reloading, list, {"reload_dataloaders_every_n_epochs": 2}),
    "another optimizer": (Swapping, list, {}),
    "more accumulation": (Net, lambda: [callbacks.GradientAccumulationScheduler({1: 2})], {}),
    "averaging": (Normed, lambda: [callbacks.StochasticWeightAveraging(0.05, 2, 2)], {}),
    "rates": (Net, lambda: [callbacks.LearningRateMonitor()], {}),
}


@pytest.mark.parametrize("habit", HABITS)
def test_habits_that_a_resume_could_break(habit):
    kind, helpers, options = HABITS[habit]

    def fit(name, *stops):
        logger = CSVLogger(f"{name}-logs", flush_logs_every_n_steps=1)
        more = {"callbacks": [*helpers(), *stops], "logger": logger, "log_every_n_steps": 1}
        one = trainer(run_dir=name, seed=1, max_epochs=4, **more, **options)
        one.fit(kind(), None if kind is Reloading else loader(16 * one.world_size, 4))

    assert Child(lambda: fit("whole")).wait() == 0
    for step in (3, 5, 8):
        assert Child(lambda step=step: fit("broken", stop_at(step))).wait() == 143
    for _ in range(2):  # The second finds it finished.
        assert Child(lambda: fit("broken")).wait() == 0
        assert_same_run("broken", "whole")
        logs = [
            Path(f"{one}-logs/lightning_logs/version_0/metrics.csv") for one in ("broken", "whole")
        ]
        assert logs[0].read_text() == logs[1].read_text()


def test_later_calls_keep_the_rows_of_a_shared_logger():
    def script():
        options = {"logger": CSVLogger("logs"), "devices": 2, "max_epochs": 1, "run_dir": "run"}
        for _ in range(2):
            trainer(**options).fit(Net(), loader(16, 4), loader(4, 4))

    for _ in range(2):
        assert Child(script).wait() == 0
        rows = metric_rows("logs/lightning_logs/version_0")
        assert sum(bool(row["val_loss"]) for row in rows) == 2


@pytest.mark.parametrize(
    ("name", "values", "is_refused"),
    [
        ("warmup_epochs", (1, 5), True),
        ("model_name_or_path", "ab", True),
        ("weights", torch.eye(2), True),
        ("activation", [torch.nn.LeakyReLU(slope) for slope in (0.1, 0.5)], True),
        ("num_workers", (0, 2), False),
        ("data_dir", "ab", False),
    ],
)
def test_which_hyperparameters_may_change(name, values, is_refused):
    def fit(epochs):
        model = Net()
        model.hparams[name] = values[epochs - 1]
        fitted(model, loader(8, 4), run_dir="run", max_epochs=epochs)

    assert Child(lambda: fit(1)).wait() == 0
    assert Child(lambda: fit(2)).wait() == is_refused
    assert summary("run")["epoch"] == 2 - is_refused
