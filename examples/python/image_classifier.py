"""Trains a small convolutional network on Fashion-MNIST, or on noise if no folder is named.

python examples/python/image_classifier.py --data-dir DIR --devices 2 --run-dir runs/fashion
"""

import argparse
import gzip
from pathlib import Path

import lightning as L
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassAccuracy

import lockstep


def read_idx(file: Path, header_bytes: int) -> Tensor:
    content = bytearray(gzip.decompress(file.read_bytes()))
    return torch.frombuffer(content, dtype=torch.uint8, offset=header_bytes)


def load(folder: Path | None, part: str) -> TensorDataset:
    if folder is None:
        return TensorDataset(torch.rand(512, 1, 28, 28), torch.randint(10, (512,)))
    images = read_idx(folder / f"{part}-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)
    return TensorDataset(images / 255, read_idx(folder / f"{part}-labels-idx1-ubyte.gz", 8).long())


def block(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


class Classifier(L.LightningModule):
    def __init__(self, learning_rate: float = 1e-3) -> None:
        super().__init__()
        self.save_hyperparameters()
        head = [nn.Flatten(), nn.Dropout(0.25), nn.Linear(64 * 7 * 7, 10)]
        self.network = nn.Sequential(block(1, 32), block(32, 64), *head)
        self.accuracy = MulticlassAccuracy(10, average="micro")

    def training_step(self, batch: list[Tensor]) -> Tensor:
        images, labels = batch
        loss = nn.functional.cross_entropy(self.network(images), labels)
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: list[Tensor]) -> None:
        images, labels = batch
        logits = self.network(images)
        self.accuracy.update(logits, labels)
        self.log("val_loss", nn.functional.cross_entropy(logits, labels))
        self.log("val_accuracy", self.accuracy, prog_bar=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.hparams["learning_rate"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="the folder with Fashion-MNIST's .gz files")
    parser.add_argument("--run-dir", default="runs/fashion")
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--max-epochs", type=int, default=2)
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    arguments = parser.parse_args()

    L.seed_everything(1)
    trainer = lockstep.Trainer(
        max_epochs=arguments.max_epochs, devices=arguments.devices, run_dir=arguments.run_dir
    )
    trainer.fit(
        Classifier(arguments.learning_rate),
        DataLoader(load(arguments.data_dir, "train"), batch_size=64, shuffle=True),
        DataLoader(load(arguments.data_dir, "t10k"), batch_size=256),
    )


if __name__ == "__main__":
    main()
