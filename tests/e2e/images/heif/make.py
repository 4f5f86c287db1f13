"""Writes the files beside it, each with a PNG of what Pillow reads from it.

It needs PyPI's pillow, which reads AVIF, and pillow-heif; the tests need neither.
"""

from pathlib import Path

import pillow_heif
from PIL import Image, ImageOps

HERE = Path(__file__).parent
SIZE = (70, 66)


def main():
    pillow_heif.register_heif_opener()
    down = Image.linear_gradient("L")
    bands = [down, down.rotate(90), Image.radial_gradient("L")]
    rgb = Image.merge("RGB", bands).resize(SIZE)
    rgba = rgb.copy()
    rgba.putalpha(down.resize(SIZE).point(lambda value: 128 + value // 2))
    exif = Image.Exif()
    exif[0x0112] = 6
    for extension in ("heic", "avif"):
        rgb.save(HERE / f"colour.{extension}")
        rgb.convert("L").save(HERE / f"grey.{extension}")
        rgba.save(HERE / f"alpha.{extension}")
        rgb.save(HERE / f"turned.{extension}", exif=exif.tobytes())
    rgba.save(HERE / "premultiplied.avif", alpha_premultiplied=True)
    rgb.save(HERE / "animated.avif", save_all=True, append_images=[rgb.rotate(90)])
    doubled = bytes(byte for value in rgb.tobytes() for byte in (value, value))
    pillow_heif.from_bytes("RGB;16", SIZE, doubled).save(HERE / "ten-bits.heic")
    for file in [*HERE.glob("*.heic"), *HERE.glob("*.avif")]:
        upright = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
        Image.frombytes("RGB", upright.size, upright.tobytes()).save(f"{file}.png", optimize=True)


if __name__ == "__main__":
    main()
