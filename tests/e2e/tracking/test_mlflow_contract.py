"""lockstep does with a server what MLflow's own client does. The servers are stand-ins."""

import base64
import shutil
from pathlib import Path

import pytest

from harness import LOCKSTEP, SGD_MLP, run, summary
from mlflow_stub import Stub
from scenarios import play
from tracking_peers import csv_curves

OFFLINE = "--log-every-n-steps 1 --max-steps 12 --logger csv,mlflow --register-model-as m"
TOKEN = {"MLFLOW_TRACKING_TOKEN": "made-up"}


@pytest.fixture(scope="module")
def unsent_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("offline")
    play("tracked", OFFLINE, cwd=folder).expect(0)
    return folder / "run"


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def stub(unsent_run):
    """A server, and in `run` a finished run that it has not seen."""
    shutil.copytree(unsent_run, "run", symlinks=True)
    with Stub() as started:
        yield started


def sync(stub, **env):
    return run(LOCKSTEP, "sync", "run", env={"MLFLOW_TRACKING_URI": stub.uri} | env)


def credentials_seen(stub):
    return {header for *_, header in stub.requests}


def assert_has_everything(stub):
    assert stub.metrics == csv_curves("run")
    assert stub.files["model.safetensors"] == Path("run/model.safetensors").read_bytes()
    assert (stub.statuses[-1], len(stub.models)) == ("FINISHED", 1)


def test_a_run_goes_to_the_workspace_that_it_was_trained_for():
    play("tracked", OFFLINE, env={"MLFLOW_WORKSPACE": " team "}).expect(0)
    with Stub() as stub:
        assert "MLFLOW_WORKSPACE" in sync(stub).expect(1).err
        assert not stub.created
        stub.has_workspaces = True
        sync(stub, MLFLOW_WORKSPACE="other").expect(0)
    assert stub.workspaces == {"team"}
    assert_has_everything(stub)


def test_sync_finds_a_run_whose_workspace_is_refused_another():
    play("tracked", OFFLINE, env={"MLFLOW_WORKSPACE": "team"}).expect(0)
    with Stub() as stub:
        assert "trying the workspace" in sync(stub, MLFLOW_WORKSPACE="default").expect(0).err
    assert_has_everything(stub)


@pytest.mark.parametrize("wanted", [None, "Bearer made-up"])
def test_artifacts_go_to_the_host_that_their_uri_names(stub, wanted):
    with Stub() as store:
        store.authorization = wanted
        stub.artifact_uri = f"mlflow-artifacts://127.0.0.1:{store.server_port}/7/r1"
        sync(stub, **TOKEN).expect(0)
    assert not stub.files
    assert store.files["model.safetensors"] == Path("run/model.safetensors").read_bytes()
    assert credentials_seen(store) == {None, wanted}


@pytest.mark.parametrize("status", [301, 307, 308])
def test_a_redirect_within_the_server_keeps_the_credentials(stub, status):
    stub.redirect = (status, "")
    sync(stub, **TOKEN).expect(0)
    assert_has_everything(stub)
    assert credentials_seen(stub) == {"Bearer made-up"}


@pytest.mark.parametrize("user", ["", "me:hunter2@"])
def test_a_redirect_to_another_server_drops_the_credentials(stub, user):
    with Stub() as front:
        front.redirect = (307, stub.uri)
        sync(front, MLFLOW_TRACKING_URI=front.uri.replace("//", f"//{user}"), **TOKEN).expect(0)
    assert_has_everything(stub)
    assert None not in credentials_seen(front) and credentials_seen(stub) == {None}


def test_the_credentials_file_is_read_but_not_for_an_address_that_a_run_brings(stub):
    Path(".mlflow").mkdir()
    Path(".mlflow/credentials").write_text(
        "[mlflow]\r\n# mlflow_tracking_username = old\r\nMLFLOW_TRACKING_USERNAME: me\r\n"
        "mlflow_tracking_password = 100%%=sure\r\n[other]\r\nmlflow_tracking_password = no\r\n"
    )
    stub.authorization = "Basic " + base64.b64encode(b"me:100%=sure").decode()
    sync(stub).expect(0)
    assert_has_everything(stub)
    stub.authorization, stub.requests = None, []
    run(LOCKSTEP, "sync", "run").expect(0)
    assert credentials_seen(stub) == {None}


def test_the_model_is_registered_where_the_registry_uri_says(stub):
    with Stub() as registry:
        sync(stub, MLFLOW_REGISTRY_URI=registry.uri).expect(0)
    assert (len(stub.models), len(registry.models)) == (0, 1)


@pytest.mark.parametrize(
    ("marker", "unsent"),
    [
        (b'"key":"late","step":7,', "1 metric value"),
        (b'"key":"late"', "7 metric values"),
        (b'"key":"database"', "1 parameter"),
        (b"/report.html", "the run's end"),
    ],
)
def test_an_entry_that_always_gets_a_500_holds_up_no_other_and_is_not_lost(stub, marker, unsent):
    stub.poison = lambda path, body: marker in (body if "log-batch" in path else path.encode())
    result = sync(stub).expect(1)
    assert stub.metrics["train_loss"] == csv_curves("run")["train_loss"]
    assert (stub.statuses[-1], len(stub.models)) == ("FINISHED", 1)
    assert f"not sent: {unsent}" in result.err
    stub.poison = None
    sync(stub).expect(0)
    stub.metrics["late"].sort()
    assert_has_everything(stub)
    assert "database" in stub.params and "report.html" in stub.files


@pytest.mark.parametrize("marker", [b'{"metrics"', b'"source"'])
def test_a_request_whose_answer_is_lost_takes_effect_once(stub, marker):
    stub.lose_answer = lambda _, body: marker in body[:200]
    sync(stub).expect(0)
    assert stub.lose_answer is None
    assert_has_everything(stub)


def test_a_run_that_stopped_early_registers_its_best_weights():
    # The loss falls, so by this mode the first validation stays the best.
    flags = "--monitor val_loss --monitor-mode max --early-stopping-patience 2 --max-steps 99"
    flags += " --limit-train-batches 3 --run-dir run --register-model-as m"
    with Stub() as stub:
        env = {"MLFLOW_TRACKING_URI": stub.uri}
        result = run(LOCKSTEP, "train", *SGD_MLP, *flags.split(), env=env).expect(0)
    assert summary("run")["step"] == 9
    assert "the weights of step 3, the best of a run that stopped early," in result.out
    (model,) = stub.models
    registered = stub.files[Path(model["source"]).name + "/model.safetensors"]
    assert registered == Path("run/checkpoints/best/model.safetensors").read_bytes()
    assert registered != Path("run/model.safetensors").read_bytes()


def test_weights_that_have_been_replaced_are_not_registered_as_the_runs(stub):
    play("tracked", "--log-every-n-steps 1 --max-steps 14 --logger csv").expect(0)
    assert "later training has replaced" in sync(stub).expect(0).err
    assert not stub.models


def test_training_afresh_keeps_what_the_last_training_had_not_sent():
    flags = "--log-every-n-steps 1 --logger csv,mlflow --enable-checkpointing false --max-steps 12"
    play("tracked", f"{flags} --variant throw --at-rank 0").expect(1)
    first = csv_curves("run")["train_loss"]
    play("tracked", flags).expect(0)
    with Stub() as stub:
        sync(stub).expect(0)
    assert stub.statuses == ["RUNNING", "FAILED", "RUNNING", "FINISHED"]
    assert stub.metrics["train_loss"] == first + csv_curves("run")["train_loss"]
