"""Lightning scripts of many kinds, for either Trainer: kinds.py DEVICES OUTPUT.

Each leaves its hooks, logged values and weights in OUTPUT/KIND-RANK.pt.
"""

import inspect
import sys
from pathlib import Path

import lightning as L
import torch
from lightning.pytorch import callbacks, loggers
from lightning.pytorch.core import hooks
from torch import nn
from torch.nn.functional import cross_entropy
from torch.optim import lr_scheduler
from torch.utils import data
from torchmetrics.classification import MulticlassAccuracy

KINDS = {}
STEPS = 20


def kind(function):
    KINDS[function.__name__] = function
    return function


def samples(count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    inputs = torch.randn(count, 8, generator=generator)
    return data.TensorDataset(inputs, inputs[:, :3].argmax(1))


class Net(L.LightningModule):
    collate = None

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 16), nn.Tanh())
        self.head = nn.Linear(16, 3)

    def forward(self, inputs):
        return self.head(self.body(inputs))

    def loss(self, batch):
        return cross_entropy(self(batch[0]), batch[1])

    def training_step(self, batch, batch_idx):
        loss = self.loss(batch)
        self.log("loss", loss, on_step=True, on_epoch=True, sync_dist=True)
        return loss

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.log("val_loss", self.loss(batch), sync_dist=True)

    def test_step(self, batch, batch_idx):
        self.log("test_loss", self.loss(batch), sync_dist=True)

    def predict_step(self, batch, batch_idx):
        return self(batch[0])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)

    def loader(self, batches, seed=0):
        """Rank r's batch i is the same under both Trainers."""
        ranks = self.trainer.world_size
        dataset = samples(4 * batches * ranks, seed)
        if ranks > 1 and not type(self.trainer).__module__.startswith("lockstep"):
            # Lightning gives rank r the samples r, r + ranks, ...; lockstep, whole batches.
            order = torch.arange(len(dataset)).view(-1, ranks, 4).transpose(1, 2)
            dataset = data.Subset(dataset, order.flatten().tolist())
            sampler = data.DistributedSampler(dataset, shuffle=False)
            return data.DataLoader(dataset, batch_size=4, sampler=sampler, collate_fn=self.collate)
        return data.DataLoader(dataset, batch_size=4, collate_fn=self.collate)

    def train_dataloader(self):
        return self.loader(8)

    def val_dataloader(self):
        return self.loader(2, seed=1)

    def test_dataloader(self):
        return self.loader(2, seed=2)

    predict_dataloader = test_dataloader


@kind
def plain():
    return Net(), {}


@kind
def accumulating_and_clipping():
    class Model(Net):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            total = self.trainer.estimated_stepping_batches
            schedule = lr_scheduler.OneCycleLR(optimizer, 0.2, total_steps=total)
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    monitor = callbacks.LearningRateMonitor("step")
    return Model(), {"accumulate_grad_batches": 2, "gradient_clip_val": 0.3, "callbacks": [monitor]}


@kind
def dictionaries_and_metrics():
    class Model(Net):
        def __init__(self):
            super().__init__()
            self.accuracy = MulticlassAccuracy(3, average="micro")

        @staticmethod
        def collate(rows):
            inputs, labels = data.default_collate(rows)
            return {"inputs": {"x": inputs}, "labels": labels}

        def loss(self, batch):
            return super().loss((batch["inputs"]["x"], batch["labels"]))

        def validation_step(self, batch, batch_idx, dataloader_idx):
            super().validation_step(batch, batch_idx)
            if dataloader_idx == 0:
                self.accuracy(self(batch["inputs"]["x"]), batch["labels"])
                self.log("accuracy", self.accuracy)

        def predict_step(self, batch):
            return self(batch["inputs"]["x"])

        def val_dataloader(self):
            return [self.loader(3, seed=1), self.loader(1, seed=3)]

    return Model(), {"val_check_interval": 0.5}


@kind
def adversarial():
    class Model(Net):
        def __init__(self):
            super().__init__()
            self.automatic_optimization = False

        def training_step(self, batch, batch_idx):
            for optimizer, sign in zip(self.optimizers(), (-0.1, 1), strict=True):
                self.toggle_optimizer(optimizer)
                optimizer.zero_grad()
                loss = self.loss(batch)
                self.manual_backward(sign * loss)
                self.clip_gradients(optimizer, 0.5)
                optimizer.step()
                self.untoggle_optimizer(optimizer)
            self.log("loss", loss, sync_dist=True)

        def configure_optimizers(self):
            return [torch.optim.SGD(one.parameters(), 0.1) for one in (self.body, self.head)]

    return Model(), {"strategy": "ddp_find_unused_parameters_true"}


