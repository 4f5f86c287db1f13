"""The peers' batches: what lockstep reads, read in the quickest way that PyTorch offers."""

import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

from lib.workloads import Workload
from peers import idx
from peers.as_written import VOCABULARY
from peers.models import PADDING

Batch = Sequence[Tensor]
Data = tuple[int, Callable[[Tensor], Batch]]  # How many samples, and the batch of some indices.
TOKENS_A_SEQUENCE = 128


def images_in_memory(work: Workload, folder: Path | None) -> Data:
    """Kept as bytes, as lockstep keeps them. A batch is one look-up, with no DataLoader."""
    side, channels = work.image_size, work.channels
    if folder:
        images = torch.from_numpy(idx.images(folder)).view(-1, side, side, channels)
        labels = torch.from_numpy(idx.labels(folder)).long()
    else:
        # lockstep makes colour images as it needs them, so many would count against the peers.
        count = 8192 if channels == 1 else 512
        images = torch.randint(256, (count, side, side, channels), dtype=torch.uint8)
        labels = torch.randint(10, (count, side, side) if work.model == "unet" else (count,))

    if work.as_written:
        # With one channel, contiguous() would keep strides that pass for channels-last.
        images = images.permute(0, 3, 1, 2).clone(memory_format=torch.contiguous_format)
    if work.on_gpu:
        images, labels = images.cuda(), labels.cuda()

    def batch(indices: Tensor) -> Batch:
        indices = indices.to(images.device, non_blocking=True)
        pixels = images.index_select(0, indices)
        pixels = pixels if work.as_written else pixels.permute(0, 3, 1, 2)
        return pixels.float().div_(255), labels.index_select(0, indices)

    return len(labels), batch


def jpegs(work: Workload, folder: Path) -> Data:
    """Read in the rank's own process: with every core taken, DataLoader's workers only add cost."""
    from image_loader import with_pillow  # As with the model, only where torchvision is needed.

    dataset = with_pillow(folder, work.image_size)

    def batch(indices: Tensor) -> Batch:
        images, labels = default_collate([dataset[index] for index in indices.tolist()])
        return images.contiguous(memory_format=torch.channels_last), labels

    return len(dataset), batch


def sums() -> Data:
    """Encoded beforehand, which the example does not do, and padded for each batch."""
    numbers = random.Random(0)
    pairs = [(numbers.randrange(50), numbers.randrange(50)) for _ in range(18000)]
    lines = [torch.tensor(list(f"\n{a}+{b}={a + b}\n".encode())) for a, b in pairs]
    inputs, targets = [line[:-1] for line in lines], [line[1:] for line in lines]

    def batch(indices: Tensor) -> Batch:
        chosen = indices.tolist()
        return (
            pad_sequence([inputs[index] for index in chosen], True, 0),
            pad_sequence([targets[index] for index in chosen], True, PADDING),
        )

    return len(lines), batch


def random_tokens() -> Data:
    """A batch has no targets: the tokens are their own."""
    tokens = torch.randint(VOCABULARY, (512, TOKENS_A_SEQUENCE))
    return len(tokens), lambda indices: (tokens.index_select(0, indices),)


def load(work: Workload, folder: Path | None) -> Data:
    if work.model == "distilgpt2":
        return random_tokens()
    if work.model == "transformer":
        return sums()
    return jpegs(work, folder) if work.from_jpegs and folder else images_in_memory(work, folder)


def shuffled_batches(data: Data, batch_size: int, rank: int, ranks: int) -> Iterator[Batch]:
    """This rank's, without end."""
    count, batch = data
    shuffler = torch.Generator().manual_seed(1)
    while True:
        order = torch.randperm(count, generator=shuffler)[: count - count % (batch_size * ranks)]
        yield from map(batch, order.view(-1, ranks, batch_size)[:, rank])
