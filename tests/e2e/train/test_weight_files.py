"""Weights go to and from the real torch, safetensors and Lightning."""

import argparse
import hashlib
import io
import json
import os
import resource
import warnings
import zipfile
import zlib
from pathlib import Path

import lightning
import pytest
import safetensors.torch
import torch

from harness import LOCKSTEP, SGD_MLP, run, train

DTYPES = [
    *("float32", "float64", "float16", "bfloat16", "float8_e5m2", "float8_e4m3fn", "complex64"),
    *("int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8", "bool"),
]


def inspect(path):
    return json.loads(run(LOCKSTEP, "inspect", path, "--json").expect(0).out)


def export(*arguments):
    return run(LOCKSTEP, "export", *arguments).expect(0)


def raw(tensor):
    dense = tensor.detach().clone(memory_format=torch.contiguous_format)
    return dense.flatten().view(torch.uint8).numpy().tobytes()


def contents(tensors):
    return {name: (t.dtype, tuple(t.shape), raw(t)) for name, t in tensors.items()}


def sha256(tensors):
    return hashlib.sha256(b"".join(raw(tensors[name]) for name in sorted(tensors))).hexdigest()


def read_by_lockstep(path, *flags):
    export(path, "read.safetensors", *flags)
    return contents(safetensors.torch.load_file("read.safetensors"))


def network():
    return torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3))


def every_type():
    tensors = {name: torch.arange(6).reshape(2, 3).to(getattr(torch, name)) for name in DTYPES}
    return tensors | {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3), "été": torch.ones(1)}


class Classifier(lightning.LightningModule):
    def __init__(self, settings=None):
        super().__init__()
        self.save_hyperparameters()
        self.model = network()

    def training_step(self, batch):
        return self.model(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


class MakesADirectory:
    def __reduce__(self):
        return os.mkdir, ("pickle-was-run",)


def test_every_type_goes_round_through_both_formats():
    tensors = every_type()
    safetensors.torch.save_file(tensors, "theirs.safetensors", metadata={"note": "kept"})
    described = inspect("theirs.safetensors")
    assert described["weights_sha256"] == sha256(tensors)
    assert described["parameter_count"] == sum(t.numel() for t in tensors.values())
    assert described["tensors"]["bfloat16"] == {"dtype": "BF16", "shape": [2, 3]}
    assert described["metadata"] == {"note": "kept"}

    export("theirs.safetensors", "--output", "new/ours.PT")
    assert zipfile.ZipFile("new/ours.PT").testzip() is None
    for mmap in (False, True):
        assert contents(torch.load("new/ours.PT", weights_only=True, mmap=mmap)) == contents(
            tensors
        )

    mapped = torch.load("new/ours.PT", weights_only=True, mmap=True)
    assert {tensor.data_ptr() % 64 for tensor in mapped.values()} == {0}

    torch.save(tensors, "theirs.pt")
    assert read_by_lockstep("theirs.pt") == contents(tensors)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_views_and_parameters_are_read_under_each_protocol(protocol):
    base = torch.randn(4, 5, 6, 7)
    noted = torch.nn.Parameter(torch.randn(2))
    noted.note = {"frozen", 2**80, b"bytes"}
    tensors = dict(network().named_parameters()) | {
        "base": base,
        "tied": base,
        "row": base[2],
        "permuted": base.permute(2, 0, 3, 1),
        "sliced": base[1:, ::2, 3, 1:6],
        "expanded": torch.randn(3, 1).expand(3, 4),
        "channels_last": base.to(memory_format=torch.channels_last),
        "buffer": torch.nn.Buffer(torch.randn(2)),
        "noted": noted,
    }
    saved = {"epoch": 3, "model_state_dict": tensors, "loss": torch.ones(()), "x": bytearray(3)}
    torch.save(saved, "views.pt", pickle_protocol=protocol)
    assert read_by_lockstep("views.pt") == contents(tensors)


def test_a_repacked_archive_and_one_without_checksums_are_read(monkeypatch):
    state = network().state_dict()
    torch.save(state, "plain.pt")
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 16)
    with (
        zipfile.ZipFile("plain.pt") as plain,
        zipfile.ZipFile("packed.pt", "w", zipfile.ZIP_DEFLATED) as packed,
    ):
        for name in plain.namelist():
            packed.writestr(name, plain.read(name))
    assert read_by_lockstep("packed.pt") == contents(state)

    with torch.utils.serialization.config.patch("save.compute_crc32", False):
        torch.save(state, "unchecked.pt")
    assert read_by_lockstep("unchecked.pt") == contents(state)


