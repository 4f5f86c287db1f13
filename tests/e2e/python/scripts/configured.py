"""One model, trained from LightningCLI or from Hydra: configured.py cli|hydra [ARGUMENTS]."""

import sys

import lightning as L
import torch
from torch.utils.data import DataLoader


class Model(L.LightningModule):
    def __init__(self, width: int = 2):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(width, 1)

    def training_step(self, batch):
        return self.layer(batch).square().mean()

    def train_dataloader(self):
        return DataLoader(torch.ones(16, self.hparams.width), batch_size=2)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def from_hydra(config):
    hydra.utils.instantiate(config.trainer).fit(Model(config.width))


way, *arguments = sys.argv[1:]
sys.argv[1:] = arguments
if way == "hydra":
    import hydra

    hydra.main(version_base=None)(from_hydra)()
else:
    from lightning.pytorch.cli import LightningCLI

    import lockstep

    LightningCLI(Model, **({"trainer_class": lockstep.Trainer} if way == "named" else {}))
