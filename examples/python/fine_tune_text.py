"""Fine-tunes a Hugging Face language model on the paragraphs of a text file.

python examples/python/fine_tune_text.py notes.txt --devices 2 --strategy fsdp
"""

import argparse
import functools
import re
from pathlib import Path
from typing import Any

import lightning as L
import torch
from torch import Tensor
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer

import lockstep

IGNORED = -100
MOST_TOKENS = 128


class LanguageModel(L.LightningModule):
    def __init__(self, model: str, learning_rate: float) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.network = AutoModelForCausalLM.from_pretrained(model).train()

    def loss_and_tokens(self, batch: dict[str, Tensor]) -> tuple[Tensor, int]:
        labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, IGNORED)
        return self.network(**batch, labels=labels).loss, int((labels[:, 1:] != IGNORED).sum())

    def training_step(self, batch: dict[str, Tensor]) -> Tensor:
        loss, tokens = self.loss_and_tokens(batch)
        assert isinstance(self.trainer, lockstep.Trainer)
        self.trainer.set_loss_weight(tokens)  # Each token counts alike, whichever rank has it.
        self.log("train_loss", loss, batch_size=tokens, prog_bar=True)
        return loss

    def validation_step(self, batch: dict[str, Tensor]) -> None:
        loss, tokens = self.loss_and_tokens(batch)
        self.log("val_loss", loss, batch_size=tokens, prog_bar=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.hparams["learning_rate"])


def encode(tokenizer: Any, paragraphs: list[str]) -> dict[str, Tensor]:
    ended = [one + tokenizer.eos_token for one in paragraphs]
    options = {"padding": True, "truncation": True, "max_length": MOST_TOKENS}
    return dict(tokenizer(ended, return_tensors="pt", **options))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="UTF-8, with an empty line between paragraphs")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--run-dir", default="runs/text")
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--strategy", default="auto")
    parser.add_argument("--max-epochs", type=int, default=1)
    parser.add_argument("--learning-rate", type=float, default=5e-5)
    arguments = parser.parse_args()

    text = arguments.text.read_text(encoding="utf-8-sig")
    paragraphs = [one.strip() for one in re.split(r"\n\s*\n", text) if one.strip()]
    if len(paragraphs) < 2:
        parser.error(f"{arguments.text} needs two paragraphs or more, with empty lines between")
    held_out = max(len(paragraphs) // 10, 1)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    tokenizer.pad_token = tokenizer.eos_token

    def loader(part: Any, *, shuffle: bool) -> DataLoader[str]:
        collate = functools.partial(encode, tokenizer)
        return DataLoader(part, batch_size=4, shuffle=shuffle, collate_fn=collate)

    trainer = lockstep.Trainer(
        max_epochs=arguments.max_epochs,
        devices=arguments.devices,
        strategy=arguments.strategy,
        run_dir=arguments.run_dir,
        gradient_clip_val=1.0,
        enable_checkpointing=False,  # The run directory has lockstep's own.
    )
    trainer.fit(
        LanguageModel(arguments.model, arguments.learning_rate),
        loader(paragraphs[held_out:], shuffle=True),
        loader(paragraphs[:held_out], shuffle=False),
    )


if __name__ == "__main__":
    main()
