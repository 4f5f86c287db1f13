"""MLflow's pyfunc loader for an image classifier that lockstep trained.

It runs on the CPU, and never needs lockstep. The built-in networks run in NumPy, without PyTorch.
"""

import base64
import io
import json
import math
import os

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageOps

BATCH_SIZE = 8
NORM_EPSILON = 1e-5
GREY = np.float32([0.299, 0.587, 0.114])


def read_safetensors(path):
    """The real tensors as float32, and the metadata."""
    with open(path, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = memoryview(file.read())
    metadata = header.pop("__metadata__")
    tensors = {}
    for name, entry in header.items():
        raw = data[slice(*entry["data_offsets"])]
        if entry["dtype"] == "BF16":
            values = (np.frombuffer(raw, "<u2").astype("<u4") << 16).view("<f4")
        elif entry["dtype"] in ("F16", "F32", "F64"):
            values = np.frombuffer(raw, f"<f{int(entry['dtype'][1:]) // 8}")
        else:
            continue
        tensors[name] = values.astype(np.float32).reshape(entry["shape"])
    return tensors, metadata


def relu(x):
    return np.maximum(x, 0)


def windows(x, size, stride, padding):
    """From [N, H, W, C] to [N, H', W', C, size, size], padded with zeros."""
    padded = np.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0)))
    return sliding_window_view(padded, (size, size), axis=(1, 2))[:, ::stride, ::stride]


def max_pool(x, size, stride, padding):
    """Requires values that are not negative."""
    return windows(x, size, stride, padding).max(axis=(4, 5))


class Network:
    """lockstep's mlp, cnn and ResNets. Images are [N, H, W, C]."""

    def __init__(self, tensors, architecture):
        self.tensors = tensors
        self.forward = self.resnet if architecture.startswith("resnet") else self.small_network

    def has(self, layer):
        return f"{layer}.weight" in self.tensors

    def linear(self, x, layer):
        return x @ self.tensors[f"{layer}.weight"].T + self.tensors[f"{layer}.bias"]

    def conv_and_norm(self, x, conv, norm, stride=1):
        kernel = self.tensors[f"{conv}.weight"]
        size = kernel.shape[-1]
        x = np.tensordot(windows(x, size, stride, size // 2), kernel, ((3, 4, 5), (1, 2, 3)))
        x += self.tensors.get(f"{conv}.bias", 0)
        weight, bias, mean, variance = (
            self.tensors[f"{norm}.{name}"]
            for name in ("weight", "bias", "running_mean", "running_var")
        )
        return (x - mean) * (weight / np.sqrt(variance + NORM_EPSILON)) + bias

    def small_network(self, x):
        for n in (1, 2):
            if self.has(f"conv{n}"):
                x = max_pool(relu(self.conv_and_norm(x, f"conv{n}", f"bn{n}")), 2, 2, 0)
        x = self.linear(x.transpose(0, 3, 1, 2).reshape(len(x), -1), "fc1")
        for layer in filter(self.has, ("fc2", "fc3")):
            x = self.linear(relu(x), layer)
        return x

    def block(self, x, name, stride):
        strides = (1, stride, 1) if self.has(f"{name}.conv3") else (stride, 1)
        y = x
        for n, own in enumerate(strides, 1):
            y = self.conv_and_norm(relu(y), f"{name}.conv{n}", f"{name}.bn{n}", own)
        if self.has(f"{name}.downsample.0"):
            x = self.conv_and_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return relu(x + y)

    def resnet(self, x):
        x = max_pool(relu(self.conv_and_norm(x, "conv1", "bn1", 2)), 3, 2, 1)
        for stage in (1, 2, 3, 4):
            index = 0
            while self.has(f"layer{stage}.{index}.conv1"):
                x = self.block(x, f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1)
                index += 1
        return self.linear(x.mean(axis=(1, 2)), "fc")


class TimmNetwork:
    def __init__(self, path, metadata):
        import timm
        from safetensors.torch import load_file

        name = metadata["architecture"].removeprefix("timm/")
        size = tuple(json.loads(metadata["preprocessing"])["input_size"][1:])
        given = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
        is_resized = given.fixed_input_size and size != tuple(given.input_size[1:])
        self.model = timm.create_model(
            name,
            num_classes=len(json.loads(metadata["classes"])),
            **({"img_size": size} if is_resized else {}),
        )
        self.model.load_state_dict(load_file(path))
        self.model.eval()

    def forward(self, x):
        import torch

        with torch.no_grad():
            return self.model(torch.from_numpy(x).permute(0, 3, 1, 2)).numpy()


def open_image(item):
    # A string is never a path: a served model must not read the files that its callers name.
    if isinstance(item, str):
        try:
            item = base64.b64decode("".join(item.split()), validate=True)
        except ValueError:
            raise ValueError("a string must be an image in base64; give a file as a Path") from None
    if isinstance(item, bytes | bytearray):
        item = io.BytesIO(item)
    if isinstance(item, io.BytesIO | os.PathLike):
        return Image.open(item)
    if isinstance(item, Image.Image):
        return item
    pixels = np.asarray(item)
    if pixels.ndim == 2 and pixels.dtype == np.uint16:
        return Image.fromarray(pixels)
    is_image = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4))
    if not is_image or pixels.dtype.kind not in "iu" or pixels.min() < 0 or pixels.max() > 255:
        raise ValueError(
            "an image's pixels must be [H, W] or [H, W, C] integers from 0 to 255, "
            f"and these are {pixels.dtype} {list(pixels.shape)}"
        )
    grey = pixels.ndim == 3 and pixels.shape[2] == 1
    return Image.fromarray((pixels[:, :, 0] if grey else pixels).astype(np.uint8))


