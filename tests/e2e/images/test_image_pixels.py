"""The tensors of <lockstep/images.h>, against Pillow's and torchvision's."""

import io
import os
import shutil
import struct
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin
from torchvision import datasets, transforms

from harness import BUILD, run

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
ORIENTATION = 0x0112
PROGRAM = BUILD / "tests" / "bin" / "image_tensors"
HEIF = Path(__file__).parent / "heif"


def photo(width, height):
    return Image.open(files("skimage") / "data" / "coffee.png").resize((width, height))


def folder(name="set/a"):
    Path(name).mkdir(parents=True, exist_ok=True)
    return Path(name)


def read(*flags, size, whole=True):
    """Each image's label and 8-bit levels by path, and the warnings."""
    result = run(PROGRAM, "--folder", "set", "--size", size, *flags).expect(0)
    rows = [line.split(" ", 1) for line in Path("names.txt").read_text().splitlines()]
    levels = (np.fromfile("pixels.bin", np.float32).reshape(-1, size, size, 3) * STD + MEAN) * 255
    if whole:
        assert abs(levels - levels.round()).max() < 1e-3
    pairs = zip(rows, levels.round() if whole else levels, strict=True)
    return {path: (int(label), pixels) for (label, path), pixels in pairs}, result.err


def errors(size, fraction=1.0, interpolation=Image.BILINEAR):
    """Each file's differences from torchvision's evaluation transform, in 8-bit levels."""
    bicubic = interpolation == Image.BICUBIC
    images, _ = read("--crop-fraction", fraction, "--bicubic", bicubic, size=size)
    reference = datasets.ImageFolder("set", is_valid_file=lambda _: True)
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
        "gif": "RGB RGBA L P 1",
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
    rgb.save(into / "in order.gif", interlace=False)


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


def test_orientation_counts_wherever_it_is_kept():
    image = photo(43, 61)
    exif = Image.Exif()
    exif[ORIENTATION] = 8
    packets = {
        "attribute": '<rdf:Description tiff:Orientation="6"/>',
        "element": "<tiff:Orientation>3</tiff:Orientation>",
    }
    for form, xmp in packets.items():
        for kind, packed in [("text", False), ("text", True), ("itxt", False), ("itxt", True)]:
            chunks = PngImagePlugin.PngInfo()
            getattr(chunks, f"add_{kind}")("XML:com.adobe.xmp", xmp, zip=packed)
            image.save(folder() / f"{form} {kind} {packed}.png", pnginfo=chunks)
        image.save(folder() / f"{form} and exif.png", pnginfo=chunks, exif=exif)
        for extension in ("jpg", "webp"):
            image.save(folder() / f"{form}.{extension}", xmp=xmp.encode())
            image.save(folder() / f"{form} and exif.{extension}", xmp=xmp.encode(), exif=exif)
        image.save(folder() / f"{form}.tif", tiffinfo={700: xmp.encode()})
    block = exif.tobytes()
    chunks = PngImagePlugin.PngInfo()
    profile = f"\nexif\n{len(block):8}\n{block[:9].hex()}\n{block[9:].hex()}\n"
    chunks.add_text("Raw profile type exif", profile, zip=True)
    image.save(folder() / "magick.png", pnginfo=chunks)
    assert inexact(errors(size=40)) == {}


def test_premultiplied_alpha_is_divided_out():
    rgba = photo(40, 40)
    rgba.putalpha(Image.linear_gradient("L").resize(rgba.size))
    stored = np.asarray(rgba.convert("RGBa"))
    for name, options in {"strips": {}, "tiles": {"tile": (16, 16), "compression": "zlib"}}.items():
        tifffile.imwrite(folder() / f"{name}.tif", stored, extrasamples=["assocalpha"], **options)
    assert inexact(errors(size=40)) == {}


