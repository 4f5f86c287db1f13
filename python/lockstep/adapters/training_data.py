"""The training batches, as the engine's feeds ask for them: see binding/feeds.cpp."""

import copy
import dataclasses
import itertools
import pickle
from collections.abc import Iterator
from typing import Any

from .. import loaders
from ..collectives import Collectives
from ..errors import Error, UsageError
from ..loaders import Loaded
from ..native import engine
from .data import Batches

_Counted = tuple[Loaded, int]


@dataclasses.dataclass
class Turn:
    """One batch on this rank."""

    batch: Any
    samples: int
    batch_idx: int = 0
    is_filler: bool = False
    ends_step: bool = False
    ends_epoch: bool = False
    output: Any = None


class TrainingData:
    def __init__(self, loop: Any, ranks: Collectives, seed: int) -> None:
        self._loop = loop
        self._ranks = ranks
        self._seed = seed
        self._batches = Batches(loop.members, loop._combined_loader)
        self._is_dealt = self._batches.is_dealt
        self._epoch: int | None = None
        self._reader: Iterator[_Counted] = iter(())
        self._ahead: list[_Counted] | None = None
        self._left: float = 0
        self._states: list[Any] | None = None
        self.has_resumed_itself = False
        self.is_profiled = False
        self.turn: Turn | None = None

    @property
    def _reloads(self) -> bool:
        return bool(self._loop.trainer.reload_dataloaders_every_n_epochs)

    @property
    def _stateful(self) -> list[Any]:
        return [one.loader for one in self._batches.members if one.is_stateful]

    @property
    def is_stateful(self) -> bool:
        return bool(self._stateful)

    def shuffle(self, epoch: int) -> None:
        """Collective."""
        loop = self._loop
        self._batches = Batches(loop.members, loop._combined_loader)
        if self._batches.is_dealt != self._is_dealt:
            raise UsageError(
                "train_dataloader gave a stream in one epoch and not in another", "keep to one kind"
            )
        most = None if loop.max_batches == float("inf") else loop.max_batches * loop.batches_a_round
        keeps_count = any(one.indexed and one.indexed.keeps_count for one in loop.members)
        replays = (
            self._epoch is None
            and keeps_count
            and not self._reloads
            and loop.trainer.strategy.session.is_resumed
        )
        for one in range(0 if replays else epoch, epoch + 1):
            self._batches.shuffle(self._seed, one, most)
            if self._ranks.job is not None:
                self._ranks.job.note_progress()
        self._epoch = epoch

    def size(self) -> int | None:
        return self._batches.length if self._is_dealt else None

    def unit(self) -> int:
        return self._batches.members[0].batch_size or 1

    def description(self) -> str:
        return (
            "reloaded"
            if self._reloads
            else " and ".join(one.describe() for one in self._batches.members)
        )

    def contents_digest(self) -> str:
        datasets = [
            one.loader.dataset
            for one in self._batches.members
            if one.is_dealt and not self._reloads
        ]
        return "".join(map(loaders.digest_contents, datasets))

    def open_dealt(self, epoch: int, dealer: engine.Dealer) -> None:
        if self._epoch != epoch:
            self.shuffle(epoch)
        self._reader = self._batches.read(
            number for step in range(dealer.steps()) for number in dealer.numbers_of(step)
        )

    def open_stream(self, epoch: int, first: int, limit: int | None) -> None:
        if self._epoch != epoch:
            self.shuffle(epoch)
        is_there, self.has_resumed_itself = self.has_resumed_itself, False
        self._left = float("inf") if limit is None else limit - first
        self._reader = (
            self._batches.own_batches(first, is_there=is_there) if self._left > 0 else iter(())
        )
        self._ahead = None

    def _next(self) -> list[_Counted]:
        if self.is_profiled:
            self._loop.epoch_loop._on_before_fetch()
        try:
            return list(itertools.islice(self._reader, 1))
        finally:
            if self.is_profiled:
                self._loop.epoch_loop._on_after_fetch()

    def load(self) -> tuple[int, int]:
        """Makes the next batch the turn's. Returns its first index and its samples: 0 with none."""
        self.turn = None
        found = self._next() if self._ahead is None else self._ahead
        self._ahead = self._states = None
        if not found:
            if self._is_dealt:
                kind = type(self._batches.members[0].loader).__name__
                raise Error(
                    f"{kind} gave fewer batches than its length",
                    "make its __len__, and its sampler's, true",
                )
            self._left = 0
            return 0, 0
        loaded, samples = found[0]
        self._left -= 1
        self.turn = Turn(loaded.batch, samples)
        first = loaded.indices[0] if type(loaded.indices) is list and loaded.indices else 0
        return first if type(first) is int and 0 <= first < 2**62 else 0, samples

    def has_next(self) -> bool:
        if self._left <= 0:
            self._reader = iter(())
            return False
        if self._stateful:
            if self._batches.length is not None:
                return True  # Reading ahead would move its state on.
            self._states = self.states()
        self._ahead = self._next()
        if not self._ahead:
            self._states = None
        return bool(self._ahead)

    def lend(self, has_batch: bool) -> None:
        """Collective. A rank whose stream has ended borrows a batch, to run the same hooks."""
        name = "lending a batch"
        lender = self._ranks.all_gather(name, has_batch).index(True)
        try:
            batch = self._ranks.broadcast(name, self.turn and self.turn.batch, lender)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise Error(
                f"the ranks' streams differ in length, and a batch cannot be lent: {error}",
                "make them equally long",
            ) from None
        if not has_batch:
            self.turn = Turn(batch, 1)

    def place(self, batch_idx: int, is_filler: bool, ends_step: bool, ends_epoch: bool) -> None:
        assert self.turn is not None
        turn = self.turn
        turn.batch_idx, turn.is_filler, turn.ends_step, turn.ends_epoch = (
            batch_idx,
            is_filler,
            ends_step,
            ends_epoch,
        )

    def abandon(self) -> None:
        self.turn = None

    def end_epoch(self, *, was_read_whole: bool) -> None:
        if was_read_whole and self._is_dealt:
            next(self._reader, None)  # The loader ends its workers, or its own generator.
        self._reader, self._ahead, self.turn = iter(()), None, None

    def states(self) -> list[Any]:
        """Of the loaders that can resume by themselves, as of the last batch trained on."""
        return self._states or [copy.deepcopy(one.state_dict()) for one in self._stateful]

    def load_states(self, states: list[Any]) -> None:
        for loader, state in zip(self._stateful, states, strict=True):
            loader.load_state_dict(state)
        self.has_resumed_itself = len(states) == len(self._batches.members)
