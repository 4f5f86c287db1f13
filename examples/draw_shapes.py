"""Draws small images of three shapes, a folder for each: draw_shapes.py FOLDER COUNT."""

import random
import sys
from collections.abc import Callable
from pathlib import Path

SIDE = 64
SHAPES: dict[str, Callable[[float, float], bool]] = {
    "circle": lambda x, y: x * x + y * y < 1,
    "cross": lambda x, y: max(abs(x), abs(y)) < 1 and min(abs(x), abs(y)) < 0.35,
    "square": lambda x, y: max(abs(x), abs(y)) < 0.9,
}

folder, count = Path(sys.argv[1]), int(sys.argv[2])
chance = random.Random(folder.name)
for name, covers in SHAPES.items():
    (folder / name).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        left, top, size = chance.uniform(24, 40), chance.uniform(24, 40), chance.uniform(6, 22)
        ink, paper = chance.randbytes(3), chance.randbytes(3)
        pixels = b"".join(
            ink if covers((x - left) / size, (y - top) / size) else paper
            for y in range(SIDE)
            for x in range(SIDE)
        )
        (folder / name / f"{number}.ppm").write_bytes(b"P6 %d %d 255\n" % (SIDE, SIDE) + pixels)
