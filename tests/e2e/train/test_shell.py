"""What helps at the prompt: help, completion in real shells, and the list of runs."""

import json
import os
import pty
import re
import select
import subprocess
from pathlib import Path

import pytest

from harness import LOCKSTEP, SGD_MLP, require_program, run, train


def lockstep(*words):
    return run(LOCKSTEP, *words).expect(0).out


def default_of(flag, *words):
    text = " ".join(lockstep("train", *words, "--help").split())
    entry = re.search(rf" --{flag} (?:[A-Z]+|\S+\|\S+) .*?\(default: ([^)]*)\)", text)
    return entry[1]


def test_help_for_each_command():
    commands = re.findall(r"^  (\w+) ", lockstep("help"), re.MULTILINE)
    assert {"train", "test", "run", "sweep", "completion"} <= set(commands)
    for command in set(commands) - {"help"}:
        assert lockstep("help", command).startswith(f"Usage: lockstep {command}")
    assert "did you mean 'train'" in run(LOCKSTEP, "help", "trian").expect(2).err


def test_trains_help_has_the_defaults_that_apply():
    assert default_of("optimizer") == "adam; adamw with --train-images"
    assert default_of("global-batch-size") == "32 with --train-images"
    assert default_of("optimizer", "--train-images", "pets") == "adamw"
    assert default_of("max-epochs", "--train-images", "pets", "--learning-rate", 0.1) == "1"
    assert default_of("optimizer", "--train-images", "pets", "--lr", 0.1) == "adamw"


def test_lr_is_the_learning_rate_and_status_lists_runs():
    train("runs/a", *SGD_MLP, "--lr", 0.25)
    train("runs/deeper/b", *SGD_MLP, "--max-steps", 3)
    assert json.loads(Path("runs/a/hparams.json").read_text())["learning-rate"] == 0.25
    rows = [line.split()[:3] for line in lockstep("status", "runs").splitlines()[1:]]
    assert rows == [["runs/a", "finished", "20"], ["runs/deeper/b", "finished", "3"]]
    lines = lockstep("status", "runs", "--json").splitlines()
    assert [json.loads(line)["directory"] for line in lines] == ["runs/a", "runs/deeper/b"]


COMPLETED = {
    "lockstep pre": "lockstep predict",
    "lockstep help swe": "lockstep help sweep",
    "lockstep train --valid-fr": "lockstep train --valid-fraction",
    "lockstep train --strategy fs": "lockstep train --strategy fsdp",
    "lockstep run --nproc": "lockstep run --nproc-per-node",
    "lockstep run --redi": "lockstep run --redirects",
    "lockstep status a-fi": "lockstep status a-file",
}


@pytest.mark.parametrize(
    ("shell", "flags"), [("bash", ["--norc", "-i"]), ("zsh", ["--no-rcs", "-i"])]
)
def test_the_tab_key_completes(shell, flags):
    require_program(shell)
    Path("a-file").touch()
    ours, theirs = pty.openpty()
    env = {"PATH": f"{LOCKSTEP.parent}:/usr/bin:/bin", "TERM": "xterm", "HOME": os.getcwd()}
    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs}

    def enter(keys):
        """Waits for the line to have run, since a shell may drop what is typed before."""
        os.write(ours, keys.encode() + b"; echo $((6 * 7))nd\n")
        shown = b""
        while b"42nd" not in shown:
            assert select.select([ours], [], [], 60)[0], shown
            shown += os.read(ours, 1 << 16)

    with subprocess.Popen(["setsid", "-c", shell, *flags], env=env, **terminal) as process:
        try:
            enter(f'bindkey -e; eval "$(lockstep completion {shell})"')
            for typed in COMPLETED:
                enter(f"{typed}\t\x01echo \x05 >>lines")
        finally:
            process.kill()
    assert Path("lines").read_text().splitlines() == list(COMPLETED.values())
