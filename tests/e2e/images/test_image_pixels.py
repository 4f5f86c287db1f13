"""The tensors of <lockstep/images.h>, against Pillow's and torchvision's."""

import io
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from torchvision import datasets, transforms

from harness import BUILD, run

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
ORIENTATION = 0x0112


def photo(width, height):
    return Image.open(files("skimage") / "data" / "coffee.png").resize((width, height))


def folder(name="set/a"):
    Path(name).mkdir(parents=True, exist_ok=True)
    return Path(name)


def read(*flags, size):
    """Each image's label and 8-bit levels by path, and the warnings."""
    program = BUILD / "tests" / "bin" / "image_tensors"
    result = run(program, "--folder", "set", "--size", size, *flags).expect(0)
    rows = [line.split(" ", 1) for line in Path("names.txt").read_text().splitlines()]
    levels = (np.fromfile("pixels.bin", np.float32).reshape(-1, size, size, 3) * STD + MEAN) * 255
    assert abs(levels - levels.round()).max() < 1e-3
    pairs = zip(rows, levels.round(), strict=True)
    return {path: (int(label), pixels) for (label, path), pixels in pairs}, result.err


def errors(size, fraction=1.0, interpolation=Image.BILINEAR):
    """Each file's differences from torchvision's evaluation transform, in 8-bit levels."""
    bicubic = interpolation == Image.BICUBIC
    images, _ = read("--crop-fraction", fraction, "--bicubic", bicubic, size=size)
    reference = datasets.ImageFolder("set")
    assert [(path, label) for path, (label, _) in images.items()] == reference.samples
    resize = transforms.Resize(int(size / fraction), interpolation)

    def expected(path):
        # From memory: Pillow turns an uncompressed TIFF wrongly when it can map the file.
        upright = ImageOps.exif_transpose(Image.open(io.BytesIO(Path(path).read_bytes())))
        return np.asarray(transforms.CenterCrop(size)(resize(upright.convert("RGB"))))

    return {path: abs(pixels - expected(path)) for path, (_, pixels) in images.items()}


def inexact(differences):
    return {path: error.max() for path, error in differences.items() if error.any()}


def save_every_kind(into):
    rgb = photo(61, 43)
    rgba = rgb.copy()
    rgba.putalpha(Image.linear_gradient("L").resize(rgb.size))
    modes = {
        "jpg": "RGB L CMYK",
        "png": "RGB RGBA L LA P 1",
        "webp": "RGB RGBA",
        "bmp": "RGB RGBA L P 1",
        "tiff": "RGB RGBA L LA P 1",
        "ppm": "RGB",
        "pgm": "L",
    }
    for extension, names in modes.items():
        for mode in names.split():
            (rgba if "A" in mode else rgb).convert(mode).save(into / f"{mode}.{extension}")
    rgb.save(into / "progressive.jpg", progressive=True)
    rgb.save(into / "full colour.JPEG", subsampling=0, restart_marker_blocks=3)
    rgb.save(into / "stereo.jpg", "MPO", save_all=True, append_images=[rgb.rotate(90)])
    rgb.save(into / "png in disguise.jpg", "PNG")
    rgb.quantize(13).save(into / "sixteen.png", transparency=2, bits=4)
    rgb.save(into / "lossless.webp", lossless=True)
    rgb.save(into / "animé.webp", save_all=True, append_images=[rgb.rotate(90)])
    for compression in ("tiff_lzw", "tiff_adobe_deflate", "jpeg"):
        rgb.save(into / f"{compression}.tif", compression=compression)
    rgb.save(into / "big.tif", big_tiff=True)


def test_every_kind_of_file_gives_pillows_pixels():
    save_every_kind(folder())
    exif = Image.Exif()
    for code in range(1, 9):
        exif[ORIENTATION] = code
        for extension in ("jpg", "png", "webp", "tif"):
            photo(43, 61).save(folder("set/Turned/x") / f"{code}.{extension}", exif=exif)
    assert inexact(errors(size=40)) == {}


@pytest.mark.parametrize("interpolation", [Image.BILINEAR, Image.BICUBIC])
def test_resizing_gives_pillows_pixels(interpolation):
    for width, height in [(500, 375), (333, 500), (28, 28), (1, 1), (900, 7), (235, 235)]:
        photo(width, height).save(folder() / f"{width}x{height}.jpg")
    noise = np.random.default_rng(0).integers(0, 2, (1100, 1500, 3), np.uint8) * 255
    Image.fromarray(noise).save(folder() / "large.bmp")
    Image.fromarray(noise[:90, :70]).save(folder() / "small.bmp")
    assert inexact(errors(224, 0.95, interpolation)) == {}


def test_large_jpegs_decoded_at_a_smaller_scale_stay_close():
    exif = Image.Exif()
    for code in range(1, 9):
        exif[ORIENTATION] = code
        for width, height in [(301, 227), (601, 403), (1201, 801)]:
            photo(width, height).save(folder() / f"{code}-{width}.jpg", exif=exif, quality=90)
    for path, error in errors(size=48).items():
        assert 0 < error.mean() < 1, path


def test_inks_and_sixteen_bits_keep_their_meaning():
    grey = Image.fromarray(np.full((9, 9), 0x8080, np.uint16))
    for extension in ("png", "tif", "pgm"):
        grey.save(folder() / f"grey.{extension}")
    for extension in ("jpg", "tif"):
        Image.new("CMYK", (9, 9), (0, 255, 255, 0)).save(folder() / f"red.{extension}")
    images, _ = read(size=4)
    assert len(images) == 5
    for path, (_, pixels) in images.items():
        assert abs(pixels - ([255, 0, 0] if "red" in path else 128)).max() <= 1, path


def test_no_cut_file_of_any_kind_is_filled_in():
    save_every_kind(folder())
    whole = sorted(folder().iterdir())
    for file in whole:
        content = file.read_bytes()
        for tenths in (1, 4, 9):
            cut = folder("set/cut") / f"{tenths} {file.name}"
            cut.write_bytes(content[: len(content) * tenths // 10])
    images, warnings = read("--skip-bad-images", size=8)
    # The first of the two pictures in this one is whole.
    assert images.keys() - {"set/cut/9 stereo.jpg"} == {str(file) for file in whole}
    assert all(line.startswith("warning: skip") for line in warnings.splitlines())


def test_training_crops_are_parts_of_the_upright_image_and_half_are_flipped():
    """Red rises to the right and green downwards, so a crop tells where it came from."""
    ramp = np.linspace(0, 255, 400)
    upright = np.stack([*np.meshgrid(ramp, ramp), np.zeros((400, 400))], -1).astype(np.uint8)
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    for i in range(100):
        Image.fromarray(np.rot90(upright)).save(folder() / f"{i}.jpg", exif=exif, quality=95)
    images, _ = read("--augment", size=32)
    crops = np.stack([pixels for _, pixels in images.values()])
    across = (crops[:, :, -1, 0] - crops[:, :, 0, 0]).mean(1) / 255 * 32 / 31
    down = (crops[:, -1, :, 1] - crops[:, 0, :, 1]).mean(1) / 255 * 32 / 31
    areas, ratios = abs(across) * down, abs(across) / down
    assert 35 < (across < 0).sum() < 65
    assert 0.07 < areas.min() < 0.15 and 0.85 < areas.max() < 1.01
    assert 0.72 < ratios.min() < 0.8 and 1.25 < ratios.max() < 1.38
