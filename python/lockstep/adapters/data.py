"""How each of a loop's loaders is shared among the ranks.

Lightning still asks for the loaders and applies its limits, but to stand-ins, whose length is the
number of rounds: the batches of all ranks that share one `batch_idx`.
"""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

from torch.utils import data
from torch.utils._pytree import tree_unflatten

from .. import loaders
from ..collectives import Collectives
from ..errors import UsageError
from ..loaders import IndexedLoader, Loaded
from ..native import engine
from ..seeding import Use, seed_all
from . import lightning_names as names
from . import progress


class Member:
    """One loader. Either its batches are dealt, or it gives each rank a stream of its own."""

    def __init__(self, loader: Any, trainer: Any, stage: Any) -> None:
        self.loader = loader
        self._ranks: Collectives = trainer.strategy.ranks
        self.indexed: IndexedLoader | None = None
        self.shards_itself = True
        self._salt: int | None = None if stage == names.RunningStage.TRAINING else 0
        if loaders.has_indices(loader):
            has_share = any(
                isinstance(one, data.DistributedSampler) for one in loaders.samplers_of(loader)
            )
            wants_no_help = not trainer._accelerator_connector.use_distributed_sampler
            self.shards_itself = trainer.world_size > 1 and (has_share or wants_no_help)
            parts = 1 if self.shards_itself else trainer.strategy.parts_of_batch(loader)
            self.indexed = IndexedLoader(
                loader, keeps_last=stage == names.RunningStage.PREDICTING, parts=parts
            )
        self.length = self.indexed.length if self.indexed else loaders.length_of(loader)
        self.is_dealt = not self.shards_itself and self.length is not None
        if not self.is_dealt:
            lengths = self._ranks.all_gather("measuring a loader", self.length)
            self.length = None if None in lengths else max(filter(None, lengths), default=0)

    @property
    def batch_size(self) -> int | None:
        size = self.indexed.batch_size if self.indexed else getattr(self.loader, "batch_size", None)
        return size if isinstance(size, int) else None

    @property
    def is_stateful(self) -> bool:
        return (
            self.indexed is None
            and hasattr(self.loader, "state_dict")
            and hasattr(self.loader, "load_state_dict")
        )

    def shuffle(self, seed: int, epoch: int, most: int | None) -> int | None:
        """Collective. Settles the epoch's order, and returns its length."""
        self._seed, self._epoch = seed, epoch
        if self.indexed is None:
            return self.length
        length = self.indexed.shuffle(seed, epoch, most)
        if self.indexed.has_own_sampler and not self.shards_itself:
            orders = self._ranks.all_gather(
                "comparing the ranks' samplers", (length, self.indexed.digest())
            )
            if len(set(orders)) > 1:
                raise UsageError(
                    f"{type(loaders.samplers_of(self.loader)[-1]).__name__} gives each rank "
                    "another order, so its batches cannot be dealt",
                    "give it the same seed on all ranks or, if it takes each rank's share itself, "
                    "pass use_distributed_sampler=False",
                )
        return length

    def own_batches(self, first: int, *, is_there: bool = False) -> Iterator[Loaded]:
        """This rank's stream, from its batch `first`. With `is_there`, it has resumed by itself."""
        rank, ranks = self._ranks.rank, self._ranks.size
        if self.indexed is None:
            batches = self._open_stream(first if is_there else 0)
            for _ in itertools.islice(batches, 0 if is_there else first):
                if self._ranks.job is not None:
                    self._ranks.job.note_progress()
            return batches
        if self.shards_itself:
            return self.indexed.read(itertools.count(first), salt=rank)
        return self.indexed.read(itertools.count(first * ranks + rank, ranks))

    def _open_stream(self, first: int) -> Iterator[Loaded]:
        """Collective the first time.

        All ranks draw the same numbers, since a stream may shuffle before it takes its share. One
        that then gives them the same batch takes no share, and each rank must draw its own.
        """
        loader, ranks = self.loader, self._ranks
        batches = loaders.read_stream(loader, self._seed, self._epoch, first, salt=self._salt or 0)
        if self._salt is not None or ranks.size == 1 or self.is_stateful:
            return batches
        head = list(itertools.islice(batches, 1))
        seen = ranks.all_gather("comparing the ranks' streams", loaders.fingerprint(head))
        self._salt = ranks.rank if len(set(seen)) == 1 and not isinstance(loader, Iterator) else 0
        if self._salt == 0:
            return itertools.chain(head, batches)
        batches.close()
        if isinstance(loader, data.DataLoader):
            loader._iterator = None  # Persistent workers would keep their seeds.
        return self._open_stream(first)

    def count_of(self, loaded: Loaded) -> int:
        """A batch's samples: its indices, else its first tensor's rows, else 1."""
        count = (
            self.indexed.count_of(loaded.indices)
            if self.indexed and loaded.indices is not None
            else None
        )
        if count is None:
            with contextlib.suppress(RecursionError):
                count = next(filter(None, names.batch_sizes_in(loaded.batch)), 1)
            count = (
                min(count or 1, self.batch_size or count or 1) if self.indexed is None else count
            )
        return max(count or 1, 1)

    def describe(self) -> str:
        if not self.is_dealt:
            return "a stream"
        size = f" in batches of {self.batch_size}" if self.batch_size else ""
        return loaders.describe_dataset(self.loader.dataset) + size

    def close(self) -> None:
        if self.indexed is not None:
            self.indexed.close()