def test_a_tiff_that_would_be_misread_is_refused():
    photo(9, 9).save(folder() / "good.tif")
    photo(9, 9).convert("LAB").save(folder() / "lab.tif")
    bands = np.ones((9, 9, 5), np.uint16)
    tifffile.imwrite(folder() / "bands.tif", bands, photometric="minisblack", planarconfig="contig")
    tifffile.imwrite(folder() / "complex.tif", np.ones((9, 9), np.complex64))
    images, warnings = read("--skip-bad-images", size=4)
    assert list(images) == ["set/a/good.tif"]
    assert "CIELab" in warnings and "5 bands" in warnings


def test_an_animation_gives_its_first_frame_on_its_canvas():
    frames = [Image.new("RGBA", (40, 40)) for _ in range(2)]
    frames[0].paste(photo(20, 14), (6, 10))
    frames[1].paste(photo(40, 40))
    for extension in ("webp", "gif", "png"):
        options = {"save_all": True, "append_images": frames[1:], "lossless": True}
        frames[0].save(folder() / f"moving.{extension}", **options)
    for name, options in {"opaque": {}, "clear": {"transparency": 5}}.items():
        file = folder() / f"{name}.gif"
        photo(20, 14).quantize(16).save(file, **options)
        content = bytearray(file.read_bytes())
        content[6:10] = struct.pack("<2H", 40, 40)
        frame = content.index(b"," + struct.pack("<4H", 0, 0, 20, 14))
        content[frame + 1 : frame + 5] = struct.pack("<2H", 6, 10)
        file.write_bytes(content)
    assert inexact(errors(size=40)) == {}


def test_heic_and_avif_give_pillows_pixels():
    twins = sorted(HEIF.glob("*.png"))
    for twin in twins:
        shutil.copy(twin, folder())
        shutil.copy(twin.with_suffix(""), folder())
        content = twin.with_suffix("").read_bytes()
        if "animated" not in twin.name:
            (folder() / f"cut {twin.stem}").write_bytes(content[:-20])
    images, _ = read("--skip-bad-images", "--crop-fraction", 1, size=66, whole=False)
    assert len(images) == 2 * len(twins) == 22
    for twin in twins:
        # Decoders interpolate colour each in their own way.
        error = abs(images[f"set/a/{twin.stem}"][1] - images[f"set/a/{twin.name}"][1])
        assert error.mean() < 2.5 and error.max() < 12, twin.stem


def test_without_libheif_only_its_formats_fail_and_name_the_package():
    assert "heif" not in run("ldd", PROGRAM).expect(0).out
    hollow = ["-shared", "-xc++", os.devnull, "-Wl,-soname,libheif.so.1", "-o", "hollow.so"]
    run(os.environ.get("CXX", "c++"), *hollow).expect(0)
    command = [PROGRAM, "--folder", "set", "--size", 4]
    without = {"LD_PRELOAD": Path("hollow.so").resolve()}
    photo(9, 9).save(folder() / "1.jpg")
    run(*command, env=without).expect(0)
    shutil.copy(HEIF / "colour.heic", folder())
    assert "install libheif1" in run(*command, env=without).expect(2).err


