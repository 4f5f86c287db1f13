"""Lightning's evaluation and prediction loops, driven by the engine. Each sample comes once."""

import itertools
from collections.abc import Iterator
from typing import Any

from ..errors import UsageError
from ..loaders import Loaded
from ..native import engine
from . import data
from . import lightning_names as names
from .lightning_names import pl
from .results import Results

_Waiting = tuple[int, int, int, Loaded, int]  # Loader, batch_idx, number, batch and samples.


def refuse_dataloader_iter(module: Any, step: str) -> None:
    if names.is_param_in_hook_signature(getattr(module, step), "dataloader_iter", explicit=True):
        raise UsageError(
            f"{step}(dataloader_iter) cannot be honoured, since lockstep deals the batches",
            f"write {step}(batch, batch_idx)",
        )


class _Reading:
    """What the two loops share. The ranks go at their own pace until the pass ends."""

    trainer: Any
    max_batches: list[float]
    _combined_loader: Any
    _data_fetcher: Any
    _on_before_fetch: Any
    _on_after_fetch: Any

    members: list[data.Member] = []  # noqa: RUF012
    batches_a_round = 1
    _reader: Iterator[_Waiting] = iter(())
    _waiting: _Waiting

    def _sequences(self) -> list[tuple[data.Batches, float]]:
        """Each with its limit, in rounds."""
        combined = self._combined_loader
        if combined._mode == "sequential":
            return [
                (data.Batches([one]), limit)
                for one, limit in zip(self.members, self.max_batches, strict=True)
            ]
        choose = min if combined._mode == "min_size" else max
        return [(data.Batches(self.members, combined), choose(self.max_batches))]

    def _open(self, step: str) -> None:
        """Collective."""
        trainer = self.trainer
        refuse_dataloader_iter(trainer.lightning_module, step)
        self._data_fetcher = names.select_data_fetcher(trainer, trainer.state.stage)
        self._data_fetcher.setup(self._combined_loader)
        readers = []
        for index, (batches, rounds) in enumerate(self._sequences()):
            for member in batches.members:
                names.set_sampler_epoch(
                    member.loader, trainer.fit_loop.epoch_progress.current.processed
                )
            a_round = (
                self.batches_a_round
                if batches.is_dealt
                else max(self.batches_a_round // trainer.world_size, 1)
            )
            most = None if rounds == float("inf") else int(rounds) * a_round
            batches.shuffle(trainer.strategy.session.call.seed, -1 - index, most)
            readers.append(self._read(index, batches, most))
        self._reader = itertools.chain.from_iterable(readers)

    def _read(self, index: int, batches: data.Batches, most: int | None) -> Iterator[_Waiting]:
        rank, ranks = self.trainer.global_rank, self.trainer.world_size
        if most == 0:
            return
        if batches.is_dealt:
            numbers = range(rank, min(most or 0, batches.length or 0), ranks)
            reader, most = batches.read(numbers), len(numbers)
        else:
            reader = batches.own_batches(0)
        for batch_idx in itertools.islice(itertools.count(), most):
            self._on_before_fetch()
            try:
                found = next(reader, None)
            finally:
                self._on_after_fetch()
            if found is None:
                return
            yield index, batch_idx, batch_idx * ranks + rank, *found

    def load(self) -> tuple[int, int] | None:
        """The next batch's place among those of all ranks, and the round in which ranks meet."""
        waiting = next(self._reader, None)
        if waiting is None:
            return None
        self._waiting = index, batch_idx, number, _, _ = waiting
        return index << 36 | number, index << 36 | batch_idx

    def _take(self) -> _Waiting:
        waiting = self._waiting
        del self._waiting
        return waiting

    def serve_gather(self) -> None:
        self.trainer.strategy.serve_gather()

    def teardown(self) -> None:
        self._reader, self._data_fetcher = iter(()), None
        data.close(self)
        super().teardown()  # type: ignore[misc]

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("members", "_reader", "_waiting")
        }


