"""Blocks that one rank skips now and then, around a collective of the program's own."""

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader


class Dropping(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))

    def training_step(self, batch):
        first, second, third = self.blocks
        values = first(batch)
        self.all_gather(values.detach())
        if self.global_rank == 0 or self.global_step % 3:
            values = second(values)
        return third(values).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


L.seed_everything(1)
L.Trainer(max_epochs=1).fit(Dropping(), DataLoader(torch.randn(48, 4), 4))
