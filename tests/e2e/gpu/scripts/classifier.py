"""An ordinary Lightning script, with a torchmetrics Metric and a batch that ranks share out."""

import sys

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassAccuracy


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 3))
        self.accuracy = MulticlassAccuracy(3, average="micro")

    def training_step(self, batch):
        loss = nn.functional.cross_entropy(self.layers(batch[0]), batch[1])
        self.log("loss", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch):
        self.accuracy.update(self.layers(batch[0]), batch[1])
        self.log("accuracy", self.accuracy)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)


L.seed_everything(1)
inputs = torch.randn(80, 8)
labels = inputs[:, :3].argmax(1)
if "--bad-label" in sys.argv:
    labels[50] = 3
model = Classifier()
trainer = L.Trainer(max_epochs=2, num_sanity_val_steps=0, enable_progress_bar=False)
samples = TensorDataset(inputs, labels)
batch = 8 // trainer.world_size
trainer.fit(model, DataLoader(samples, batch), DataLoader(samples, batch))
