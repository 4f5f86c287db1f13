"""What the tests of `lockstep sweep` share."""

import csv
import json
import sys
from pathlib import Path

from harness import LOCKSTEP, ROOT, summary

SWEEP = [LOCKSTEP, "sweep", "--sweep-dir", "s"]
TRIAL = [
    "--metric",
    "loss",
    "--",
    sys.executable,
    ROOT / "tests" / "e2e" / "support" / "scripts" / "trial.py",
]
TEXTS = ["two words", 'it\'s "so" $HOME;`id`\n,=x']
TEXT_PARAM = "text=" + ",".join(text.replace(",", "\\,") for text in TEXTS)


def leaderboard(sweep_dir="s"):
    with open(Path(sweep_dir, "leaderboard.csv"), newline="") as file:
        return list(csv.DictReader(file))


def column(name):
    return [row[name] for row in leaderboard()]


def starts(trial):
    file = Path("s", f"trial-{trial:04}", "starts.jsonl")
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def texts_given():
    return [starts(trial)[-1]["arguments"][-3] for trial in range(len(TEXTS))]


def assert_agrees_with_summaries(metric, best):
    rows = leaderboard()
    values = [summary(Path("s", row["run_dir"]))["metrics"][metric] for row in rows]
    assert [float(row[metric]) for row in rows] == values == sorted(values, reverse=best is max)
    assert {row["status"] for row in rows} == {"finished"}
