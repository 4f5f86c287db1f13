"""Fine-tunes pretrained ResNet-18 with lockstep and with PyTorch, and compares their accuracies.

Both run two ranks of one thread on the same folders of Fashion-MNIST, with the same recipe. Their
random numbers differ, so each is run with several seeds.
"""

import argparse
import gzip
import statistics
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from lib.processes import as_ranks, peer_command, run, train

RANKS = 2
WEIGHTS = "timm/resnet18.a1_in1k"
BATCH_SIZE = 64  # On each rank.
LEARNING_RATE = 0.05
MOMENTUM = 0.9


def write_folders(data_dir: Path, split: str, count: int, root: Path) -> None:
    def read(name: str, header: int) -> bytes:
        return gzip.decompress((data_dir / f"{split}-{name}-ubyte.gz").read_bytes())[header:]

    images = np.frombuffer(read("images-idx3", 16), np.uint8).reshape(-1, 28, 28)
    for index, label in enumerate(read("labels-idx1", 8)[:count]):
        (root / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[index]).save(root / str(label) / f"{index}.png")


def with_lockstep(options: argparse.Namespace, root: Path, seed: int) -> float:
    flags = (
        f"--accelerator cpu --devices {RANKS} --threads 1 "
        f"--model-arch-pretrained {WEIGHTS} --seed {seed} "
        f"--image-size {options.image_size} --num-epochs {options.epochs} --lr-schedule cosine "
        f"--batch-size {BATCH_SIZE} --learning-rate {LEARNING_RATE} --momentum {MOMENTUM}"
    ).split()
    folders = ["--train-images", root / "train", "--valid-images", root / "valid"]
    return float(train(options.lockstep, *folders, *flags)["metrics"]["val_accuracy"])


def with_pytorch(options: argparse.Namespace, root: Path, seed: int) -> float:
    peer = peer_command("fine_tune", root, options.image_size, options.epochs, seed)
    run(*as_ranks(peer, RANKS))
    return float((root / "accuracy").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lockstep", type=Path, default=Path("build/bin/lockstep"))
    parser.add_argument("--data-dir", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--train-count", type=int, default=12800)
    parser.add_argument("--valid-count", type=int, default=10000)
    parser.add_argument("--image-size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()

    results: dict[str, list[float]] = {"lockstep": [], "PyTorch": []}
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_folders(options.data_dir, "train", options.train_count, root / "train")
        write_folders(options.data_dir, "t10k", options.valid_count, root / "valid")
        for seed in range(1, options.seeds + 1):
            for name, fine_tune in (("lockstep", with_lockstep), ("PyTorch", with_pytorch)):
                results[name].append(100 * fine_tune(options, root, seed))
                print(f"seed {seed}: {name} {results[name][-1]:.2f}%", flush=True)
    for name, accuracies in results.items():
        print(f"mean: {name} {statistics.mean(accuracies):.2f}%")


if __name__ == "__main__":
    main()