@kind
def plateau_and_checkpoints():
    class Model(Net):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            schedule = lr_scheduler.ReduceLROnPlateau(optimizer, "max", 0.5, patience=0)
            config = {"scheduler": schedule, "monitor": "val_loss"}
            return {"optimizer": optimizer, "lr_scheduler": config}

    watchers = [
        callbacks.ModelCheckpoint(monitor="val_loss", save_last=True),
        callbacks.EarlyStopping("val_loss", patience=5),
    ]
    return Model(), {"callbacks": watchers, "enable_checkpointing": True}


@kind
def stream():
    class Rows(data.IterableDataset):
        def __init__(self, seed):
            self.seed = seed

        def __iter__(self):
            return iter(zip(*samples(28, self.seed).tensors, strict=True))

    class Model(Net):
        def train_dataloader(self):
            return data.DataLoader(Rows(self.global_rank), batch_size=4)

    return Model(), {"val_check_interval": 3}


@kind
def warm_up_by_optimizer_step():
    class Model(Net):
        def optimizer_step(self, epoch, batch_idx, optimizer, closure):
            optimizer.param_groups[0]["lr"] = 0.01 * min(self.global_step + 1, 10)
            optimizer.step(closure=closure)

        def on_before_optimizer_step(self, optimizer):
            self.log("norm", self.head.weight.grad.norm(), sync_dist=True)

    return Model(), {"check_val_every_n_epoch": 2}


@kind
def unfreezing():
    class Thaw(callbacks.BaseFinetuning):
        def freeze_before_training(self, module):
            self.freeze(module.body)

        def finetune_function(self, module, epoch, optimizer):
            if epoch == 1:
                self.unfreeze_and_add_param_group(module.body, optimizer)

    class Model(Net):
        def configure_optimizers(self):
            return torch.optim.SGD(self.head.parameters(), 0.1, momentum=0.9)

    return Model(), {"callbacks": [Thaw()]}


@kind
def two_loaders_in_step():
    class Model(Net):
        def train_dataloader(self):
            return {"long": self.loader(8), "short": self.loader(4, seed=5)}

        def training_step(self, batch, batch_idx):
            return {"loss": self.loss(batch["long"]) + self.loss(batch["short"]), "n": batch_idx}

    return Model(), {"limit_train_batches": 6}


@kind
def unused_and_double():
    class Model(Net):
        def __init__(self):
            super().__init__()
            self.spare = nn.Linear(3, 3)

    return Model(), {"precision": "64-true", "strategy": "ddp_find_unused_parameters_true"}


@kind
def overfitting():
    return Net(), {"overfit_batches": 2, "log_every_n_steps": 2}


class Rows(loggers.Logger):
    name, version = "rows", 0

    def __init__(self):
        self.rows = []

    def log_hyperparams(self, params):
        pass

    def log_metrics(self, metrics, step=None):
        self.rows.append((step, dict(metrics)))


def trace(owner, names, calls):
    def traced(name, method):
        def call(*arguments, **options):
            trainer = owner.trainer if isinstance(owner, L.LightningModule) else arguments[0]
            numbers = [one for one in (*arguments, *options.values()) if type(one) is int]
            calls.append((name, numbers, trainer.current_epoch, trainer.global_step))
            return method(*arguments, **options)

        call.__signature__ = inspect.signature(method)
        call.__code__ = call.__code__.replace(co_name=name)
        return call

    for name in names:
        setattr(owner, name, traced(f"{type(owner).__name__}.{name}", getattr(owner, name)))


def play(name, devices, output):
    L.seed_everything(3, verbose=False)
    model, options = KINDS[name]()
    calls, logger, watcher = [], Rows(), L.Callback()
    of_module = [
        one
        for base in (hooks.ModelHooks, hooks.CheckpointHooks)
        for one in vars(base)
        if one.startswith("on_")
    ]
    steps = ["setup", "teardown", "training_step", "validation_step", "test_step"]
    trace(model, [*of_module, *steps, "optimizer_zero_grad", "on_after_batch_transfer"], calls)
    trace(watcher, [one for one in vars(L.Callback) if one.startswith("on_")], calls)
    options["callbacks"] = [watcher, *options.get("callbacks", ())]
    quiet = ["enable_checkpointing", "enable_progress_bar", "enable_model_summary"]
    options = {**dict.fromkeys(quiet, False), "log_every_n_steps": 1, **options}
    if devices == 1:
        options.pop("strategy", None)
    trainer = L.Trainer(
        devices=devices, max_steps=STEPS, logger=logger, default_root_dir=output / name, **options
    )
    trainer.fit(model)
    figures = [*trainer.validate(model, verbose=False), *trainer.test(model, verbose=False)]
    trainer.predict(model)
    facts = {"hooks": calls, "rows": logger.rows, "figures": figures, "weights": model.state_dict()}
    torch.save(facts, output / f"{name}-{trainer.global_rank}.pt")


if __name__ == "__main__":
    for name in sys.argv[3:] or KINDS:
        play(name, int(sys.argv[1]), Path(sys.argv[2]))