class EvaluationLoop(_Reading, names.EvaluationLoop):  # type: ignore[misc]
    _results: Results
    _logged_outputs: list[dict[str, Any]]
    _is_under_way = False
    outputs: list[dict[str, Any]] = []  # noqa: RUF012

    def setup_data(self) -> None:
        data.set_up(self, super().setup_data)

    @names.no_grad_context  # type: ignore[untyped-decorator]
    def run(self) -> list[dict[str, Any]]:
        trainer = self.trainer
        self.setup_data()
        if self.skip:
            return []
        stage = engine.Stage.test if trainer.testing else engine.Stage.validate
        with trainer.strategy.session.for_loop() as session:
            session.call.evaluate(stage, self, trainer.sanity_checking)
        return self.outputs

    def begin(self) -> None:
        trainer = self.trainer
        training = trainer.strategy.session.training
        if training is not None:
            training.before_validation()
            self.setup_data()
        self._is_under_way = not self.skip
        self._reader = iter(())
        if not self._is_under_way:
            return
        self._has_run, self._logged_outputs = False, []
        self._results.samples_seen = 0
        self.batch_progress.reset_on_run()
        self._open("test_step" if trainer.testing else "validation_step")
        self.on_run_start()

    def step(self) -> None:
        index, batch_idx, number, loaded, samples = self._take()
        is_last_loader = not any(self.max_batches[index + 1 :]) or not self._is_sequential
        self.batch_progress.is_last_batch = (
            is_last_loader and batch_idx + 1 >= self._sequences()[index][1]
        )
        self._results.begin_batch(number, samples, is_muted=False)
        self._evaluation_step(loaded.batch, batch_idx, index, None)

    def end(self) -> None:
        trainer = self.trainer
        if self._is_under_way:
            self._reader = iter(())
            self.batch_progress.is_last_batch = True
            self._has_run = not trainer.sanity_checking
            trainer.strategy.session.tensors.even_out_metrics(trainer.strategy.ranks)
            self._results.merge_epoch(trainer.strategy.ranks)
            has_several = self._is_sequential and self.num_dataloaders > 1
            for index, (_, rounds) in enumerate(self._sequences()):
                if rounds > 0:
                    self._results.dataloader_idx = index if has_several else None
                    self._store_dataloader_outputs()
            self.outputs = self.on_run_end()
            self._restarting = False
        if trainer.strategy.session.training is not None:
            trainer.strategy.session.training.after_validation()

    def _on_evaluation_epoch_end(self) -> None:
        trainer = self.trainer
        hook = "on_test_epoch_end" if trainer.testing else "on_validation_epoch_end"
        try:
            names.call._call_callback_hooks(trainer, hook)
            names.call._call_lightning_module_hook(trainer, hook)
        except Exception as error:
            if self._results.samples_seen == 0 and trainer.world_size > 1:
                error.add_note(
                    "This rank had no batch, since the loader has fewer than there are ranks. Use "
                    "smaller batches, or allow for having no outputs."
                )
            raise
        self._results.merge_epoch(trainer.strategy.ranks)
        trainer._logger_connector.on_epoch_end()


class PredictionLoop(_Reading, names.PredictionLoop):  # type: ignore[misc]
    def setup_data(self) -> None:
        data.set_up(self, super().setup_data)

    @names.no_grad_context  # type: ignore[untyped-decorator]
    def run(self) -> Any:
        self.setup_data()
        if self.skip:
            return None
        if self._combined_loader._mode != "sequential":
            self.reset()  # Lightning refuses it.
        self.batch_progress.reset_on_run()
        self.epoch_batch_indices: list[list[Any]] = [[] for _ in self.members]
        self._predictions: list[list[Any]] = [[] for _ in self.members]
        self._open("predict_step")
        self.on_run_start()
        with self.trainer.strategy.session.for_loop() as session:
            session.call.evaluate(engine.Stage.predict, self, False)
        if self.on_run_end() is None:
            return None
        self._predictions = self._of_all_ranks()
        return self.predictions

    def _of_all_ranks(self) -> list[list[Any]]:
        """For each loader, all ranks' batches in the order in which they were dealt."""
        by_rank = self.trainer.strategy.ranks.all_gather(
            "gathering the predictions", self._predictions
        )
        absent = object()
        return [
            [
                one
                for together in itertools.zip_longest(*ranks, fillvalue=absent)
                for one in together
                if one is not absent
            ]
            for ranks in zip(*by_rank, strict=True)
        ]

    def step(self) -> None:
        index, batch_idx, _, loaded, _ = self._take()
        self._indices = loaded.indices
        self._predict_step(loaded.batch, batch_idx, index, None)

    def _store_data_for_prediction_writer(self, batch_idx: int, dataloader_idx: int) -> bool:
        intervals = [
            one.interval
            for one in self.trainer.callbacks
            if isinstance(one, pl.callbacks.BasePredictionWriter)
        ]
        on_epoch = any(one.on_epoch for one in intervals)
        if intervals and self._indices is None:
            self._get_batch_indices(self.members[dataloader_idx].loader)  # Lightning warns.
        elif intervals:
            self.current_batch_indices = (
                self._indices if any(one.on_batch for one in intervals) else []
            )
            if on_epoch:
                self.epoch_batch_indices[dataloader_idx].append(self._indices)
        return on_epoch
