"""One rank of Lightning's Trainer, with all that it can do without switched off."""

import lightning
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from peers import models
from peers.data import Batch
from peers.rank import Rank


class Model(lightning.LightningModule):
    def __init__(self, rank: Rank) -> None:
        super().__init__()
        self.rank = rank
        self.network = models.network(rank.work)

    def training_step(self, batch: Batch) -> Tensor:
        return models.loss(self.network, batch)

    def on_train_batch_end(self, *_: object, **__: object) -> None:
        self.rank.step_done()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = models.optimizer(self.rank.work, self)
        schedule = models.schedule(self.rank.work, optimizer)
        if schedule is None:
            return optimizer
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def main() -> None:
    rank = Rank()
    trainer = lightning.Trainer(
        accelerator="gpu" if rank.work.on_gpu else "cpu",
        strategy="ddp" if rank.ranks > 1 else "auto",
        devices=rank.ranks,
        precision="bf16-mixed" if rank.work.precision == "bf16-mixed" else "32-true",
        gradient_clip_val=models.largest_gradient_norm(rank.work),
        max_epochs=1,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
        use_distributed_sampler=False,
    )
    trainer.fit(Model(rank), rank)


if __name__ == "__main__":
    main()
