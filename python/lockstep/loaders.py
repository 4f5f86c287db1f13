"""A program's loaders, read by position: any batch can be had without those before it."""

import contextlib
import copy
import hashlib
import itertools
import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import data
from torch.utils._pytree import tree_leaves

from .errors import Error
from .native import engine
from .seeding import SeedsOnArrival, Use, seed_all

_INDICES_AT_ONCE = 2_000_000
_STOCK_SAMPLERS = (
    data.BatchSampler,
    data.SequentialSampler,
    data.RandomSampler,
    data.SubsetRandomSampler,
    data.WeightedRandomSampler,
    data.DistributedSampler,
)


class Loaded(NamedTuple):
    batch: Any
    indices: Any = None
    """Of its samples, where they are known."""


def length_of(loader: object) -> int | None:
    try:
        return len(loader) if isinstance(loader, Sized) else None
    except (TypeError, NotImplementedError):
        return None


def has_indices(loader: object) -> bool:
    """Whether its sampler decides its batches."""
    return (
        isinstance(loader, data.DataLoader)
        and not isinstance(loader.dataset, data.IterableDataset)
        and type(loader).__len__ is data.DataLoader.__len__
    )


def samplers_of(loader: "data.DataLoader[Any]") -> list[Any]:
    """The one that gives its batches' indices, and each that this wraps."""
    chain = [loader.sampler if loader.batch_sampler is None else loader.batch_sampler]
    while (inner := getattr(chain[-1], "sampler", None)) is not None and len(chain) < 16:
        chain.append(inner)
    return chain


class _StartWorker:
    def __init__(self, then: Callable[[int], None] | None) -> None:
        self._then = then

    def __call__(self, worker: int) -> None:
        engine.bind_worker_to_parent()
        if self._then is not None:
            self._then(worker)


@contextlib.contextmanager
def bound_workers(loader: object) -> Iterator[None]:
    """Ties the workers that `loader` starts meanwhile to this process."""
    if not isinstance(loader, data.DataLoader) or loader.num_workers == 0:
        yield
        return
    own, loader.worker_init_fn = loader.worker_init_fn, _StartWorker(loader.worker_init_fn)
    try:
        yield
    finally:
        loader.worker_init_fn = own


class _Chosen:
    """Stands in a copy of a loader for its sampler. Persistent workers keep it across epochs."""

    def __init__(self) -> None:
        self.original: Any = None
        self.indices: Iterator[Any] = iter(())

    def __iter__(self) -> Iterator[Any]:
        return self.indices

    def __len__(self) -> int:
        return len(self.original)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("original"), name)


