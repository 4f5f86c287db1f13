"""A plain Lightning script with a flag of its own, and no seed."""

import argparse
import time

import lightning as L
import torch
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--rate", type=float)
RATE = parser.parse_args().rate


class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, batch):
        time.sleep(0.1)
        return (self.layer(batch) - 5).square().mean()

    def validation_step(self, batch):
        self.log("val_loss", (self.layer(batch) - 5).square().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), RATE)


loaders = [DataLoader(torch.rand(count, 2), batch_size=4) for count in (32, 7)]
L.Trainer(max_epochs=8).fit(Model(), *loaders)
