"""Sharding, precision and compiled modules; and what is refused."""

import lightning as L
import pytest
import torch
from lightning.pytorch import plugins, strategies
from lightning.pytorch.plugins.environments import LightningEnvironment

import lockstep
from harness import summary
from modules import Block, Net, assert_same_weights, fit_stateful, fitted, loader, stop_at, trainer

SHARDED = ["zero1", "zero2", "fsdp"]


class WithAdam(Net):
    def configure_optimizers(self):
        groups = [
            {"params": self.body.parameters()},
            {"params": self.head.parameters(), "lr": 0.02},
        ]
        return torch.optim.AdamW(groups, 0.01)


@pytest.mark.parametrize("strategy", [*SHARDED, "deepspeed_stage_3"])
def test_sharding_changes_neither_the_weights_nor_the_ckpt(strategy):
    def fit(name, **options):
        saver = L.pytorch.callbacks.ModelCheckpoint(".", name)
        options |= {"enable_checkpointing": True, "callbacks": [saver], "gradient_clip_val": 0.2}
        options |= {"devices": 2, "max_epochs": 2, "accumulate_grad_batches": 2}
        return fitted(WithAdam(), loader(42, 4), loader(5, 2), **options), torch.load(
            f"{name}.ckpt"
        )

    model, checkpoint = fit("sharded", strategy=strategy, sharded_blocks=Block)
    expected, whole = fit("whole")
    assert_same_weights(model, expected)
    torch.testing.assert_close(checkpoint["state_dict"], whole["state_dict"])
    states = [one["optimizer_states"][0] for one in (checkpoint, whole)]
    torch.testing.assert_close(states[0]["state"], states[1]["state"])
    assert states[0]["param_groups"] == states[1]["param_groups"]


@pytest.mark.parametrize("strategy", SHARDED)
def test_a_sharded_run_resumes_exactly(strategy):
    options = {"devices": 2, "strategy": strategy, "sharded_blocks": "Block"}
    fit_stateful("whole", **options)
    with pytest.raises(lockstep.Stopped):
        fit_stateful("broken", stop_at(17), **options)
    fit_stateful("broken", **options)
    assert summary("broken")["weights_sha256"] == summary("whole")["weights_sha256"]


def test_fsdp_holds_only_its_part_of_a_block():
    class Model(Net):
        def on_train_epoch_end(self):
            weight = self.body[1][0].weight
            assert weight.untyped_storage().nbytes() < weight.nbytes
            self.trainer.with_whole_parameters(lambda: self.log("sum", weight.sum()))

    one, model = trainer(devices=2, strategy="fsdp", sharded_blocks=Block, max_epochs=1), Model()
    one.fit(model, loader(16, 4))
    torch.testing.assert_close(one.callback_metrics["sum"], model.body[1][0].weight.sum())


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true", "64-true"])
def test_precision_is_lightnings(precision):
    options = {"precision": precision, "max_epochs": 2}
    expected = Net()
    L.Trainer(barebones=True, **options).fit(expected, loader(32, 4))
    assert_same_weights(fitted(Net(), loader(32, 4), **options), expected, 0.02)


def test_a_grad_scaler():
    def scaling():
        return [plugins.MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", 2.0**30))]

    expected = Net()
    L.Trainer(barebones=True, max_epochs=4, plugins=scaling()).fit(expected, loader(64, 8))
    model = fitted(Net(), loader(64, 8), max_epochs=4, plugins=scaling())
    assert_same_weights(model, expected, 0.01)


@pytest.mark.parametrize("backend", ["eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_a_compiled_module(backend):
    model = Net()
    fitted(torch.compile(model, backend=backend), loader(20, 4), devices=2, max_epochs=1)
    assert_same_weights(model, fitted(Net(), loader(20, 8), max_epochs=1))


class OwnStrategy(strategies.DDPStrategy):
    pass


class OwnCluster(LightningEnvironment):
    pass


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"strategy": OwnStrategy()}, "OwnStrategy"),
        ({"strategy": "deepspeed_stage_3_offload"}, "deepspeed_stage_3_offload"),
        ({"strategy": strategies.DDPStrategy(ddp_comm_hook=print)}, "ddp_comm_hook"),
        ({"plugins": [OwnCluster()]}, "OwnCluster"),
        ({"accelerator": "tpu"}, "tpu"),
        ({"global_batch_size": 6}, "global_batch_size=6"),
        ({"timeout": -1}, "timeout"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(options, name):
    model = Net()
    with pytest.raises(lockstep.UsageError, match=name):
        fitted(model, loader(8, 4), max_epochs=1, **options)
    assert_same_weights(model, Net(), 0)
