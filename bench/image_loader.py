"""Compares lockstep's image loader with torchvision's: 500x375 JPEGs to 224 px training crops.

Each figure is CPU time on one thread, from the file to its place in a normalised float batch. The
loaders take turns, so that a busy machine slows them alike. torchvision reads in its own process,
and so is spared the cost of passing batches between workers.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, io, transforms  # type: ignore[import-untyped]
from torchvision.transforms import v2  # type: ignore[import-untyped]

from lib.photos import MEAN, STD, write_photos
from lib.processes import Command, run

BATCH_SIZE = 64


def with_pillow(folder: Path, side: int = 224) -> datasets.ImageFolder:
    """What torchvision's tutorials and reference scripts use."""
    steps = [
        transforms.RandomResizedCrop(side),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, STD),
    ]
    return datasets.ImageFolder(folder, transforms.Compose(steps))


def with_tensors(folder: Path) -> datasets.ImageFolder:
    """What its documentation advises for speed."""
    steps = [
        v2.RandomResizedCrop(224, antialias=True),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(MEAN, STD),
    ]
    return datasets.ImageFolder(folder, v2.Compose(steps), loader=io.decode_image)


def measure_torchvision(dataset: datasets.ImageFolder) -> float:
    start = time.process_time()
    count = sum(len(labels) for _, labels in DataLoader(dataset, BATCH_SIZE))
    return (time.process_time() - start) / count


def measure_lockstep(program: Path, folder: Path) -> float:
    return float(run(Command([program, folder, BATCH_SIZE])).split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lockstep", type=Path, required=True, help="the lockstep program")
    parser.add_argument("--images", type=int, default=320)
    parser.add_argument("--quality", type=int, default=90)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        size = write_photos(folder, arguments.images, arguments.quality)
        loaders: dict[str, Callable[[], float]] = {
            "lockstep": partial(
                measure_lockstep, arguments.lockstep.with_name("image_loader"), folder
            ),
            "torchvision, Pillow": partial(measure_torchvision, with_pillow(folder)),
            "torchvision v2, tensors": partial(measure_torchvision, with_tensors(folder)),
        }
        rounds = [{name: load() for name, load in loaders.items()} for _ in range(arguments.rounds)]

    print(f"Quality {arguments.quality}, {size / 1000:.0f} kB a file; medians of {len(rounds)}\n")
    print("| Loader | ms an image | Images a second per core | lockstep's lead (range) |")
    print("| --- | --- | --- | --- |")
    for name in loaders:
        seconds = statistics.median(one[name] for one in rounds)
        leads = [one[name] / one["lockstep"] for one in rounds]
        lead = f"{statistics.median(leads):.2f} ({min(leads):.2f}-{max(leads):.2f})"
        print(f"| {name} | {seconds * 1000:.2f} | {1 / seconds:.0f} | {lead} |")


if __name__ == "__main__":
    main()