def to_levels(image, value_range):
    """The image upright, with 0 for black and 255 for white: in RGB, or grey in floats if deep."""
    is_deep_colour = not image.mode.startswith("I") and ";16" in str(getattr(image, "tile", ""))
    if image.mode == "I" or (value_range and is_deep_colour):
        raise ValueError("Pillow does not keep this image's values; use `lockstep predict`")
    image = ImageOps.exif_transpose(image)
    if not image.mode.startswith(("I", "F")):
        return image.convert("RGB")
    black, white = value_range or (0, 1 if image.mode == "F" else 65535)
    values = np.asarray(image, np.float64)
    share = np.where(np.abs(values) <= 1e38, (values - black) / (white - black), 0)
    # Values beyond the range are compressed, not cut off.
    beyond = share - share.clip(0, 1)
    share = share.clip(0, 1) + np.sign(beyond) * np.minimum(np.log1p(np.abs(beyond)), 12)
    return Image.fromarray(np.float32(255 * share))


class Classifier:
    def __init__(self, path):
        tensors, metadata = read_safetensors(path)
        is_of_timm = metadata["architecture"].startswith("timm/")
        self.network = (
            TimmNetwork(path, metadata)
            if is_of_timm
            else Network(tensors, metadata["architecture"])
        )
        self.classes = json.loads(metadata["classes"])
        self.preprocessing = json.loads(metadata["preprocessing"])

    def preprocess(self, image):
        """Turns it upright, resizes it, cuts out its centre and normalises it."""
        recipe = self.preprocessing
        channels, height, width = recipe["input_size"]
        image = to_levels(image, recipe.get("value_range"))
        size = (width, height)
        if height == width:
            shorter = math.floor(height / recipe["crop_pct"])
            size = tuple(shorter * side // min(image.size) for side in image.size)
        image = image.resize(size, Image.Resampling[recipe["interpolation"].upper()])
        left, top = round((size[0] - width) / 2), round((size[1] - height) / 2)
        x = (
            np.atleast_3d(np.asarray(image, np.float32))[top : top + height, left : left + width]
            / 255
        )
        x = (x - np.float32(recipe["mean"])) / np.float32(recipe["std"])
        return x if channels == 3 else (x @ GREY)[:, :, None]

    def predict(self, images, params=None):
        """A row for each image, with the probability of each class in a column of that name.

        `images` is a list, an array or a one-column table. Each image is a Path, a file's bytes
        (also in base64), a Pillow image, or [H, W] or [H, W, C] pixels from 0 to 255, or
        [H, W] pixels of uint16. With params={"logits": True}, the model's own scores come instead.
        """
        if isinstance(images, pd.DataFrame):
            if images.shape[1] != 1:
                raise ValueError(f"the table has {images.shape[1]} columns; give one of images")
            images = images.iloc[:, 0]
        index = images.index if isinstance(images, pd.Series) else None
        is_one = isinstance(images, str | bytes | os.PathLike | Image.Image)
        items = [images] if is_one else list(images)
        rows = []
        for first in range(0, len(items), BATCH_SIZE):
            batch = [self.preprocess(open_image(one)) for one in items[first : first + BATCH_SIZE]]
            scores = self.network.forward(np.stack(batch))
            odds = np.exp(scores - scores.max(axis=1, keepdims=True))
            wants_logits = (params or {}).get("logits")
            rows.extend(scores if wants_logits else odds / odds.sum(axis=1, keepdims=True))
        return pd.DataFrame(rows, index, self.classes)


def _load_pyfunc(path):
    return Classifier(path)
