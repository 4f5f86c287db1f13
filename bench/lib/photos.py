"""Folders of 500x375 JPEGs, ImageNet's usual size, made of the photographs in scikit-image."""

import statistics
from importlib.resources import files
from pathlib import Path

from PIL import Image, ImageOps

PHOTOS = ["astronaut.png", "coffee.png", "chelsea.png", "rocket.jpg", "motorcycle_left.png"]
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLASSES = 10


def write_photos(folder: Path, count: int, quality: int = 90) -> float:
    """Returns their mean size in bytes."""
    originals = [Image.open(str(files("skimage") / "data" / name)) for name in PHOTOS]
    photos = [ImageOps.fit(photo.convert("RGB"), (500, 375)) for photo in originals]
    for i in range(count):
        (folder / str(i % CLASSES)).mkdir(parents=True, exist_ok=True)
        photos[i % len(photos)].save(folder / str(i % CLASSES) / f"{i}.jpg", quality=quality)
    return statistics.mean(file.stat().st_size for file in folder.glob("*/*.jpg"))
