"""Whatever goes wrong, the job ends, and its last lines say on which rank and where."""

import os
import resource
import signal
import sys
import time
from pathlib import Path

import pytest
import torch

import lockstep
from harness import Job, alive, rank_pid, run, summary, wait_until
from modules import At, Child, Net, fit_stateful, fitted, loader, note, stop_at, trainer

FAULTY = Path(__file__).with_name("scripts") / "faulty.py"
LAUNCH = [sys.executable, "-m", "lockstep", "--run-dir", "run"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("exception", ["in go_wrong", "ValueError: the label is out of range"]),
        pytest.param("frozen", ["in go_wrong", "time.sleep(600)"], marks=pytest.mark.slow),
        pytest.param("worker", ["DataLoader worker"], marks=pytest.mark.slow),
    ],
)
def test_a_scripts_last_lines_are_the_ranks_traceback(fault, words):
    result = run(*LAUNCH, "--timeout", 6, FAULTY, fault).expect(1)
    report = result.err[result.err.rindex("error: ") :]
    assert all(word in report for word in ["rank 1", "Traceback", *words]), result.err
    assert result.err.count("error: ") == 1, result.err
    # PyTorch may chain two exceptions for one dead worker, and both are in the one report.
    assert result.err.count(words[-1]) == report.count(words[-1]), result.err
    assert summary("run")["status"] == "failed"
    wait_until(lambda: not any(alive(rank_pid("run", rank)) for rank in (0, 1)), 10)


@pytest.mark.slow
def test_no_rank_outlives_a_killed_script():
    with Job(*LAUNCH, FAULTY, "frozen") as job:
        wait_until(Path("run/logs/rank-1.log").exists)
        job.process.kill()
        wait_until(lambda: not any(alive(rank_pid("run", rank)) for rank in (0, 1)), 10)


def failure_of(*callbacks, model=None, batches=None, **options):
    options = {"devices": 2, "max_epochs": 1, "callbacks": list(callbacks), **options}
    with pytest.raises(lockstep.RanksFailed) as caught:
        fitted(model or Net(), batches or loader(64, 4), **options)
    return str(caught.value)


def test_one_process_gets_its_own_exception():
    with pytest.raises(ZeroDivisionError):
        fitted(Net(), loader(16, 4), run_dir="run", callbacks=[At(2, lambda: 1 / 0)], max_epochs=1)
    assert "ZeroDivisionError" in summary("run")["error"]


def test_a_dead_worker():
    def collate(rows):
        if os.environ["LOCAL_RANK"] == "1":
            os.kill(os.getpid(), signal.SIGKILL)
        return torch.utils.data.default_collate(rows)

    report = failure_of(batches=loader(64, 4, num_workers=1, collate_fn=collate))
    assert all(word in report for word in ("rank 1", "Traceback", "DataLoader worker"))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_rank_that_is_killed_or_stopped(number):
    assert "rank 1" in failure_of(stop_at(3, number, rank=1), timeout=2)


def test_a_collective_that_one_rank_calls():
    def reduce():
        torch.distributed.all_reduce(torch.ones(1))

    assert "torch.distributed.all_reduce" in failure_of(At(3, reduce), timeout=2)


def test_a_short_pause_is_no_failure():
    pause = At(3, lambda: time.sleep(1), rank=1)
    one = trainer(devices=2, max_epochs=1, timeout=4, callbacks=[pause])
    one.fit(Net(), loader(64, 4))
    assert one.global_step == 8


def test_a_checkpoint_that_only_rank_0_asks_for():
    class Model(Net):
        def on_train_epoch_end(self):
            if self.trainer.is_global_zero:
                self.trainer.save_checkpoint("own.ckpt")

    fitted(Model(), loader(16, 4), devices=2, max_epochs=2, timeout=5)
    assert torch.load("own.ckpt")["global_step"] == 4


def test_a_loss_that_is_not_finite():
    class Model(Net):
        def training_step(self, batch, batch_idx):
            return self.loss(batch) * (torch.nan if (batch_idx, self.global_rank) == (2, 1) else 1)

    report = failure_of(model=Model())
    assert "rank 1" in report
    assert "step 3" in report


def test_ranks_with_different_data():
    class Model(Net):
        def train_dataloader(self):
            return loader(16 + self.global_rank, 4)

    with pytest.raises(lockstep.RanksFailed, match=r"(?s)16 samples.*17 samples"):
        fitted(Model(), devices=2, max_epochs=1)


def test_a_restart_ends_on_the_same_weights():
    def fail_once():
        if not Path("failed").exists():
            note("failed", "")
            raise OSError("the disk was away")

    fit_stateful("run", At(8, fail_once, rank=1), devices=2, max_restarts=1)
    fit_stateful("whole", devices=2)
    assert summary("run")["resumed_from_step"] > 0
    assert summary("run")["weights_sha256"] == summary("whole")["weights_sha256"]


def test_a_full_disk_loses_nothing(capfd):
    def fill():
        wait_until(Path("run/checkpoints/last").exists)
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    assert Child(lambda: fit_stateful("run", At(5, fill))).wait() == 1
    assert "File too large" in capfd.readouterr().err
    for name in ("run", "whole"):
        fit_stateful(name)
    assert summary("run")["weights_sha256"] == summary("whole")["weights_sha256"]


def test_the_requeue_signal_at_one_rank(slurm):
    def fit():
        os.environ.update({name: str(value) for name, value in slurm.items()})
        fit_stateful("run", stop_at(4, signal.SIGUSR1, rank=1), devices=2)

    assert Child(fit).wait() == 128 + signal.SIGUSR1
    assert Path("calls").read_text() == "requeue 77\n"
    assert summary("run")["status"] == "stopped"


@pytest.mark.parametrize(
    ("words", "message"),
    [("", "no script"), ("none.py", "none.py"), (f"--batch-size 3 {FAULTY}", "DataLoader")],
)
@pytest.mark.slow
def test_a_wrong_command_line(words, message):
    result = run(*LAUNCH, *words.split()).expect(2)
    assert message in result.err
    assert "Traceback" not in result.err
