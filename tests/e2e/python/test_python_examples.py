import sys
from pathlib import Path

import pytest

from harness import ROOT, run, summary

EXAMPLES = ROOT / "examples" / "python"
pytestmark = pytest.mark.slow


def test_the_image_classifier():
    flags = "--data-dir /usr/share/datasets/fashion-mnist --devices 2 --max-epochs 1".split()
    run(sys.executable, EXAMPLES / "image_classifier.py", *flags, timeout=300).expect(0)
    assert summary("runs/fashion")["metrics"]["val_accuracy"] > 0.84


def test_fine_tuning_distilgpt2():
    lines = [f"Rank {rank} waits for rank {rank + 1} at the barrier." for rank in range(40)]
    Path("notes.txt").write_text("\r\n\r\n".join(lines), encoding="utf-8-sig")
    words = [EXAMPLES / "fine_tune_text.py", "notes.txt", "--devices", 2, "--strategy", "fsdp"]
    env = {"HF_HUB_DISABLE_TELEMETRY": 1, "HF_HUB_DISABLE_IMPLICIT_TOKEN": 1}
    run(sys.executable, *words, "--max-epochs", 2, env=env, timeout=600).expect(0)
    assert summary("runs/text")["metrics"]["val_loss"] < 2.5  # It begins above 5.