class _Restarted:
    def __init__(self, member: Member) -> None:
        self._member = member
        self._passes = 0

    def __iter__(self) -> Iterator[Loaded]:
        if self._passes > 0:
            member = self._member
            member._seed += 1
            if member.indexed is not None:
                member.indexed.shuffle(member._seed, member._epoch, None)
        self._passes += 1
        return self._member.own_batches(0)


class Batches:
    """One sequence of batches: a loader's, or those of several in step, as CombinedLoader gives."""

    def __init__(self, members: list[Member], combined: Any = None) -> None:
        self.members = members
        self._combined = combined
        self.is_dealt = all(one.is_dealt for one in members)
        self._lengths: list[int | None] = [one.length for one in members]

    @property
    def length(self) -> int | None:
        """If they are dealt, the job's; else the longest rank's."""
        known = [one for one in self._lengths if one is not None]
        if self._combined is not None and self._combined._mode == "min_size":
            return min(known, default=None)
        return max(known, default=0) if len(known) == len(self._lengths) else None

    def shuffle(self, seed: int, epoch: int, most: int | None) -> None:
        """Collective."""
        self._lengths = [
            one.shuffle(seed + (index << 32), epoch, most) for index, one in enumerate(self.members)
        ]

    def _joined(self, parts: Iterable[Loaded | None]) -> tuple[Loaded, int]:
        parts = list(parts)
        member, first = next(
            (one, part) for one, part in zip(self.members, parts, strict=True) if part
        )
        if self._combined is None:
            return first, member.count_of(first)
        batch = tree_unflatten([part and part.batch for part in parts], self._combined._spec)
        return Loaded(batch, first.indices), member.count_of(first)

    def read(self, numbers: Iterable[int]) -> Iterator[tuple[Loaded, int]]:
        """Dealt batches, each with its number of samples."""
        cycles = len(self.members) > 1 and self._combined._mode == "max_size_cycle"
        copies = itertools.tee(numbers, len(self.members)) if len(self.members) > 1 else [numbers]
        readers = [
            one.indexed.read(own, cycles=cycles)
            for one, own in zip(self.members, copies, strict=True)
            if one.indexed
        ]
        return map(self._joined, itertools.zip_longest(*readers))

    def own_batches(self, first: int, *, is_there: bool = False) -> Iterator[tuple[Loaded, int]]:
        if len(self.members) == 1:
            return (
                self._joined([one]) for one in self.members[0].own_batches(first, is_there=is_there)
            )
        together = names.CombinedLoader(list(map(_Restarted, self.members)), self._combined._mode)
        return (
            self._joined(parts)
            for parts, _, _ in itertools.islice(together, 0 if is_there else first, None)
        )

    def close(self) -> None:
        for member in self.members:
            member.close()


