"""Prints the logits of ONNX Runtime and of mlflow.pyfunc: read_models.py ONNX MODEL_URI FOLDER."""

import json
import sys
from pathlib import Path

import mlflow
import numpy as np
import onnxruntime
import torch  # noqa: F401  # Before the first use of MKL.
from PIL import Image

onnxruntime.disable_telemetry_events()
paths = sorted(Path(sys.argv[3]).rglob("*.png"))
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
recipe = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
pixels = np.stack([np.asarray(Image.open(path)) for path in paths]) / 255
images = ((pixels - recipe["mean"]) / recipe["std"]).transpose(0, 3, 1, 2).astype(np.float32)
(by_onnx,) = session.run(["logits"], {"images": images})
by_mlflow = mlflow.pyfunc.load_model(sys.argv[2]).predict(paths, params={"logits": True})
print(json.dumps([by_onnx.tolist(), by_mlflow.to_numpy().tolist()]))
