"""A few steps of a tiny model, after which each rank says where it ran. It never names lockstep.

python -m lockstep examples/python/cluster_check.py --devices 2
mpirun -n 4 python -m lockstep examples/python/cluster_check.py --num_nodes 2 --devices 2
"""

import argparse
import socket

import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset


class Line(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(32, 2)

    def training_step(self, batch: list[Tensor]) -> dict[str, Tensor]:
        loss = self.layer(batch[0]).square().mean()
        self.log("train_loss", loss, on_step=True, on_epoch=True)
        return {"loss": loss}

    def validation_step(self, batch: list[Tensor]) -> None:
        self.log("valid_loss", self.layer(batch[0]).square().mean())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters())


class Noise(pl.LightningDataModule):
    def setup(self, stage: str) -> None:
        self.loader = DataLoader(TensorDataset(torch.randn(64, 32)), batch_size=1, num_workers=2)

    def train_dataloader(self) -> DataLoader[tuple[Tensor, ...]]:
        return self.loader

    def val_dataloader(self) -> DataLoader[tuple[Tensor, ...]]:
        return self.loader


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num_nodes", type=int, default=1)
    parser.add_argument("--devices", type=int, default=1, help="on each node")
    arguments = parser.parse_args()

    pl.seed_everything(7, workers=True)
    trainer = pl.Trainer(
        num_nodes=arguments.num_nodes,
        devices=arguments.devices,
        precision=16,
        max_epochs=2,
        limit_train_batches=2,
        limit_val_batches=2,
        num_sanity_val_steps=0,
        log_every_n_steps=1,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
    )
    trainer.fit(Line(), datamodule=Noise())
    print(
        f"rank {trainer.global_rank} of {trainer.world_size} is local rank {trainer.local_rank} "
        f"on {socket.gethostname()}, with valid_loss {trainer.callback_metrics['valid_loss']:.6f}"
    )


if __name__ == "__main__":
    main()