class IndexedLoader:
    """A DataLoader whose sampler gives one order of batches, from which each rank reads its own.

    Its class, `collate_fn` and workers stay the program's: a copy of it is given other indices.
    """

    def __init__(
        self, loader: "data.DataLoader[Any]", *, keeps_last: bool = False, parts: int = 1
    ) -> None:
        """`keeps_last` overrides `drop_last`. Each batch is cut into `parts`."""
        self.loader = loader
        self._keeps_last = keeps_last
        self._parts = parts
        self._copy = copy.copy(loader)
        self._copy._iterator = None
        self._chosen = _Chosen()
        self._seed = self._epoch = 0
        self._first: list[Any] = []
        self._rest: Iterator[Any] | None = None

    def _sampler(self) -> Any:
        sampler = samplers_of(self.loader)[0]
        if self._keeps_last and getattr(sampler, "drop_last", False):
            sampler = copy.copy(sampler)
            sampler.drop_last = False
        return sampler

    @property
    def length(self) -> int | None:
        """As the sampler states it."""
        stated = length_of(self._sampler())
        return stated and stated * self._parts

    @property
    def batch_size(self) -> int | None:
        """None if it varies."""
        if self.loader.batch_sampler is None:
            return 1
        size = getattr(self.loader.batch_sampler, "batch_size", None)
        return -(-size // self._parts) if isinstance(size, int) else None

    @property
    def has_own_sampler(self) -> bool:
        return any(type(one) not in _STOCK_SAMPLERS for one in samplers_of(self.loader))

    @property
    def keeps_count(self) -> bool:
        """Whether its order may depend on the epochs that it has given before."""
        chain = samplers_of(self.loader)
        return self.has_own_sampler and not any(hasattr(one, "set_epoch") for one in chain)

    def count_of(self, indices: Any) -> int | None:
        return None if self.loader.batch_sampler is None else length_of(indices)

    def _piece_size(self, most: int | None) -> int:
        return min(max(_INDICES_AT_ONCE // (self.batch_size or 64), 1), most or _INDICES_AT_ONCE)

    def _draw(self, cycle: int, most: int | None) -> Iterator[list[Any]]:
        """One pass of the sampler, in pieces that each have random numbers of their own."""
        size = self._piece_size(most)
        order: Iterator[Any] | None = None
        for piece in itertools.count():
            seed = engine.derive_seed(self._seed, Use.ORDER, self._epoch, cycle << 32 | piece)
            seed_all(seed)
            if order is None:
                for sampler in samplers_of(self.loader):
                    if isinstance(
                        generator := getattr(sampler, "generator", None), torch.Generator
                    ):
                        generator.manual_seed(seed)
                order = self._cut(iter(self._sampler()))
            batches = list(itertools.islice(order, size))
            yield batches
            if len(batches) < size:
                return

    def _cut(self, order: Iterator[Any]) -> Iterator[Any]:
        for indices in order:
            if self._parts == 1:
                yield list(indices) if type(indices) is list else indices  # It may reuse its list.
                continue
            ends = [-(-part * len(indices) // self._parts) for part in range(self._parts + 1)]
            yield from filter(None, (list(indices[a:b]) for a, b in itertools.pairwise(ends)))

    def shuffle(self, seed: int, epoch: int, most: int | None) -> int | None:
        """Settles an epoch's order, of which at `most` so many are read. Returns its length."""
        self._seed, self._epoch = seed, epoch
        stated = self.length
        bound = min((one + 1 for one in (stated, most) if one is not None), default=None)
        pieces = self._draw(0, bound)
        self._first = next(pieces)
        self._rest = itertools.chain.from_iterable(pieces)
        return len(self._first) if len(self._first) < self._piece_size(bound) else stated

    def digest(self) -> bytes:
        """Of the order's beginning."""
        plain = [one.tolist() if hasattr(one, "tolist") else one for one in self._first[:1000]]
        return hashlib.sha256(repr(plain).encode()).digest()

    def _order(self, cycles: bool) -> Iterator[Any]:
        yield from self._first
        yield from self._rest or ()
        for cycle in itertools.count(1) if cycles and self._first else ():
            yield from itertools.chain.from_iterable(self._draw(cycle, None))

    def read(
        self, numbers: Iterable[int], *, salt: int = 0, cycles: bool = False
    ) -> Iterator[Loaded]:
        """The batches with these numbers, which never fall. Ends early if the order does."""
        asked: deque[Any] = deque()

        def choose() -> Iterator[Any]:
            order, at, indices = self._order(cycles), -1, None
            for number in numbers:
                if number > at:
                    indices = next(itertools.islice(order, number - at - 1, None), asked)
                    if indices is asked:
                        return
                at = number
                asked.append(indices)
                seed = engine.derive_seed(self._seed, Use.LOADING, self._epoch, salt << 40 | number)
                if self.loader.num_workers > 0:
                    yield SeedsOnArrival(seed, indices)
                else:
                    seed_all(seed)
                    yield indices

        self._chosen.original, self._chosen.indices = samplers_of(self.loader)[0], choose()
        slot = "sampler" if self.loader.batch_sampler is None else "batch_sampler"
        workers = self._copy._iterator
        vars(self._copy).update(
            vars(self.loader), _iterator=workers, in_order=True, **{slot: self._chosen}
        )
        seed_all(engine.derive_seed(self._seed, Use.LOADING, self._epoch, -1 - salt))
        with bound_workers(self._copy):
            batches = iter(self._copy)
            first = list(itertools.islice(batches, 1))  # A subclass may start its workers only now.
        for batch in itertools.chain(first, batches):
            first.clear()
            if not asked:
                raise Error(
                    f"{type(self.loader).__name__} gives more batches than its sampler",
                    "give it a __len__ of its own, so that it is read as a stream",
                )
            yield Loaded(batch, asked.popleft())

    def close(self) -> None:
        self._copy._iterator = None
        self._chosen.indices = iter(())
        self._first, self._rest = [], None


def read_stream(
    loader: Iterable[Any], seed: int, epoch: int, first: int = 0, *, salt: int = 0
) -> Generator[Loaded, None, None]:
    """Any iterable, from where it stands, which is batch `first`."""
    seed_all(engine.derive_seed(seed, Use.LOADING, epoch, salt << 40 | first))
    with bound_workers(loader):
        batches = iter(loader)
        head = list(itertools.islice(batches, 1))
    for number, batch in enumerate(itertools.chain(head, batches) if head else (), first + 1):
        head.clear()
        yield Loaded(batch)
        seed_all(engine.derive_seed(seed, Use.LOADING, epoch, salt << 40 | number))


def fingerprint(batch: object) -> str:
    """Equal for equal batches, and hardly ever for others."""
    arrays = [one for one in tree_leaves(batch) if isinstance(one, torch.Tensor | np.ndarray)]
    seen = [one.reshape(-1)[:4096].tolist() for one in arrays] if arrays else batch
    return hashlib.sha256(repr(seen).encode(errors="replace")).hexdigest()


def describe_dataset(dataset: object) -> str:
    """As "60000 samples (split 1f0c2a)". All ranks and all starts must agree on it."""
    parts, split = [dataset], hashlib.sha256()
    has_split = False
    for part in parts:
        if isinstance(part, data.Subset):
            split.update(torch.as_tensor(part.indices, dtype=torch.int64).numpy().tobytes())
            has_split = True
            parts.append(part.dataset)
        elif isinstance(part, data.ConcatDataset):
            parts.extend(part.datasets)
    note = f" (split {split.hexdigest()[:6]}; random_split needs a seed)" if has_split else ""
    return f"{length_of(dataset)} samples{note}"


def digest_contents(dataset: object) -> str:
    """Of a few values of a TensorDataset, rounded, since processors differ in their last bits."""
    while isinstance(dataset, data.Subset):
        dataset = dataset.dataset
    if type(dataset) is not data.TensorDataset:
        return ""
    probes = []
    for tensor in dataset.tensors:
        if tensor.layout == torch.strided and tensor.numel() > 0:
            picked = tensor.detach().take(
                torch.arange(0, tensor.numel(), tensor.numel() // 256 | 1, device=tensor.device)
            )
            probes.append((picked.bfloat16() if picked.is_floating_point() else picked).tolist())
    return hashlib.sha256(pickle.dumps(probes, protocol=4)).hexdigest()[:12]
