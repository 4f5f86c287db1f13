"""Where `self.log` ends. It never communicates: the loops merge the ranks' values, by name."""

import functools
import json
from typing import Any, NamedTuple

import torch
from torchmetrics import Metric

from ..collectives import Collectives
from ..native import engine
from . import lightning_names as names

Values = dict[str, torch.Tensor]

_IDLE = 2.0**-100  # The weight of a rank that had no batch: it counts only if no other logs.


class Entry(NamedTuple):
    """One name as one hook logs it. As JSON it is its key in the sums, which any rank reads."""

    hook: str
    name: str
    dataloader_idx: int | None
    has_suffix: bool
    prog_bar: bool
    logger: bool
    on_step: bool
    on_epoch: bool
    reduce: str
    sync_dist: bool
    is_double: bool
    metric: str | None
    """The module's attribute, if a Metric was logged."""

    def shown_as(self, on_step: bool) -> tuple[str, str]:
        """Its name, and that with "_step" or "_epoch" if it is logged both ways."""
        suffix = f"/dataloader_idx_{self.dataloader_idx}" if self.has_suffix else ""
        kind = ("_step" if on_step else "_epoch") if self.on_step and self.on_epoch else ""
        return self.name + suffix, self.name + kind + suffix

    def tensor(self, value: float, device: torch.device) -> torch.Tensor:
        is_double = self.is_double or torch.get_default_dtype() == torch.float64
        on_host = torch.tensor(value, dtype=torch.float64 if is_double else torch.float32)
        return on_host.to(device, non_blocking=True)  # Or the host would wait for a GPU.


_key_of = functools.lru_cache(maxsize=4096)(json.dumps)


def _entry_of(key: str) -> Entry:
    return Entry(*json.loads(key))


class _Logged(NamedTuple):
    stamp: int
    turn: int
    value: torch.Tensor
    weight: float


