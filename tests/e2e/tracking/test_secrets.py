"""No secret reaches the terminal, a run's files or a logger, also from an earlier release's run."""

import json
from pathlib import Path

import pytest

from harness import LOCKSTEP, SGD_MLP, run, summary
from mlflow_stub import Stub
from scenarios import play
from tracking_peers import assert_nowhere

LOGGERS = "--logger csv,tensorboard,mlflow"
URI = "postgres://me:hunter2@db/x"


def received_by(stub):
    return repr([stub.created, stub.batches, stub.files])


def test_a_finished_run_shows_and_stores_no_secret():
    flags = f"--max-steps 2 {LOGGERS} --variant api_token=opensesame"
    with Stub() as stub:
        result = play("tracked", flags, env={"MLFLOW_TRACKING_URI": stub.uri}).expect(0)
    assert stub.params["variant"] == "api_token=***"
    assert "--variant api_token=***" in stub.tags["lockstep.command_line"]
    for secret in ("opensesame", "hunter2"):
        assert secret not in received_by(stub)
        assert_nowhere(secret, result)


@pytest.mark.parametrize("devices", [1, 2])
def test_an_error_that_quotes_a_secret_is_masked(devices):
    flags = f"--run-dir run {LOGGERS} --devices {devices} --init-weights api_token=opensesame"
    with Stub() as stub:
        env = {"MLFLOW_TRACKING_URI": stub.uri}
        result = run(LOCKSTEP, "train", *SGD_MLP, *flags.split(), env=env).expect(2)
    for text in (result.err, summary("run")["error"], Path("run/logs/rank-0.log").read_text()):
        assert "cannot read api_token=***" in text
    assert_nowhere("opensesame", result)


def edit_json(file, change):
    Path(file).write_text(json.dumps(change(json.loads(Path(file).read_text()))))


def test_what_an_earlier_release_stored_in_clear_is_neither_shown_nor_sent():
    play("tracked", f"--max-steps 2 {LOGGERS}").expect(0)
    flags = {"db-pass": "opensesame", "database": URI}
    error = f"opensesame does not open {URI}"
    edit_json("run/hparams.json", lambda old: old | flags)
    edit_json("run/summary.json", lambda old: old | {"error": error})
    starts = [{"command_line": ["fit", "--db-pass", "opensesame"]}]
    edit_json("run/run.json", lambda old: old | {"options": flags, "starts": starts})
    Path("run/logs/rank-0.log").write_text(f"error: {error}\n")
    spool = Path("run/mlflow/entries.jsonl")
    spool.write_text(spool.read_text().replace("***", "me:hunter2"))

    commands = ("status run", "status --json run", "logs run")
    shown = [run(LOCKSTEP, *words.split()).expect(0).out for words in commands]
    run(LOCKSTEP, "report", "run", "--output", "page.html").expect(0)
    shown.append(Path("page.html").read_text())
    with Stub() as stub:
        run(LOCKSTEP, "sync", "run", env={"MLFLOW_TRACKING_URI": stub.uri}).expect(0)
    for text in (*shown, received_by(stub)):
        assert "*** does not open postgres://***@db/x" in text
        assert "opensesame" not in text and "hunter2" not in text


def test_a_report_hides_secrets_also_where_there_is_no_record():
    Path("hparams.json").write_text(json.dumps({"hub-token": "hunter2", "db": "x://a:hunter2@b"}))
    run(LOCKSTEP, "report", ".").expect(0)
    page = Path("report.html").read_text()
    assert "hunter2" not in page and "x://***@b" in page