@pytest.mark.filterwarnings("ignore")
def test_a_lightning_checkpoint_goes_in_and_comes_back():
    module = Classifier(argparse.Namespace(data=Path("images"), loss=torch.nn.MSELoss()))
    trainer = lightning.Trainer(
        accelerator="cpu", max_steps=3, logger=False, enable_progress_bar=False
    )
    trainer.fit(module, torch.utils.data.DataLoader(torch.randn(8, 4), batch_size=4))
    trainer.save_checkpoint("theirs.ckpt")
    with pytest.raises(Exception, match="Unsupported global"):
        torch.load("theirs.ckpt", weights_only=True)

    described = inspect("theirs.ckpt")
    assert (described["format"], described["step"]) == ("ckpt", 3)
    assert described["weights_sha256"] == sha256(module.state_dict())
    export("theirs.ckpt", "bare.weights", "--format", "pt", "--strip-prefix", "model.")
    bare = network()
    bare.load_state_dict(torch.load("bare.weights", weights_only=True))
    assert contents(bare.state_dict()) == contents(module.model.state_dict())

    export("bare.weights", "ours.ckpt", "--add-prefix", "model.")
    with warnings.catch_warnings(action="error"):
        loaded = Classifier.load_from_checkpoint("ours.ckpt")
    assert contents(loaded.state_dict()) == contents(module.state_dict())


def test_pickled_code_is_never_run():
    state = network().state_dict()
    torch.save({"state_dict": state | {"hook": MakesADirectory()}, "x": MakesADirectory()}, "a.pt")
    assert inspect("a.pt")["skipped"] == ["hook"]
    assert read_by_lockstep("a.pt") == contents(state)
    assert not Path("pickle-was-run").exists()

    torch.save(MakesADirectory(), "b.pt")
    run(LOCKSTEP, "inspect", "b.pt").expect(2)
    assert not Path("pickle-was-run").exists()
    torch.load("b.pt", weights_only=False)
    assert Path("pickle-was-run").exists()


def save_half(path):
    whole = io.BytesIO()
    torch.save(network().state_dict(), whole)
    Path(path).write_bytes(whole.getvalue()[: whole.tell() // 2])


UNREADABLE = {
    "before PyTorch 1.6": lambda path: torch.save(
        network().state_dict(), path, _use_new_zipfile_serialization=False
    ),
    "TorchScript": lambda path: torch.jit.script(torch.nn.Linear(2, 2)).save(path),
    "whole pickled module": lambda path: torch.save(network(), path),
    "model.state_dict()": lambda path: torch.save({"model": network(), "epoch": 1}, path),
    "no dict of named tensors": lambda path: torch.save(torch.ones(2), path),
    "'w' is no plain tensor": lambda path: torch.save({"w": torch.eye(2).to_sparse()}, path),
    "ComplexDouble": lambda path: torch.save({"w": torch.ones(2, dtype=torch.cdouble)}, path),
    "resolve_conj": lambda path: torch.save({"w": torch.ones(2, dtype=torch.cfloat).conj()}, path),
    "would expand": lambda path: torch.save({"w": torch.ones(1).expand(10**12)}, path),
    "cut short": save_half,
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("hint", UNREADABLE)
def test_what_cannot_be_read_gets_a_remedy(hint):
    UNREADABLE[hint]("odd.pt")
    error = run(LOCKSTEP, "export", "odd.pt", "out.safetensors").expect(2).err
    cause, remedy = error.splitlines()
    assert "odd.pt" in cause and "fix:" in remedy and hint in error
    assert os.listdir() == ["odd.pt"]


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["w.pt"], "a source and an output"),
        (["w.pt", "a.pt", "--output", "b.pt"], "a source and an output"),
        (["w.pt", "w.h5"], "--format"),
        (["w.pt", "w.onnx"], "needs their network too"),
        (["w.pt", "./w.pt"], "both the source and the output"),
        (["w.pt", "a.pt", "--strip-prefix", "model."], "the first is '0.bias'"),
        (["w.pt", ".", "--format", "pt"], "not a regular file"),
    ],
)
def test_export_refuses_bad_usage(arguments, hint):
    torch.save(network().state_dict(), "w.pt")
    assert hint in run(LOCKSTEP, "export", *arguments).expect(2).err
    assert os.listdir() == ["w.pt"]


