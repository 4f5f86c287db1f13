"""A plain Lightning script with state of every kind: stateful.py [SECONDS A STEP]."""

import sys
import time

import lightning as L
from torch.utils import data

from modules import Noisy, Stateful, loader


class Pace(L.Callback):
    def on_train_batch_end(self, *_):
        time.sleep(float(sys.argv[1]) if sys.argv[1:] else 0)


stopper = L.pytorch.callbacks.EarlyStopping("val_loss", patience=3, min_delta=10)
trainer = L.Trainer(max_epochs=6, callbacks=[stopper, Pace()], log_every_n_steps=2)
train = data.DataLoader(Noisy(800), 4, shuffle=True, num_workers=2)
trainer.fit(Stateful(), train, loader(10, 4, seed=1))