class Results:
    """Stands in for Lightning's `_ResultCollection`.

    A name shows this rank's own value from when it is logged until the next merge.
    """

    def __init__(self, trainer: Any, *, training: bool) -> None:
        self._trainer = trainer
        self.training = training
        # Lightning's logger connector sets these three.
        self.batch: Any = None
        self.batch_size: int | None = None
        self.dataloader_idx: int | None = None

        self._checker = names.ResultCollection(training)
        self._entries: dict[Entry, None] = {}
        self._metrics: dict[Entry, Metric] = {}
        self._logged: dict[Entry, list[_Logged]] = {}
        self._step_values: dict[Entry, torch.Tensor] = {}
        self._sums = engine.Sums()
        self._epoch_values: dict[Entry, torch.Tensor] = {}
        self._unmerged: set[Entry] = set()
        self._stamp = self._turn = 0
        self._samples = 1
        self.samples_seen = 0
        self.is_muted = False
        self.wants_each_step_merged = False

    def __len__(self) -> int:
        return len(self._entries)

    def begin_batch(self, stamp: int, samples: int, *, is_muted: bool) -> None:
        """A step's values are those of its highest `stamp`."""
        self._stamp, self._samples, self.is_muted = stamp, samples, is_muted
        self._turn += 1
        self.samples_seen += samples

    def _is_on_rank_0(self) -> bool:
        return bool(self._trainer.is_global_zero)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def log(self, fx: str, name: str, value: torch.Tensor | Metric, **options: Any) -> None:
        has_suffix = options["add_dataloader_idx"] and self.dataloader_idx is not None
        reduce = options["reduce_fx"]
        reduce = reduce.lower() if isinstance(reduce, str) else getattr(reduce, "__name__", "")
        entry = Entry(
            f"{fx}.{self.dataloader_idx}" if has_suffix else fx,
            name,
            self.dataloader_idx,
            has_suffix,
            bool(options["prog_bar"]),
            bool(options["logger"]),
            bool(options["on_step"]),
            bool(options["on_epoch"]),
            "mean" if reduce == "avg" else reduce,
            bool(options["sync_dist"]),
            isinstance(value, torch.Tensor) and value.dtype == torch.float64,
            options["metric_attribute"] or name if isinstance(value, Metric) else None,
        )
        if entry not in self._entries:  # Lightning says what is wrong with the arguments.
            self._checker.dataloader_idx = self.dataloader_idx
            self._checker.log(fx, name, value, **{**options, "sync_dist": False})
            self._entries[entry] = None
        if self.is_muted or (options["rank_zero_only"] and not self._is_on_rank_0()):
            return
        if isinstance(value, Metric):
            self._log_metric(entry, value)
            return
        if value.dtype not in (torch.float32, torch.float64):
            value = value.to(entry.tensor(0, value.device).dtype)
        weight = self._weight(entry, options["batch_size"])
        if weight == _IDLE and value.isnan():  # The mean of no outputs.
            return
        if entry.on_step:
            self._log_step(entry, value, weight)
        if entry.on_epoch:
            self._sums.add(_key_of(entry), value, weight, getattr(engine.Reduce, entry.reduce), 0)
            self._unmerged.add(entry)

    def _weight(self, entry: Entry, given: int | None) -> float:
        if given is not None:
            return float(given)
        if self.batch is None:  # At an evaluation's end, a value stands for this rank's samples.
            is_shared = not self.training and self._trainer.world_size > 1
            return (self.samples_seen or _IDLE) if is_shared else 1
        if not entry.on_epoch or entry.reduce != "mean":
            return self._samples
        if self.batch_size is None:
            self.batch_size = names.extract_batch_size(self.batch)
        return self.batch_size or 0

    def _log_step(self, entry: Entry, value: torch.Tensor, weight: float) -> None:
        earlier = self._logged.get(entry, ())
        kept = [one for one in earlier if one.stamp == self._stamp and one.turn != self._turn]
        self._logged[entry] = [*kept, _Logged(self._stamp, self._turn, value, weight)]
        self._step_values[entry] = value

    def _log_metric(self, entry: Entry, metric: Metric) -> None:
        self._metrics[entry] = metric
        value = metric._forward_cache
        if entry.on_step and isinstance(value, torch.Tensor):
            self._step_values[entry] = value = value.detach()
            if value.numel() == 1:
                self._log_step(entry, value.reshape(()), self._samples)
        if entry.on_epoch:  # This only tells the other ranks that it is to be computed.
            self._sums.add(_key_of(entry), torch.zeros(()), 1, engine.Reduce.max, 0)
            self._unmerged.add(entry)

    def _metric_of(self, entry: Entry) -> Metric:
        if entry not in self._metrics:
            found = self._trainer.lightning_module
            for name in (entry.metric or "").split("."):
                found = getattr(found, name)
            self._metrics[entry] = found
        return self._metrics[entry]

    def _by_entry(self, sums: engine.Sums) -> dict[Entry, float]:
        values = {_entry_of(key): value for key, value in sums.values().items()}
        self._entries.update(dict.fromkeys(values))
        return values

    def _merged_steps(self, ranks: Collectives) -> dict[Entry, float]:
        sums = engine.Sums()
        for entry, logged in self._logged.items():
            for stamp, _, value, weight in logged:
                sums.add(_key_of(entry), value, weight, getattr(engine.Reduce, entry.reduce), stamp)
        return self._by_entry(sums if ranks.job is None else sums.merged(ranks.job))

    def merge_steps(self, ranks: Collectives) -> None:
        """Collective."""
        if ranks.size == 1 and all(len(one) == 1 for one in self._logged.values()):
            return
        device = self._trainer.strategy.root_device
        for entry, value in self._merged_steps(ranks).items():
            self._step_values[entry] = entry.tensor(value, device)
            self.wants_each_step_merged |= entry.sync_dist

    def merge_epoch(self, ranks: Collectives) -> None:
        """Collective. Metrics are computed here, so that all ranks compute them in one order."""
        self._show_epoch(
            self._sums if ranks.job is None else self._sums.merged(ranks.job), computes=True
        )

    def _show_epoch(self, sums: engine.Sums, *, computes: bool) -> None:
        device = self._trainer.strategy.root_device
        for entry, value in self._by_entry(sums).items():
            if entry.metric is None:
                if computes or entry in self._unmerged:
                    self._epoch_values[entry] = entry.tensor(value, device)
            elif computes:
                self._sums.erase(_key_of(entry))
                self._epoch_values[entry] = self._computed(entry)
        self._unmerged.clear()

    def _computed(self, entry: Entry) -> torch.Tensor:
        metric = self._metric_of(entry)
        value = metric.compute()
        if not isinstance(value, torch.Tensor):  # Lightning has the words for that.
            checker = names.ResultCollection(self.training)
            checker.log(entry.hook, entry.name, metric, on_step=False, on_epoch=True)
            checker.metrics(on_step=False)
        return value.detach()  # type: ignore[no-any-return]

    def metrics(self, on_step: bool) -> dict[str, dict[str, Any]]:
        if not on_step and self._unmerged:
            self._show_epoch(self._sums, computes=self._trainer.world_size == 1)
        values = self._step_values if on_step else self._epoch_values
        callback: Values = {}
        log: Values = {}
        pbar: dict[str, Any] = {}
        for entry in self._entries:
            value = values.get(entry)
            if value is None or entry.dataloader_idx != self.dataloader_idx:
                continue
            name, forked = entry.shown_as(on_step)
            if entry.logger:
                log[forked] = value
            if self.training or not on_step:
                callback[name] = callback[forked] = value
            if entry.prog_bar:
                pbar[forked] = value.item()
        return {"callback": callback, "log": log, "pbar": pbar}

    def reset(self, metrics: bool | None = None, fx: str | None = None) -> None:
        for entry in self._entries:
            if (fx is not None and fx != entry.hook) or metrics not in (
                None,
                entry.metric is not None,
            ):
                continue
            if entry.metric is not None:
                self._metric_of(entry).reset()
            self._sums.erase(_key_of(entry))
            self._unmerged.discard(entry)
            for values in (self._logged, self._step_values, self._epoch_values):
                values.pop(entry, None)

    def forget(self) -> None:
        """For a new call, whose module may be another."""
        self.__init__(self._trainer, training=self.training)  # type: ignore[misc]

    def cpu(self) -> None:
        pass

    def state(self, ranks: Collectives) -> dict[str, Any]:
        """Collective. The values of all ranks."""
        sums = self._sums if ranks.job is None else self._sums.merged(ranks.job)
        steps = {_key_of(entry): value for entry, value in self._merged_steps(ranks).items()}
        return {"order": list(map(_key_of, self._entries)), "steps": steps, "sums": sums.encode()}

    def load(self, state: dict[str, Any]) -> None:
        """Rank 0 takes over all ranks' values, which sum to the same bits."""
        self.forget()
        self._entries = dict.fromkeys(map(_entry_of, state["order"]))
        if self._is_on_rank_0():
            self._sums = engine.Sums(state["sums"])
        for key, value in state["steps"].items():
            entry = _entry_of(key)
            self._step_values[entry] = entry.tensor(value, self._trainer.strategy.root_device)
            self.wants_each_step_merged |= entry.sync_dist
            if self._is_on_rank_0():
                self._logged[entry] = [_Logged(0, 0, torch.tensor(value, dtype=torch.float64), 1)]


class LoggerConnector(names.LoggerConnector):  # type: ignore[misc]
    """Gives the run's own files what Lightning's loggers get."""

    def log_metrics(self, metrics: Values, step: int | None = None) -> None:
        super().log_metrics(metrics, step)
        session = self.trainer.strategy.session
        if step is None and session is not None:  # An evaluation's batches are numbered apart.
            session.publish(metrics, to_loggers=True)

    def show(self, results: Results, *, on_step: bool) -> Values:
        """Brings the Trainer's three dictionaries up to date. Returns what loggers would get."""
        metrics = results.metrics(on_step)
        self._progress_bar_metrics.update(metrics["pbar"])
        self._callback_metrics.update(metrics["callback"])
        self._logged_metrics.update(metrics["log"])
        return metrics["log"]