def test_a_failed_export_keeps_the_old_file():
    torch.save({"w": torch.ones(10_000)}, "w.pt")
    Path("out.ckpt").write_text("old")
    result = run(
        *(LOCKSTEP, "export", "w.pt", "out.ckpt", "--force"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert "File too large" in result.expect(1).err
    assert Path("out.ckpt").read_text() == "old"
    assert sorted(os.listdir()) == ["out.ckpt", "w.pt"]


CNN = "--dataset synthetic --model-arch cnn --max-steps 1 --limit-val-batches 0 --threads 1".split()
CNN += "--optimizer sgd --learning-rate 0.01 --batch-size 4 --seed 1".split()


@pytest.fixture(scope="module")
def cnn(tmp_path_factory):
    """A state dict, and the hash of the weights one step after it."""
    root = tmp_path_factory.mktemp("cnn")
    train(root / "first", *CNN)
    state = safetensors.torch.load_file(root / "first/model.safetensors")
    state = {name: t * 0 if "num_batches" in name else t for name, t in state.items()}
    torch.save(state, root / "start.pt")
    return state, train(root / "next", *CNN, "--init-weights", root / "start.pt")["weights_sha256"]


def test_weights_load_without_batch_norm_counters(cnn):
    state, expected = cnn
    bare = {name: t for name, t in state.items() if "num_batches" not in name}
    assert len(bare) < len(state)
    torch.save(bare, "w.pt")
    assert train("run", *CNN, "--init-weights", "w.pt")["weights_sha256"] == expected


def test_weights_of_a_compiled_model_load_and_get_the_right_remedy(cnn):
    state, expected = cnn
    wrapped = {name.replace("1.", "1._orig_mod."): t for name, t in state.items()}
    torch.save({f"_orig_mod.{name}": t for name, t in wrapped.items()}, "w.pt")
    assert train("run", *CNN, "--init-weights", "w.pt")["weights_sha256"] == expected

    torch.save({f"_orig_mod.model.{name}": t for name, t in wrapped.items()}, "w.pt")
    refused = run(LOCKSTEP, "train", *CNN, "--init-weights", "w.pt").expect(2)
    remedy = refused.err.split("fix: pass ")[1].split()
    assert remedy == ["--init-weights-strip-prefix", "model."]
    assert train("b", *CNN, "--init-weights", "w.pt", *remedy)["weights_sha256"] == expected


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("model.safetensors", safetensors.torch.save_file),
        ("pytorch_model.bin", torch.save),
    ],
)
def test_a_model_in_shards_loads_by_its_folder_its_index_or_any_shard(cnn, name, save):
    state, expected = cnn
    shards = [name.replace(".", f"-0000{number}-of-00003.") for number in (1, 2, 3)]
    places = {tensor: shards[i % 3] for i, tensor in enumerate(state)}
    Path("hf").mkdir()
    for shard in shards:
        save({key: t for key, t in state.items() if places[key] == shard}, f"hf/{shard}")
    Path(f"hf/{name}.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    assert train("run", *CNN, "--init-weights", "hf")["weights_sha256"] == expected
    for source in (f"{name}.index.json", shards[1]):
        assert inspect(f"hf/{source}")["weights_sha256"] == sha256(state)
    assert read_by_lockstep("hf") == contents(state)

    Path("hf", shards[2]).unlink()
    assert f"{shards[2]} is missing" in run(LOCKSTEP, "inspect", "hf").expect(2).err


def test_a_real_run_is_inspected_and_exported():
    summary = train("run", *SGD_MLP, "--checkpoint-every-n-steps", 10)
    described = inspect("run")
    assert described["weights_sha256"] == summary["weights_sha256"]
    assert [(c["step"], c["damage"]) for c in described["checkpoints"]] == [(10, None), (20, None)]

    last = Path("run/checkpoints/last")
    text = (last / "manifest.json").read_bytes()
    manifest = json.loads(text)
    assert int(manifest["checksum"], 16) == zlib.crc32(text.split(b"\n", 2)[2])
    for name, listed in manifest["files"].items():
        data = (last / name).read_bytes()
        assert listed == {"size": len(data), "crc32": f"{zlib.crc32(data):08x}"}

    export(last, "out.ckpt")
    exported = torch.load("out.ckpt", weights_only=True)
    assert sha256(exported["state_dict"]) == summary["weights_sha256"]
    assert (exported["global_step"], exported["epoch"]) == (20, manifest["epoch"])
    assert exported["lockstep_hparams"] == manifest["trainer"]["hparams"]
    refused = run(LOCKSTEP, "export", "out.ckpt", last / "model.safetensors").expect(2)
    assert "part of a checkpoint" in refused.err

    older = Path("run/checkpoints/step-000000010/model.safetensors")
    older.write_bytes(older.read_bytes()[:-4] + b"oops")
    shown = run(LOCKSTEP, "inspect", "run").expect(0).out
    assert "DAMAGED: model.safetensors does not match its checksum" in shown
    assert "is damaged" in run(LOCKSTEP, "inspect", older.parent).expect(2).err