class _StandIn:
    def __init__(self, member: Member, rounds: int | None) -> None:
        self.member = member
        self._rounds = rounds
        self.dataset = getattr(member.loader, "dataset", None)

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __len__(self) -> int:
        if self._rounds is None:
            raise TypeError("a stream has no length")
        return self._rounds


class DataConnector(names.data_connector._DataConnector):  # type: ignore[misc]
    batches_a_round: int | None = None
    """Of the loop that is being set up, from its first loader on."""

    def prepare_data(self) -> None:
        session = self.trainer.strategy.session
        with names.isolate_rng():  # Only some ranks and some starts do the work.
            super().prepare_data()
        if session is not None:
            session.before_setup()

    def _prepare_dataloader(self, dataloader: Any, shuffle: bool, mode: Any) -> _StandIn:
        trainer = self.trainer
        if not loaders.has_indices(dataloader) and trainer.world_size > 1:
            dataloader = super()._prepare_dataloader(dataloader, shuffle, mode)
        names.data_connector._worker_check(
            trainer, dataloader, f"{mode.dataloader_prefix}_dataloader"
        )
        names.add_worker_init_fn(dataloader, trainer.global_rank)
        member = Member(dataloader, trainer, mode)
        if self.batches_a_round is None:
            is_training = mode == names.RunningStage.TRAINING
            self.batches_a_round = trainer.strategy.batches_a_round(member, is_training=is_training)
        a_round = (
            self.batches_a_round
            if member.is_dealt
            else max(self.batches_a_round // trainer.world_size, 1)
        )
        return _StandIn(member, member.length and -(-member.length // a_round))


@contextlib.contextmanager
def _seeded(loop: Any) -> Iterator[None]:
    """A resume makes its loaders at another moment, and they must come out the same."""
    trainer = loop.trainer
    session = trainer.strategy.session
    with names.isolate_rng(include_cuda=False):
        if session is not None and trainer.state.fn == "fit":
            epoch = trainer.current_epoch if trainer.reload_dataloaders_every_n_epochs else 0
            purpose = 1 if loop is trainer.fit_loop or trainer.overfit_batches else 2
            seed_all(engine.derive_seed(session.seed_of_setup, Use.SETUP, epoch, purpose))
        yield


_RELOADS = ("_last_train_dl_reload_epoch", "_last_val_dl_reload_epoch")


def _fit_loops(trainer: Any) -> Iterator[tuple[Any, str]]:
    return zip((trainer.fit_loop, trainer.fit_loop.epoch_loop.val_loop), _RELOADS, strict=True)


def reload_epochs(trainer: Any) -> list[float]:
    return [getattr(loop, name) for loop, name in _fit_loops(trainer)]


def reload_as_in(trainer: Any, epochs: list[float]) -> None:
    """For a resume: has the loaders made again as in the epochs in which they last were."""
    for (loop, name), epoch in zip(_fit_loops(trainer), epochs, strict=True):
        if trainer.reload_dataloaders_every_n_epochs and epoch >= 0:
            setattr(loop, name, -math.inf)
            with progress.as_in_epoch(trainer.fit_loop, epoch):
                loop.setup_data()


def set_up(loop: Any, as_lightning_does: Any) -> None:
    """Runs a loop's `setup_data`. New loaders leave `members` and `batches_a_round`."""
    connector = loop.trainer._data_connector
    outer, connector.batches_a_round = connector.batches_a_round, None
    try:
        with _seeded(loop):
            as_lightning_does()
    finally:
        combined = loop._combined_loader
        stand_ins = (
            [one for one in combined.flattened if isinstance(one, _StandIn)]
            if combined is not None
            else []
        )
        if stand_ins:
            close(loop)
            loop.members = [one.member for one in stand_ins]
            loop.batches_a_round = connector.batches_a_round
            combined.flattened = [one.loader for one in loop.members]
        connector.batches_a_round = outer


def close(loop: Any) -> None:
    for member in loop.members:
        member.close()
