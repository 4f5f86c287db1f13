"""MLflow servers that fail, ask for credentials or have tighter limits. All are stand-ins."""

import base64
import shlex
import time
from pathlib import Path

import pytest

from harness import LOCKSTEP, Job, free_port, require_program, run, summary, wait_until
from mlflow_stub import Stub
from scenarios import command, play
from tracking_peers import assert_nowhere, csv_curves

EVERY_STEP = "--log-every-n-steps 1 --max-steps 12"


@pytest.fixture(scope="module")
def undisturbed_weights(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("plain")
    play("tracked", f"{EVERY_STEP} --run-dir {run_dir}").expect(0)
    return summary(run_dir)["weights_sha256"]


@pytest.mark.parametrize("fault", ["500", "503", "429", "nonsense", "silence", "lose-creation"])
def test_an_outage_gives_one_warning_and_loses_nothing(fault, undisturbed_weights):
    flags = f"{EVERY_STEP} --variant gated --at-step 12"
    with Stub(fault) as stub:
        env = {"MLFLOW_TRACKING_URI": stub.uri, "MLFLOW_HTTP_REQUEST_TIMEOUT": 1}
        with Job(*command("tracked", flags), env=env) as job:
            wait_until(lambda: len(stub.requests) >= 2)
            stub.fault = None
            wait_until(lambda: len(stub.metrics["train_loss"]) == 11)
            Path("go-12").touch()
            assert job.wait().expect(0).err.count("warning") == 1
    assert summary("run")["weights_sha256"] == undisturbed_weights
    assert stub.metrics == csv_curves("run")
    assert (len(stub.created), stub.statuses[-1]) == (1, "FINISHED")
    if fault == "429":
        assert stub.requests[1][0] - stub.requests[0][0] >= 2


def test_a_server_that_fails_every_second_request_gets_everything_once():
    with Stub() as stub:
        flags = f"{EVERY_STEP} --variant gated --at-step 12"
        with Job(*command("tracked", flags), env={"MLFLOW_TRACKING_URI": stub.uri}) as job:
            wait_until(lambda: stub.metrics)
            stub.fault = "flaky"
            Path("go-12").touch()
            assert "warning" not in job.wait().expect(0).err
    assert stub.metrics == csv_curves("run")
    assert "model.safetensors" in stub.files


class SlowStub(Stub):
    """Has the first delivery send its metrics from 2 to 4.5 s after the end of the run."""

    def answer(self, path, body):
        if path.endswith("runs/create"):
            wait_until(Path("run/summary.json").exists)
            time.sleep(2)
        if path.endswith("log-batch") and "metrics" in body:
            time.sleep(2.5)
        return super().answer(path, body)


@pytest.mark.slow
def test_a_slow_delivery_that_spans_the_end_sends_nothing_twice():
    with SlowStub() as stub:
        play("tracked", EVERY_STEP, env={"MLFLOW_TRACKING_URI": stub.uri}).expect(0)
    assert stub.metrics == csv_curves("run")
    assert stub.statuses[-1] == "FINISHED"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "exit_status", "seconds"),
    [
        ("--variant throw --at-rank 0 --at-step 1290", 1, 10),
        ("--devices 2 --timeout 15", 0, 30),
    ],
)
def test_the_end_does_not_wait_long_for_a_silent_server_and_sync_sends_the_rest(
    ending, exit_status, seconds
):
    with Stub("silence") as stub:
        env = {"MLFLOW_TRACKING_URI": stub.uri}
        flags = f"--log-every-n-steps 1 --max-steps 1300 --samples 400 {ending}"
        result = play("tracked", flags, env=env).expect(exit_status)
        assert time.time() - Path("run/summary.json").stat().st_mtime < seconds
        values = sum(map(len, csv_curves("run").values()))
        assert values > 2500
        # After a failure, its cause stays the last word on the terminal.
        said = Path("run/logs/rank-0.log").read_text() if exit_status else result.err
        assert f"{values} metric values" in said and "lockstep sync run" in said
        stub.fault = None
        run(LOCKSTEP, "sync", "run").expect(0)
    assert stub.metrics == csv_curves("run")
    assert max(len(batch.get("metrics", [])) for batch in stub.batches) <= 1000
    last = "summary.json" if exit_status else "model.safetensors"
    assert stub.files[last] == Path("run", last).read_bytes()


