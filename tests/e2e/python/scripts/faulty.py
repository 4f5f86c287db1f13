"""A plain Lightning script whose last rank goes wrong in step 3: faulty.py FAULT."""

import os
import signal
import sys
import time

import lightning as L
import torch
from torch.utils import data

FAULT = sys.argv[1]


class Numbers(data.Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        if FAULT == "worker" and index == 22:
            os.kill(os.getpid(), signal.SIGKILL)
        return torch.full((2,), index / 64)


class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def go_wrong(self):
        if FAULT == "exception":
            raise ValueError("the label is out of range")
        if FAULT == "frozen":
            time.sleep(600)

    def training_step(self, batch):
        if (self.global_step, self.global_rank) == (2, 1):
            self.go_wrong()
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


L.Trainer(devices=2, max_epochs=1).fit(Model(), data.DataLoader(Numbers(), 4, num_workers=1))
