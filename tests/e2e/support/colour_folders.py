"""Small folders of images whose class is their colour, and a way to classify them."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from harness import LOCKSTEP, run

COLOURS = [(200, 30, 30), (30, 200, 30), (30, 30, 200)]


def write_colours(root, counts, side=32, seed=0):
    """`counts` gives the number of images by class name, in the order of COLOURS."""
    random = np.random.default_rng(seed)
    for (name, count), colour in zip(counts.items(), COLOURS, strict=False):
        Path(root, name).mkdir(parents=True)
        for index in range(count):
            pixels = colour + random.integers(-30, 30, (side, side, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(Path(root, name, f"{index}.png"))


def predict(model, *words, **options):
    """The rows of a successful `lockstep predict`."""
    result = run(LOCKSTEP, "predict", "--model", model, "--format", "jsonl", *words, **options)
    return [json.loads(line) for line in result.expect(0).out.splitlines()]
