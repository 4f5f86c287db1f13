"""An ordinary Lightning script. Prints the weight after one step of SGD."""

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch):
        return (self.weight * batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


model = Model()
trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_steps=1, barebones=True
)
trainer.fit(model, torch.utils.data.DataLoader([1.0, 2.0]))
print(f"weight {model.weight.item()} on {trainer.world_size} ranks")
