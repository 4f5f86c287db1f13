"""The peers' batches: what lockstep reads, read in the quickest way that PyTorch offers."""

import gzip
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

from lib.workloads import Workload
from peers.models import PADDING

Batch = Sequence[Tensor]
Data = tuple[int, Callable[[Tensor], Batch]]  # How many samples, and the batch of some indices.


def read_idx(file: Path, header_bytes: int) -> Tensor:
    content = (
        file.read_bytes() if file.exists() else gzip.decompress(Path(f"{file}.gz").read_bytes())
    )
    return torch.frombuffer(bytearray(content), dtype=torch.uint8, offset=header_bytes)


def images_in_memory(work: Workload, folder: Path | None) -> Data:
    """Kept as bytes, as lockstep keeps them. A batch is one look-up, with no DataLoader."""
    side, channels = work.image_size, 3 if work.model.startswith("resnet") else 1
    if folder:
        images = read_idx(folder / "train-images-idx3-ubyte", 16).view(-1, side, side, channels)
        labels = read_idx(folder / "train-labels-idx1-ubyte", 8).long()
    else:
        # lockstep makes colour images as it needs them, so many would count against the peers.
        count = 8192 if channels == 1 else 512
        images = torch.randint(256, (count, side, side, channels), dtype=torch.uint8)
        labels = torch.randint(10, (count,))

    if work.on_gpu:
        images, labels = images.cuda(), labels.cuda()

    def batch(indices: Tensor) -> Batch:
        indices = indices.to(images.device, non_blocking=True)
        pixels = images.index_select(0, indices).permute(0, 3, 1, 2).float().div_(255)
        return pixels, labels.index_select(0, indices)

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


def load(work: Workload, folder: Path | None) -> Data:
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
