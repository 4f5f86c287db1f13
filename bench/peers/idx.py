"""Fashion-MNIST's training files, as flat arrays of bytes."""

import gzip
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def read(file: Path, header_bytes: int) -> NDArray[np.uint8]:
    content = (
        file.read_bytes() if file.exists() else gzip.decompress(Path(f"{file}.gz").read_bytes())
    )
    return np.frombuffer(bytearray(content), np.uint8, offset=header_bytes)


def images(folder: Path) -> NDArray[np.uint8]:
    return read(folder / "train-images-idx3-ubyte", 16)


def labels(folder: Path) -> NDArray[np.uint8]:
    return read(folder / "train-labels-idx1-ubyte", 8)
