"""Prints as JSON what other programs' own readers make of a run. Runs in the tracking Python."""

import base64
import hashlib
import io
import json
import sys
import tempfile
from pathlib import Path


def digest(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def read_mlflow(uri, experiment):
    import mlflow

    mlflow.set_tracking_uri(uri)
    client = mlflow.MlflowClient()
    runs = []
    for run in client.search_runs([client.get_experiment_by_name(experiment).experiment_id]):
        run_id = run.info.run_id
        with tempfile.TemporaryDirectory() as scratch:
            files = {
                file.path: digest(client.download_artifacts(run_id, file.path, scratch))
                for file in client.list_artifacts(run_id)
                if not file.is_dir
            }
        history = {key: client.get_metric_history(run_id, key) for key in run.data.metrics}
        versions = client.search_model_versions(f"run_id = '{run_id}'")
        runs.append(
            {
                "name": run.info.run_name,
                "status": run.info.status,
                "params": run.data.params,
                "tags": run.data.tags,
                "metrics": {k: sorted([p.step, p.value] for p in h) for k, h in history.items()},
                "files": files,
                "models": [[version.name, version.source] for version in versions],
            }
        )
    return runs


def read_models(uri, images, *names):
    """Each model by its name alone, and what it makes of the images if it is a Python function."""
    import mlflow
    import numpy
    import pandas
    from PIL import Image

    mlflow.set_tracking_uri(uri)
    paths = sorted(Path(images).rglob("*.png"))
    models = []
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(mlflow.artifacts.download_artifacts(name, dst_path=scratch))
            model = {"files": {f.name: digest(f) for f in folder.iterdir() if f.is_file()}}
            info = mlflow.models.get_model_info(name)
            model |= {"flavors": sorted(info.flavors), "step": info.metadata["step"]}
        if "python_function" in info.flavors:
            loaded = mlflow.pyfunc.load_model(name)
            table = loaded.predict(paths)
            served = [base64.encodebytes(path.read_bytes()).decode() for path in paths]
            assert table.equals(loaded.predict(pandas.DataFrame({"image": served})))
            assert table.equals(loaded.predict([numpy.array(Image.open(path)) for path in paths]))
            model["probabilities"] = table.to_dict("records")
        models.append(model)
    return models


def read_tensorboard(run_dir):
    import pandas
    from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
    from tensorboard.plugins.hparams import metadata

    folder = str(Path(run_dir, "tensorboard"))
    plain = event_accumulator.EventAccumulator(folder, {"scalars": 0}).Reload()
    plugins = plugin_event_accumulator.EventAccumulator(folder, {"tensors": 0}).Reload()
    content = plugins.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    hparams = metadata.parse_session_start_info_plugin_data(content).hparams
    tags = plain.Tags()["scalars"]
    return {
        "scalars": {tag: [[p.step, p.value] for p in plain.Scalars(tag)] for tag in tags},
        "plugin_steps": {tag: [p.step for p in plugins.Tensors(tag)] for tag in tags},
        "hparams": {name: getattr(v, v.WhichOneof("kind")) for name, v in hparams.items()},
        "pandas_columns": list(pandas.read_csv(Path(run_dir, "metrics.csv")).columns),
    }


def read_media(run_dir, uri, experiment):
    """The pixels and the words of `val/levels`, by step, as each of the two has them."""
    import mlflow
    import numpy
    from PIL import Image
    from tensorboard.backend.event_processing import event_accumulator

    folder = str(Path(run_dir, "tensorboard"))
    events = event_accumulator.EventAccumulator(folder, {"images": 0, "tensors": 0}).Reload()
    images = [
        [one.step, numpy.array(Image.open(io.BytesIO(one.encoded_image_string))).tolist()]
        for one in events.Images("val/levels")
    ]
    texts = events.Tensors("val/levels/text_summary")
    words = [[one.step, one.tensor_proto.string_val[0].decode()] for one in texts]

    mlflow.set_tracking_uri(uri)
    (run,) = mlflow.search_runs(experiment_names=[experiment], output_format="list")
    stored = {"images": [], "texts": []}
    for file in mlflow.MlflowClient().list_artifacts(run.info.run_id, "media/val/levels"):
        address, step = f"{run.info.artifact_uri}/{file.path}", int(file.path[-13:-4])
        if address.endswith(".png"):
            stored["images"].append(
                [step, numpy.array(mlflow.artifacts.load_image(address)).tolist()]
            )
        else:
            stored["texts"].append([step, mlflow.artifacts.load_text(address)])
    return {"tensorboard": {"images": images, "texts": words}, "mlflow": stored}


readers = {
    "media": read_media,
    "mlflow": read_mlflow,
    "models": read_models,
    "tensorboard": read_tensorboard,
}
print(json.dumps(readers[sys.argv[1]](*sys.argv[2:])))
