"""Work that does not divide among the ranks, held to one process of plain PyTorch."""

import lightning as L
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils import data
from torchmetrics import MeanMetric
from torchmetrics.classification import BinaryAUROC

import lockstep
from harness import summary
from modules import (
    Net,
    Normed,
    assert_same_weights,
    by_hand,
    fitted,
    loader,
    note,
    notes,
    samples,
    trainer,
)


@pytest.mark.parametrize(
    ("count", "options", "whole"),
    [
        (9, {"devices": 2}, 4),
        (23, {"devices": 3, "accumulate_grad_batches": 2}, 12),
        (23, {"devices": 1, "accumulate_grad_batches": 4}, 8),
        (23, {"devices": 2, "global_batch_size": 6}, 6),
        (23, {"devices": 2, "strategy": "dp"}, 2),
        (23, {"devices": 2, "strategy": "ddp2"}, 2),
        (23, {"devices": 2, "strategy": "ddp_cpu"}, 4),
    ],
)
def test_each_sample_weighs_the_same(count, options, whole):
    model = fitted(Net(), loader(count, 2), max_epochs=2, **options)
    assert_same_weights(model, by_hand(Net(), [*loader(count, whole)] * 2))


def test_streams_of_five_and_three_batches():
    streams = [list(loader(20, 4, seed=0)), list(loader(12, 4, seed=1))]

    class Model(Net):
        def train_dataloader(self):
            return (one for one in streams[self.global_rank])

    pairs = [[one[step] for one in streams if step < len(one)] for step in range(5)]
    joined = [[torch.cat(part) for part in zip(*pair, strict=True)] for pair in pairs]
    assert_same_weights(fitted(Model(), devices=2, max_epochs=1), by_hand(Net(), joined))


def test_a_loss_weighs_its_tokens():
    class Model(Net):
        def loss(self, batch):
            return cross_entropy(self(batch[0]), batch[1], ignore_index=0)

        def training_step(self, batch):
            tokens = (batch[1] != 0).sum()
            self.trainer.set_loss_weight(tokens)
            return self.loss(batch) if tokens else None

    model = fitted(Model(), loader(48, 3), devices=2, accumulate_grad_batches=2, max_epochs=1)
    assert_same_weights(model, by_hand(Model(), loader(48, 12)))


@pytest.mark.parametrize("skip", [None, torch.zeros(())])
def test_a_batch_that_one_rank_skips_adds_nothing(skip):
    class Model(Net):
        def training_step(self, batch, batch_idx):
            return skip if (batch_idx, self.global_rank) == (1, 1) else self.loss(batch)

    batches = list(loader(24, 8))
    batches[1] = [part[:4] for part in batches[1]]
    model = fitted(Model(), loader(24, 4), devices=2, max_epochs=1)
    assert_same_weights(model, by_hand(Net(), batches))


def test_unused_and_frozen_parameters_need_no_option():
    class Model(Net):
        def __init__(self):
            super().__init__()
            self.spare, self.seldom = nn.Linear(2, 2), nn.Parameter(torch.ones(()))
            self.body[0].requires_grad_(False)

        def training_step(self, batch, batch_idx):
            uses = self.global_rank == 1 and batch_idx % 2
            return self.loss(batch) * (self.seldom if uses else 1)

        def on_train_end(self):
            note("sums", sum(one.sum().item() for one in self.parameters()))

    model, before = fitted(Model(), loader(32, 4), devices=2, max_epochs=2), Model()
    assert_same_weights(model.spare, before.spare, 0)
    assert_same_weights(model.body[0], before.body[0], 0)
    assert model.seldom != 1
    assert len(set(notes("sums"))) == 1


def test_a_closure_that_runs_again():
    class Model(Net):
        def configure_optimizers(self):
            return torch.optim.LBFGS(self.parameters(), 0.1, max_iter=3)

    expected = Model().double()
    optimizer = expected.configure_optimizers()
    for batch in [(inputs.double(), labels) for inputs, labels in loader(22, 8)]:

        def closure(batch=batch):
            optimizer.zero_grad()
            (loss := expected.loss(batch)).backward()
            return loss

        optimizer.step(closure)
    model = fitted(Model().double(), loader(22, 4), devices=2, max_epochs=1, precision="64-true")
    assert_same_weights(model, expected)


