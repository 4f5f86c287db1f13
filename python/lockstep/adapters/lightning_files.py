"""Lightning's own logs and `.ckpt` files across a resume: one version, each row once, no `-v1`."""

import contextlib
import csv
import functools
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..replacing import replaced
from . import lightning_names as names
from .lightning_names import pl

JOURNAL = "lightning-checkpoints.jsonl"


class _KeepingWriter(names.CsvWriter):  # type: ignore[misc]
    def _check_log_dir_exists(self) -> None:
        """Lightning's would delete the rows that are there."""


def _read_rows(logger: Any) -> list[list[str]]:
    """With the header."""
    file = Path(logger.log_dir, names.CsvWriter.NAME_METRICS_FILE)
    if not file.is_file():
        return []
    with file.open(newline="") as stream:
        return list(csv.reader(stream))


def keep_writing(logger: Any) -> None:
    """Has a CSVLogger add to the file that is there."""
    logger._experiment = _KeepingWriter(log_dir=logger.log_dir)
    logger._experiment.metrics_keys = next(iter(_read_rows(logger)), [])


def _place_of(logger: Any) -> list[str]:
    return (
        [type(logger).__name__, str(logger.name)]
        if _has_versions(logger)
        else [type(logger).__name__]
    )


def _has_versions(logger: Any) -> bool:
    return isinstance(logger, pl.loggers.CSVLogger | pl.loggers.TensorBoardLogger)


def _is_continued(logger: Any) -> bool:
    return _has_versions(logger) or isinstance(
        logger, pl.loggers.MLFlowLogger | pl.loggers.WandbLogger
    )


def _is_taken(callback: Any, leftovers: set[str], path: str, trainer: Any) -> bool:
    exists = type(callback).file_exists(callback, path, trainer)
    return bool(trainer.strategy.broadcast(exists and str(path) not in leftovers))


class LightningFiles:
    def __init__(self, trainer: Any, directory: Path | None) -> None:
        """`directory` is the run's, on the rank that writes there, if it may be resumed."""
        self._trainer = trainer
        self._journal = directory and directory / JOURNAL
        self._written: list[str] = []
        if self._journal and self._journal.exists():
            lines = self._journal.read_text().split("\n")[:-1]  # The last may be torn.
            self._written = [json.loads(line) for line in lines]
        self._leftovers = set(self._written)
        self._continued: list[tuple[Any, dict[str, Any]]] = []

    @contextlib.contextmanager
    def reusing_names(self) -> Iterator[None]:
        """A file that a lost start wrote after its last checkpoint is written again, as itself."""
        with contextlib.ExitStack() as undo:
            for callback in self._model_checkpoints():
                undo.enter_context(
                    replaced(
                        callback,
                        "file_exists",
                        functools.partial(_is_taken, callback, self._leftovers),
                    )
                )
            yield

    def _model_checkpoints(self) -> list[Any]:
        return [
            one for one in self._trainer.callbacks if isinstance(one, pl.callbacks.ModelCheckpoint)
        ]

    def before_writing(self, path: str) -> None:
        self._leftovers.discard(path)
        if self._journal:
            self._written.append(path)
            self._journal.parent.mkdir(parents=True, exist_ok=True)
            with self._journal.open("a") as stream:
                stream.write(json.dumps(path) + "\n")

    def state(self) -> dict[str, Any]:
        trainer = self._trainer
        loggers = []
        for logger in filter(_is_continued, trainer.loggers) if trainer.is_global_zero else ():
            logger.save()
            rows = len(_read_rows(logger)) if isinstance(logger, pl.loggers.CSVLogger) else 0
            loggers.append({"place": _place_of(logger), "version": logger.version, "rows": rows})
        return {
            "loggers": loggers,
            "step": trainer.fit_loop.epoch_loop._batches_that_stepped,
            "leftovers": sorted(self._leftovers),
            "written": len(self._written),
            "last_saved": [
                (one._last_global_step_saved, one._last_checkpoint_saved)
                for one in self._model_checkpoints()
            ],
        }

    def keep_versions(self, state: dict[str, Any]) -> None:
        """Before the loggers are first used. Changes no file."""
        cli = sys.modules.get(f"{names.PACKAGE}.cli")
        for callback in self._trainer.callbacks:
            if cli and isinstance(callback, cli.SaveConfigCallback):
                callback.overwrite = True  # The config.yaml that is there is this run's.
        earlier = list(state["loggers"])
        for logger in filter(_is_continued, self._trainer.loggers):
            saved = next((one for one in earlier if one["place"] == _place_of(logger)), None)
            if saved is None:
                continue
            earlier.remove(saved)
            version = saved["version"]
            if isinstance(logger, pl.loggers.MLFlowLogger):
                logger._run_id = logger._run_id or version
            elif isinstance(logger, pl.loggers.WandbLogger):
                logger._id = logger._wandb_init["id"] = logger._id or version
            elif not isinstance(logger._version, str) or logger._version == version:
                logger._version, logger._experiment = version, None
                self._continued.append((logger, saved))
                if isinstance(logger, pl.loggers.CSVLogger) and self._trainer.is_global_zero:
                    keep_writing(logger)

    def go_on_from(self, state: dict[str, Any], *, is_over: bool) -> None:
        """Once the resume is sure to go ahead. Rows after one that `is_over` are another's."""
        self._leftovers.intersection_update(
            [*state["leftovers"], *self._written[state["written"] :]]
        )
        for callback, last in zip(self._model_checkpoints(), state["last_saved"], strict=False):
            callback._last_global_step_saved, callback._last_checkpoint_saved = last
        for logger, saved in () if is_over else self._continued:
            if isinstance(logger, pl.loggers.CSVLogger) and self._trainer.is_global_zero:
                self._keep_rows(logger, saved["rows"])
            elif (
                isinstance(logger, pl.loggers.TensorBoardLogger) and logger._experiment is not None
            ):
                logger._experiment.close()
                with replaced(logger, "_kwargs", {**logger._kwargs, "purge_step": state["step"]}):
                    logger._experiment = None
                    _ = logger.experiment  # A new event file, which withdraws the later points.

    def _keep_rows(self, logger: Any, count: int) -> None:
        rows = _read_rows(logger)[:count]
        writer = logger.experiment
        file = Path(writer.metrics_file_path)
        if not rows:
            file.unlink(missing_ok=True)
            writer.metrics_keys = []
            return
        shorter = file.with_suffix(".partial")
        with shorter.open("w", newline="") as stream:
            csv.writer(stream).writerows(rows)
        os.replace(shorter, file)