def write_packed_tiff(file, values, bits):
    """One grey strip whose values are not whole bytes, which neither peer writes."""
    digits = values[..., None] >> np.arange(bits)[::-1] & 1
    strip = np.packbits(digits.reshape(len(values), -1).astype(np.uint8), axis=1).tobytes()
    tags = {256: values.shape[1], 257: len(values), 258: bits, 262: 1, 273: 86, 279: len(strip)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    file.write_bytes(b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + strip)


def save_deep_kinds(colour):
    """Those in the class "grey" hold the first channel."""
    grey = colour[..., 0]
    height, width = grey.shape
    for name, values in {"grey": grey, "colour": colour}.items():
        into = folder(f"set/{name}")
        layouts = {
            "strips": {"rowsperstrip": 7},
            "big-endian": {"byteorder": ">", "compression": "zlib"},
            "tiles": {"tile": (16, 32)},
        }
        for layout, options in layouts.items():
            tifffile.imwrite(into / f"{layout}.tif", values, **options)
        header = f"P{5 if values is grey else 6} {width} {height} 65535\n"
        (into / "plain.ppm").write_bytes(header.encode() + values.astype(">u2").tobytes())
    planes = np.moveaxis(colour, -1, 0)
    tifffile.imwrite("set/colour/planes.tif", planes, photometric="rgb", planarconfig="separate")
    with_alpha = np.dstack([colour, np.full_like(grey, 9)])
    tifffile.imwrite("set/colour/alpha.tif", with_alpha, extrasamples=["unassalpha"])
    tifffile.imwrite("set/grey/inverted.tif", 65535 - grey, photometric="miniswhite")
    Image.fromarray(grey).save("set/grey/plain.png")
    exif = Image.Exif()
    undo = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}  # Pillow's numbers for its transpositions.
    for exif[ORIENTATION], transposition in undo.items():
        turned = Image.fromarray(grey).transpose(transposition)
        turned.save(f"set/grey/turned {exif[ORIENTATION]}.png", exif=exif)


def assert_deep_levels(images, levels, size, tolerance):
    fit = transforms.Compose([transforms.Resize(size), transforms.CenterCrop(size)])
    channels = [fit(Image.fromarray(np.float32(levels[..., i]))) for i in range(3)]
    expected = np.dstack(channels)
    errors = {
        path: abs(pixels - (expected[..., :1] if "grey" in path else expected)).max()
        for path, (_, pixels) in images.items()
    }
    assert {path: error for path, error in errors.items() if not error < tolerance} == {}


def test_deep_values_are_read_whole_from_every_layout():
    colour = np.random.default_rng(0).integers(260, 368, (37, 45, 3), np.uint16)
    save_deep_kinds(colour)
    for kind in ("i2", "u4", "i4", "u8", "f2", "f4", "f8"):
        tifffile.imwrite(f"set/grey/{kind}.tif", colour[..., 0].astype(kind))
        tifffile.imwrite(
            f"set/colour/{kind}.tif", colour.astype(kind), photometric="rgb", byteorder=">"
        )
    for bits in (10, 12, 14):
        write_packed_tiff(Path(f"set/grey/{bits} bits.tif"), colour[..., 0], bits)
    halved = np.float32(np.dstack([colour, np.ones((37, 45))]) / 2)
    tifffile.imwrite(
        "set/colour/halved.tif", halved, photometric="rgb", extrasamples=["assocalpha"]
    )
    images, _ = read("--black", 260, "--white", 367, "--crop-fraction", 1, size=20, whole=False)
    assert len(images) == 37
    assert_deep_levels(images, (colour - 260.0) / 107 * 255, 20, tolerance=0.01)


def test_deep_images_that_use_their_scale_keep_it():
    colour = np.random.default_rng(0).integers(9000, 50000, (37, 45, 3), np.uint16)
    save_deep_kinds(colour)
    tifffile.imwrite("set/grey/float.tif", np.float32(colour[..., 0] / 65535))
    write_packed_tiff(Path("set/grey/12 bits.tif"), colour[..., 0] >> 4, 12)
    images, _ = read("--crop-fraction", 1, size=37, whole=False)
    assert_deep_levels(images, colour / 257, 37, tolerance=1)


def test_a_validation_list_is_not_stretched_by_its_own_values():
    Image.fromarray(np.arange(260, 360, dtype=np.uint16).reshape(10, 10)).save(folder() / "1.png")
    command = [PROGRAM, "--folder", "set", "--size", 4, "--only-class", "a"]
    assert "the training list's value_range()" in run(*command).expect(2).err
    run(*command, "--black", 200, "--white", 400).expect(0)
    assert "black below white" in run(*command, "--black", 400, "--white", 200).expect(2).err


def test_no_cut_file_of_any_kind_is_filled_in():
    save_every_kind(folder())
    tifffile.imwrite(folder() / "float.tif", np.zeros((40, 40), np.float32))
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
