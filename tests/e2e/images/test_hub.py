"""Fetching weights by name, from a hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache
from safetensors import safe_open
from safetensors.numpy import load_file, save

from colour_folders import predict, write_colours
from harness import LOCKSTEP, Job, free_port, run, train

COMMIT = "c0" * 20
CONFIG = {"pretrained_cfg": {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.25] * 3}}
PREPARE = [LOCKSTEP, "train", "--prepare-only", "--model-arch-pretrained"]


class Handler(BaseHTTPRequestHandler):
    """As the hub does, it redirects renamed models within itself, and files to another host."""

    def do_HEAD(self):
        hub = self.server
        hub.requests.append((self.command, self.path, self.headers["Authorization"]))
        name = self.path.rsplit("/", 1)[1]
        if trouble := hub.troubles.pop((self.command, name), None):
            self.reply(*trouble)
        elif self.headers["Authorization"] == "Bearer expired":
            self.reply(401, {"X-Error-Message": "Invalid credentials in Authorization header"})
        elif self.path.startswith("/moved/"):
            host = self.path.split("/")[2]
            path = self.path.replace(f"/moved/{host}/", "/lab/net/")
            self.reply(308, {"Location": f"http://{host}:{hub.server_port}{path}"})
        elif self.path.startswith("/cdn/"):
            self.reply(200, {}, hub.tamper(hub.files[name]))
        elif self.path.startswith("/old/name/"):
            self.reply(307, {"Location": self.path.replace("/old/name/", "/lab/net/")})
        elif not self.path.startswith("/lab/net/"):
            self.reply(401, {"X-Error-Code": "RepoNotFound"})
        elif name not in hub.files:
            self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        else:
            etag = hub.etag or hashlib.sha256(hub.files[name]).hexdigest()
            cdn = f"http://localhost:{hub.server_port}/cdn/{name}"
            self.reply(
                302, {"Location": cdn, "X-Repo-Commit": COMMIT, "X-Linked-Etag": f'"{etag}"'}
            )

    def do_GET(self):
        self.do_HEAD()

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """A ResNet-18 with no metadata."""
    run_dir = tmp_path_factory.mktemp("weights")
    flags = "--dataset synthetic --model-arch resnet18 --image-size 8 --limit-val-batches 0"
    train(run_dir, *flags.split(), "--max-steps", 1, "--enable-checkpointing", "false")
    return save(load_file(run_dir / "model.safetensors"))


@pytest.fixture
def hub(weights, monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {"model.safetensors": weights, "config.json": json.dumps(CONFIG).encode()}
        server.requests, server.etag, server.tamper = [], None, lambda body: body
        server.troubles = {}  # An answer to give once, by method and file.
        for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "*")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def downloads(hub):
    return [path for _, path, _ in hub.requests].count("/cdn/model.safetensors")


def test_jobs_and_ranks_share_one_download_and_its_normalisation(hub):
    write_colours("train", {"a": 2, "b": 2})
    flags = "--train-images train --model-arch-pretrained lab/net --image-size 16 --devices 2"
    with Job(*PREPARE, "lab/net") as first, Job(*PREPARE, "lab/net") as second:
        train("run", *flags.split())
        first.wait().expect(0)
        second.wait().expect(0)
    assert downloads(hub) == 1
    with safe_open("run/model.safetensors", "numpy") as file:
        assert json.loads(file.metadata()["preprocessing"])["std"] == [0.25] * 3


def test_a_prepared_cache_is_pythons_and_needs_no_network(hub, weights):
    Path("hf").mkdir()
    Path("hf/token").write_text("made-up\r\n")
    del hub.files["config.json"]
    run(*PREPARE, "old/name@refs/pr/1").expect(0)
    assert hub.requests[0][1] == "/old/name/resolve/refs%2Fpr%2F1/model.safetensors"
    assert {(path.startswith("/cdn/"), token) for _, path, token in hub.requests} == {
        (False, "Bearer made-up"),
        (True, None),
    }
    cached = Path(try_to_load_from_cache("old/name", "model.safetensors", "hf/hub", "refs/pr/1"))
    assert (cached.is_symlink(), cached.read_bytes() == weights) == (True, True)

    hub.requests.clear()
    write_colours("images", {"a": 1})
    assert len(predict("old/name@refs/pr/1", "images")) == 1
    assert hub.requests == []


@pytest.mark.parametrize(("host", "token"), [("127.0.0.1", "Bearer made-up"), ("localhost", None)])
def test_an_absolute_redirect_is_followed_and_the_token_stays_with_its_host(hub, host, token):
    run(*PREPARE, f"moved/{host}", env={"HF_TOKEN": "made-up"}).expect(0)
    assert downloads(hub) == 1
    assert {sent for _, path, sent in hub.requests if path.startswith("/lab/")} == {token}


def test_a_busy_hub_is_asked_again(hub):
    hub.troubles = {
        ("HEAD", "model.safetensors"): (429, {"RateLimit": '"resolvers";r=0;t=2'}),
        ("GET", "config.json"): (503, {}),
    }
    result = run(*PREPARE, "lab/net").expect(0)
    assert "429; trying again in 2 s" in result.out and not hub.troubles
    assert try_to_load_from_cache("lab/net", "config.json", "hf/hub")


def test_an_expired_token_still_gets_a_public_model(hub):
    env = {"HF_TOKEN": "expired"}
    assert run(*PREPARE, "lab/net", env=env).expect(0).err.count("refuses your token") == 1
    assert downloads(hub) == 1
    assert "refuses your token" in run(*PREPARE, "lab/private", env=env).expect(2).err


def test_the_password_of_a_mirror_is_not_shown(hub):
    env = {"HF_ENDPOINT": f"http://me:hunter2@127.0.0.1:{hub.server_port}"}
    for model, exit_status in (("lab/net", 0), ("lab/other", 2)):
        result = run(*PREPARE, model, env=env).expect(exit_status)
        assert "hunter2" not in result.out + result.err


def test_a_miss_with_no_network_names_the_remedy(hub):
    for env in ({"HF_HUB_OFFLINE": "ON"}, {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"}):
        assert "--prepare-only" in run(*PREPARE, "lab/net", env=env, timeout=30).expect(1).err
    assert hub.requests == []


def test_a_bad_answer_leaves_nothing_in_the_cache(hub):
    assert "HF_TOKEN" in run(*PREPARE, "lab/other").expect(2).err
    hub.tamper = lambda body: body[:-1] + b"?"
    assert "SHA-256" in run(*PREPARE, "lab/net").expect(1).err
    hub.etag = "../../outside"
    assert "not as the hub does" in run(*PREPARE, "lab/net").expect(1).err
    assert [path for path in Path("hf").rglob("*") if path.is_file() and path.stat().st_size] == []
