"""Small datasets in MNIST's format."""

import struct
from pathlib import Path

import numpy as np


def write_mnist(directory, train, test, side=28, seed=0):
    """Writes random images and labels, and returns them by split."""
    Path(directory).mkdir(exist_ok=True)
    random = np.random.default_rng(seed)
    splits = {}
    for split, count in (("train", train), ("t10k", test)):
        images = random.integers(0, 256, (count, side, side), dtype=np.uint8)
        labels = random.integers(0, 10, count, dtype=np.uint8)
        Path(directory, f"{split}-images-idx3-ubyte").write_bytes(
            struct.pack(">4I", 2051, count, side, side) + images.tobytes()
        )
        Path(directory, f"{split}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2I", 2049, count) + labels.tobytes()
        )
        splits[split] = images, labels
    return splits
