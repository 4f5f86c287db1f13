"""Real libraries, used as their manuals show, on generated data: projects.py NAME DEVICES SEED.

Each prints "loss VALUE", its error on held-out data. With KILL_AT_STEP, rank 0 dies there.
"""

import os
import signal
import sys

import numpy as np
import pandas as pd
import torch

NAME, DEVICES, SEED = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "devices": DEVICES}
LENGTH, HORIZON = 96, 6


def killer(package):
    class Killer(package.Callback):
        def on_train_batch_end(self, trainer, *_):
            if (
                str(trainer.global_step) == os.environ.get("KILL_AT_STEP")
                and trainer.is_global_zero
            ):
                os.kill(os.getpid(), signal.SIGKILL)

    return Killer()


def waves(count=32):
    chance, time = np.random.default_rng(0), np.arange(LENGTH)
    values = [
        5 + np.sin(time / 2 + chance.uniform(0, 6)) + chance.normal(0, 0.2, LENGTH)
        for _ in range(count)
    ]
    names = np.repeat([f"s{index}" for index in range(count)], LENGTH)
    return pd.DataFrame({"unique_id": names, "ds": np.tile(time, count), "y": np.hstack(values)})


def settle(trainer, _module):
    """Or the final loss would be mostly the noise of the last steps."""
    trainer.optimizers[0].param_groups[0]["lr"] = [0.03, 0.03, 0.01, 0.002][trainer.current_epoch]


def forecasting():
    import lightning.pytorch as pl
    from pytorch_forecasting import MAE, TemporalFusionTransformer, TimeSeriesDataSet

    pl.seed_everything(SEED)
    frame = waves()
    training = TimeSeriesDataSet(
        frame[frame.ds < LENGTH - HORIZON],
        time_idx="ds",
        target="y",
        group_ids=["unique_id"],
        max_encoder_length=12,
        max_prediction_length=HORIZON,
        time_varying_unknown_reals=["y"],
        add_relative_time_idx=True,
    )
    validation = TimeSeriesDataSet.from_dataset(training, frame, predict=True)
    held_out = validation.to_dataloader(train=False, batch_size=16)
    model = TemporalFusionTransformer.from_dataset(
        training, hidden_size=8, learning_rate=0.03, loss=MAE()
    )
    trainer = pl.Trainer(
        max_epochs=4,
        gradient_clip_val=0.5,
        callbacks=[killer(pl), pl.callbacks.LambdaCallback(on_train_epoch_start=settle)],
        strategy="ddp_find_unused_parameters_true" if DEVICES > 1 else "auto",
        **QUIET,
    )
    trainer.fit(model, training.to_dataloader(batch_size=64 // DEVICES), held_out)
    if DEVICES == 1:  # This builds a Trainer of its own.
        assert model.predict(held_out).shape == (32, HORIZON)
    return trainer.validate(model, held_out, verbose=False)[0]["val_loss"]


def neuralforecast():
    import pytorch_lightning as pl
    from neuralforecast import NeuralForecast
    from neuralforecast.models import NHITS

    frame = waves()
    model = NHITS(
        HORIZON,
        12,
        mlp_units=[[32, 32]] * 3,
        max_steps=120,
        val_check_steps=40,
        batch_size=8 // DEVICES,
        windows_batch_size=128 // DEVICES,
        learning_rate=0.005,
        random_seed=SEED,
        callbacks=[killer(pl)],
        **QUIET,
    )
    forecaster = NeuralForecast([model], freq=1)
    forecaster.fit(frame[frame.ds < LENGTH - HORIZON], val_size=HORIZON)
    both = forecaster.predict().merge(frame, on=["unique_id", "ds"])
    assert len(both) == 32 * HORIZON
    return (both.NHITS - both.y).abs().mean()


def lora():
    import lightning.pytorch as pl
    from peft import LoraConfig, get_peft_model
    from transformers import GPT2Config, GPT2LMHeadModel

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            sizes = {"vocab_size": 16, "n_embd": 32, "n_layer": 2, "n_head": 2}
            base = GPT2LMHeadModel(GPT2Config(**sizes, initializer_range=0.2))
            torch.manual_seed(SEED)
            self.network = get_peft_model(base, LoraConfig(lora_dropout=0.1, task_type="CAUSAL_LM"))

        def training_step(self, batch):
            return self.network(input_ids=batch, labels=batch).loss

        def validation_step(self, batch):
            self.log("val_loss", self.training_step(batch), sync_dist=True)

        def configure_optimizers(self):
            return torch.optim.AdamW([one for one in self.parameters() if one.requires_grad], 0.01)

    pl.seed_everything(SEED)
    counting = (torch.arange(640)[:, None] + torch.arange(8)) % 16
    batches = torch.utils.data.DataLoader(counting, batch_size=16 // DEVICES, shuffle=True)
    trainer, model = pl.Trainer(max_epochs=3, callbacks=[killer(pl)], **QUIET), Model()
    trainer.fit(model, batches)
    held_out = torch.utils.data.DataLoader(counting[:16], batch_size=8)
    return trainer.validate(model, held_out, verbose=False)[0]["val_loss"]


print(f"\nloss {float(globals()[NAME]())}\n")