class Counting(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.mean = MeanMetric()

    def validation_step(self, batch):
        self.mean.update(batch)
        self.log_dict({"logged": batch.mean(), "metric": self.mean})
        self.log("most", batch.max(), reduce_fx="max")

    def predict_step(self, batch):
        return batch


@pytest.mark.parametrize(("count", "devices"), [(101, 1), (101, 2), (101, 3), (1, 2)])
def test_each_sample_is_evaluated_and_predicted_once(count, devices):
    numbers = torch.arange(1.0, count + 1)
    one, batches = trainer(devices=devices), data.DataLoader(numbers, 8)
    mean = (count + 1) / 2
    figures = one.validate(Counting(), batches, verbose=False)
    assert figures == [{"logged": mean, "metric": mean, "most": count}]
    assert torch.cat(one.predict(Counting(), batches)).equal(numbers)


def test_ranks_that_log_different_names():
    class Model(Net):
        def training_step(self, batch, batch_idx):
            mine = [{"a": 1.0, "b": 10.0}, {"b": 30.0, "a": 3.0, "c": 5.0}][self.global_rank]
            self.log_dict(mine, sync_dist=True, on_epoch=True, on_step=False)
            return self.loss(batch)

    trainer(devices=2, max_epochs=1, run_dir="run").fit(Model(), loader(16, 4))
    assert {name: summary("run")["metrics"][name] for name in "abc"} == {"a": 2, "b": 20, "c": 5}


def test_a_contrastive_loss_over_the_batches_of_all_ranks():
    class Model(Net):
        def loss(self, batch, gather=lambda same: same):
            own = self(batch[0])
            return (own @ gather(own).T).logsumexp(1).mean()

        def training_step(self, batch):
            return self.loss(batch, lambda own: self.all_gather(own, sync_grads=True).flatten(0, 1))

    for count in (20, 22):  # The last step leaves a rank empty, or short.
        model = fitted(Model(), loader(count, 4), devices=2, max_epochs=2)
        assert_same_weights(model, by_hand(Model(), [*loader(count, 8)] * 2))


def test_gathering_the_outputs_of_an_uneven_evaluation():
    class Model(Counting):
        def on_validation_epoch_start(self):
            self.seen, self.together = [], 0

        def validation_step(self, batch):
            self.seen.append(batch)
            self.together += self.all_gather(batch).numel()

        def on_validation_epoch_end(self):
            self.log("total", self.all_gather(torch.cat(self.seen)).sum())
            self.log("together", float(self.together), reduce_fx="max")

    figures = trainer(devices=2).validate(
        Model(), data.DataLoader(torch.ones(11), 4), verbose=False
    )
    assert figures == [{"total": 11, "together": 11}]


def test_torch_distributed_can_be_called_directly():
    class Model(Net):
        def on_train_epoch_end(self):
            total = torch.tensor(self.global_rank + 1.0)
            torch.distributed.all_reduce(total)
            self.log("total", total)

    one = trainer(devices=3, max_epochs=1)
    one.fit(Model(), loader(8, 4))
    assert one.callback_metrics["total"] == 6


def test_one_rank_alone_asks_to_stop():
    class Model(Net):
        def on_train_batch_end(self, *_):
            self.trainer.should_stop |= (self.global_step, self.global_rank) == (3, 1)

        def on_train_end(self):
            note("steps", self.global_step)

    fitted(Model(), loader(64, 4), devices=2, max_epochs=3)
    assert notes("steps") == ["3", "3"]


def test_a_misspelt_monitor_lists_the_metrics():
    stopper = L.pytorch.callbacks.EarlyStopping("val_los")
    with pytest.raises(lockstep.RanksFailed, match="`val_loss`"):
        fitted(Net(), loader(8, 4), loader(8, 4), devices=2, max_epochs=2, callbacks=[stopper])


def test_batch_norm_survives_one_sample_and_validates_with_one_set_of_statistics():
    one, model = trainer(devices=2, max_epochs=2), Normed()
    one.fit(model, loader(17, 4), loader(7, 2, seed=1))
    expected = model.eval().loss(samples(7, seed=1).tensors)
    assert one.callback_metrics["val_loss"].item() == pytest.approx(expected.item(), abs=1e-5)


def test_synchronised_batch_norm():
    model = fitted(Normed(), loader(20, 4), devices=2, max_epochs=2, sync_batchnorm=True)
    assert_same_weights(model, by_hand(Normed(), [*loader(20, 8)] * 2))


@pytest.mark.parametrize("count", [20, 5])
def test_values_that_a_rank_computes_from_its_own_outputs(count):
    class Model(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.area, self.seen = BinaryAUROC(), [torch.zeros(0)]

        def validation_step(self, batch):
            self.area.update(batch, (batch * 100).long() % 2)
            self.seen.append(batch)

        def on_validation_epoch_end(self):
            self.log_dict({"mean": torch.cat(self.seen).mean(), "area": self.area.compute()})

    batches = data.DataLoader(torch.arange(count) / 32, 16)
    one, two = (trainer(devices=n).validate(Model(), batches, verbose=False)[0] for n in (1, 2))
    assert two == pytest.approx(one)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("takes_share", [True, False])
def test_a_random_stream_gives_each_rank_other_samples(takes_share, workers):
    class Shuffled(data.IterableDataset):
        def __init__(self, rank):
            self.share = slice(rank, None, 2) if takes_share else slice(8)

        def __iter__(self):
            return iter(torch.randperm(16)[self.share])

    class Model(Net):
        def train_dataloader(self):
            return data.DataLoader(Shuffled(self.global_rank), 4, num_workers=workers)

        def training_step(self, batch):
            for one in batch.tolist():
                note(f"rank-{self.global_rank}", one)
            return self.loss(samples(4).tensors)

    fitted(Model(), devices=2, max_epochs=1, seed=1)
    assert notes("rank-0") != notes("rank-1")
    assert (len({*notes("rank-0"), *notes("rank-1")}) == 16) == takes_share