def test_a_server_that_is_down_at_the_start_gets_all_with_the_next_start():
    port = free_port()
    env = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}"}
    stopped = play("tracked", f"{EVERY_STEP} --variant stop --at-rank 0", env=env).expect(143)
    assert "not sent to MLflow" in stopped.err
    with Stub(port=port) as stub:
        play("tracked", EVERY_STEP, env=env).expect(0)
    assert stub.metrics == csv_curves("run")
    assert "KILLED" not in stub.statuses


@pytest.mark.parametrize(
    ("flags", "exit_status", "status"),
    [
        ("--variant stop --at-rank 0", 143, "KILLED"),
        ("--variant throw --at-rank 0", 1, "FAILED"),
        ("--variant kill --at-rank 0 --devices 2", 1, "FAILED"),
        ("--variant kill --at-rank 0 --max-restarts 1 --enable-checkpointing false", 1, "FAILED"),
    ],
)
def test_the_final_status(flags, exit_status, status):
    with Stub() as stub:
        env = {"MLFLOW_TRACKING_URI": stub.uri, "MLFLOW_PARENT_RUN_ID": "sweep"}
        play("tracked", f"{EVERY_STEP} {flags} --register-model-as m", env=env).expect(exit_status)
    assert stub.statuses[-1] == status
    assert {"key": "mlflow.parentRunId", "value": "sweep"} in stub.created[0]["tags"]
    assert "report.html" in stub.files
    assert not stub.models


def test_credentials_are_sent_and_never_shown():
    basic = base64.b64encode(b"me:pass/w0rd").decode()
    with Stub("echo") as stub:
        env = {
            "MLFLOW_TRACKING_URI": stub.uri.replace("//", "//me:pass%2Fw0rd@"),
            "MLFLOW_TRACKING_TOKEN": "first-token",
        }
        refused = play("tracked", f"{EVERY_STEP} --variant stop --at-rank 0", env=env).expect(143)
        assert "401: bad Basic ***" in refused.err
        assert {header for *_, header in stub.requests} == {f"Basic {basic}"}

        stub.fault = None
        stub.requests.clear()
        run(LOCKSTEP, "sync", "run", env={"MLFLOW_TRACKING_TOKEN": "first-token"}).expect(0)
        assert {header for *_, header in stub.requests} == {None}, "the address came from a file"

        stub.requests.clear()
        accepted = play("tracked", EVERY_STEP, env=env | {"MLFLOW_TRACKING_URI": stub.uri}).expect(
            0
        )
        assert {header for *_, header in stub.requests} == {"Bearer first-token"}
    for secret in ("w0rd", basic, "first-token"):
        assert_nowhere(secret, refused, accepted)


@pytest.mark.parametrize("api", ["v1.0", "v2.0"])
def test_azure_ml_joins_the_jobs_run_renews_its_token_and_keeps_its_limits(api):
    require_program("openssl")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=stub"
    request += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    run("openssl", *request.split()).expect(0)
    Path("both.pem").write_text(Path("key.pem").read_text() + Path("cert.pem").read_text())
    with Stub(certificate="both.pem") as stub:
        env = {
            "MLFLOW_TRACKING_URI": stub.uri.replace("v1.0", api),
            "MLFLOW_TRACKING_TOKEN": "first-token",
            "MLFLOW_TRACKING_SERVER_CERT_PATH": "cert.pem",
            "MLFLOW_RUN_ID": "r1",
        }
        stub.lose_answer = lambda path, _: path.startswith("/blobs/")
        flags = f"{EVERY_STEP} --variant wide --register-model-as m"
        result = play("tracked", flags, env=env).expect(0)
    assert not stub.created and stub.statuses[-1] == "FINISHED"
    assert [stub.requests[i][2] for i in (0, -1)] == ["Bearer first-token", "Bearer renewed-token"]
    assert (len(stub.params), stub.params["long"]) == (200, "é" * 500)
    assert "MLflow refused the parameter" in result.err
    curves = csv_curves("run")
    assert len(stub.metrics) == 50
    assert all(points == curves[name] for name, points in stub.metrics.items())
    assert max(len(batch.get("params", [])) for batch in stub.batches) == 100
    assert max(len(batch.get("metrics", [])) for batch in stub.batches) <= 250
    assert Path("outputs/report.html").exists()
    assert Path("outputs/model.safetensors").exists()
    assert [model["files"] for model in stub.models] == [{"MLmodel", "model.safetensors"}]
    for secret in ("first-token", "renewed-token", "made-up-signature"):
        assert_nowhere(secret, result)


