"""Small Lightning modules. Under pytest a Trainer forks its ranks, which costs no new import."""

import contextlib
import os
import random
import signal
import traceback
from pathlib import Path

import lightning as L
import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils import data
from torchmetrics.classification import MulticlassAccuracy

import lockstep.forking
from harness import wait_until

QUIET = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
}


def trainer(**options):
    return lockstep.Trainer(**{**QUIET, "threads": 1, **options})


def samples(count, seed=0):
    inputs = torch.randn(count, 8, generator=torch.Generator().manual_seed(seed))
    return data.TensorDataset(inputs, inputs[:, :3].argmax(1))


def loader(count, batch_size, seed=0, **options):
    return data.DataLoader(samples(count, seed), batch_size, **options)


class Block(nn.Sequential):
    def __init__(self, inputs):
        super().__init__(nn.Linear(inputs, 16), nn.Tanh())


class Net(L.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(Block(8), Block(16))
        self.head = nn.Linear(16, 3)

    def forward(self, inputs):
        return self.head(self.body(inputs))

    def loss(self, batch):
        return cross_entropy(self(batch[0]), batch[1])

    def training_step(self, batch, batch_idx):
        loss = self.loss(batch)
        self.log("loss", loss, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.loss(batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1, momentum=0.9, weight_decay=0.01)


class Normed(Net):
    def __init__(self):
        super().__init__()
        self.body.insert(1, nn.BatchNorm1d(16))


def fitted(model, *loaders, **options):
    trainer(**options).fit(model, *loaders)
    return model


def by_hand(model, batches):
    """One process of plain PyTorch."""
    optimizer = model.configure_optimizers()
    for batch in batches:
        optimizer.zero_grad()
        model.loss(batch).backward()
        optimizer.step()
    return model


def assert_same_weights(one, other, tolerance=1e-5):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=tolerance)


class Noisy(data.Dataset):
    def __init__(self, count):
        self.samples = samples(count)

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        inputs, label = self.samples[index]
        return inputs + 0.1 * (np.random.randn() + random.random() + torch.randn(8)), label


class Stateful(Net):
    """Has every kind of state and of randomness that a resume could lose."""

    def __init__(self, rate=0.05):
        super().__init__()
        self.save_hyperparameters()
        self.body.append(nn.Dropout(0.2))
        self.accuracy = MulticlassAccuracy(3, average="micro")

    def training_step(self, batch, batch_idx):
        logits = self(batch[0] * (1 + 0.1 * np.random.rand()))
        loss = cross_entropy(logits, batch[1])
        self.accuracy.update(logits, batch[1])
        self.log("loss", loss, on_epoch=True)
        self.log("accuracy", self.accuracy, on_step=False, on_epoch=True)
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        total = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.hparams.rate, total)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def fit_stateful(run_dir, *callbacks, workers=0, rate=0.05, count=100, **options):
    stopper = L.pytorch.callbacks.EarlyStopping("val_loss", patience=3, min_delta=10)
    defaults = {"max_epochs": 6, "seed": 5, "log_every_n_steps": 2, "checkpoint_every_n_steps": 3}
    one = trainer(run_dir=run_dir, callbacks=[stopper, *callbacks], **defaults | options)
    train = data.DataLoader(Noisy(count), 4, shuffle=True, num_workers=workers)
    one.fit(Stateful(rate), train, loader(10, 4, seed=1))
    return one


class At(L.Callback):
    """Calls `action` on one rank, at the end of a step."""

    def __init__(self, step, action, rank=0):
        self.step, self.action, self.rank = step, action, rank

    def on_train_batch_end(self, trainer, *_):
        if (trainer.global_step, trainer.global_rank) == (self.step, self.rank):
            self.action()


def stop_at(step, number=signal.SIGTERM, rank=0):
    return At(step, lambda: os.kill(os.getpid(), number), rank)


class Child:
    """Runs a function in a fork, with a process group of its own."""

    def __init__(self, function):
        lockstep.forking._end_openmp_threads()
        self.pid = os.fork()
        self.status = None
        if self.pid == 0:
            status = 1
            try:
                os.setsid()
                function()
                status = 0
            except SystemExit as stop:
                status = stop.code
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(status)

    def has_ended(self):
        if self.status is None and (found := os.waitpid(self.pid, os.WNOHANG))[0]:
            self.status = os.waitstatus_to_exitcode(found[1])
        return self.status is not None

    def wait(self):
        wait_until(self.has_ended)
        return self.status

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        return self.wait()


def note(name, value):
    """From a rank to the test."""
    with Path(name).open("a") as file:
        file.write(f"{value}\n")


def notes(name):
    return Path(name).read_text().splitlines()