@pytest.mark.parametrize("limit", [500, 250])
def test_an_older_server_gets_a_long_parameter_cut_shorter(limit):
    with Stub() as stub:
        stub.longest_param = limit
        env = {"MLFLOW_TRACKING_URI": stub.uri}
        assert "cut shorter" in play("tracked", "--max-steps 1 --variant wide", env=env).err
        play("tracked", "--max-steps 2 --variant wide", env=env).expect(0)
    assert stub.params["long"] == "é" * limit
    assert all(f"p{i}" in stub.params for i in range(100, 350))
    assert [tag for tag in stub.tags if "changed" in tag] == ["lockstep.changed.max_steps"]


def test_training_afresh_is_a_new_run_unless_it_is_a_restart():
    flags = f"{EVERY_STEP} --enable-checkpointing false --at-rank 0"
    with Stub() as stub:
        env = {"MLFLOW_TRACKING_URI": stub.uri}
        for more, exit_status, runs in [
            ("--variant throw", 1, 1),
            ("--variant throw", 1, 1),
            ("--variant none", 0, 2),  # The program's flags differ.
            ("--variant none", 0, 3),  # The last one finished.
        ]:
            stub.params.clear()
            if runs > len(stub.created):
                stub.metrics.clear()
            play("tracked", f"{flags} {more}", env=env).expect(exit_status)
            assert len(stub.created) == runs
            assert stub.metrics == csv_curves("run")


def test_a_further_fit_is_nested_under_the_joined_run():
    with Stub() as stub:
        env = {"MLFLOW_TRACKING_URI": stub.uri, "MLFLOW_RUN_ID": "r1"}
        play("own-logger", "--max-steps 2", env=env).expect(0)
    (nested,) = stub.created
    assert (nested["run_name"], nested["experiment_id"]) == ("run/fit-2", "7")
    assert {"key": "mlflow.parentRunId", "value": "r1"} in nested["tags"]


def test_a_live_run_with_no_server_is_synced_and_its_lock_left_alone():
    name = "my run; $(x)"
    flags = f"{EVERY_STEP} --logger csv,mlflow --variant gated --at-step 12"
    with Stub() as stub, Job(*command("tracked", flags), "--run-dir", name) as job:
        env = {"MLFLOW_TRACKING_URI": stub.uri}
        entries = Path(name, "mlflow/entries.jsonl")
        wait_until(lambda: entries.exists() and '"step":11' in entries.read_text())
        advice = shlex.split(job.so_far().err.split("`")[1])
        run(LOCKSTEP, *advice[1:], env=env).expect(0)
        assert (len(stub.metrics["train_loss"]), stub.statuses) == (11, ["RUNNING"])
        Path("go-12").touch()
        job.wait().expect(0)
        run(LOCKSTEP, "sync", ".", env=env).expect(0)
    assert stub.metrics == csv_curves(name)
    assert (len(stub.created), stub.statuses[-1]) == (1, "FINISHED")
    assert Path(name, ".lock").read_text().startswith(f"pid {job.pid} ")


def test_sync_leaves_a_run_to_the_job_that_sends_it():
    flags = f"{EVERY_STEP} --variant gated --at-step 12"
    with Stub() as stub, Job(*command("tracked", flags), env={"MLFLOW_TRACKING_URI": stub.uri}):
        wait_until(lambda: stub.created)
        assert "in use by a job" in run(LOCKSTEP, "sync", "run").expect(2).err


def test_sync_finds_a_refused_run_another_experiment_and_goes_on_after_a_failure():
    play("tracked", f"{EVERY_STEP} --logger csv,mlflow", env={"MLFLOW_EXPERIMENT_ID": 404}).expect(
        0
    )
    with Stub() as stub:
        env = {"MLFLOW_TRACKING_URI": stub.uri}
        assert "MLFLOW_EXPERIMENT_NAME" in run(LOCKSTEP, "sync", "run", env=env).expect(1).err
        run(LOCKSTEP, "sync", "absent", "run", env=env | {"MLFLOW_EXPERIMENT_ID": 7}).expect(2)
    assert [created["experiment_id"] for created in stub.created] == ["7"]
    assert stub.metrics == csv_curves("run")


def test_sync_refuses_what_it_cannot_send():
    assert "is not a directory" in run(LOCKSTEP, "sync", "absent").expect(2).err
    assert "has no entries" in run(LOCKSTEP, "sync", ".").expect(2).err
    Path("mlflow").mkdir()
    Path("mlflow/state.json").write_text("[" * 100_000)
    assert "is damaged" in run(LOCKSTEP, "sync", ".").expect(2).err
