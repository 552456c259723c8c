"""Datasets, and the loader that turns them into batches."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from itertools import cycle, islice, repeat
from numbers import Number
from typing import Any, Generic, TypeVar

import numpy as np

from tensorlite.core.errors import describe
from tensorlite.core.modes import prevent_recording
from tensorlite.distributed.job import digest, job
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops import random
from tensorlite.ops.conversion import array, as_tensor
from tensorlite.ops.joining import stack

__all__ = ["DataLoader", "Dataset", "IterableDataset", "Subset", "TensorDataset", "default_collate", "random_split"]
__dir__ = __all__.copy

T = TypeVar("T")


class _Holder:
    def _reachable(self) -> list[Any]:
        """Let `jit` guard the attributes."""
        return [vars(self)]


class Dataset(_Holder, Generic[T]):
    """Examples by position. A subclass defines `__getitem__` and `__len__`; any object that has both will do."""

    def __getitem__(self, index: Any) -> T:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__()")


class IterableDataset(Dataset[T]):
    """A stream of examples. A subclass defines `__iter__`."""

    def __iter__(self) -> Iterator[T]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__()")


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Arrays of one length, whose rows make up the examples. They are not copied."""

    def __init__(self, *tensors: ArrayLike) -> None:
        self.tensors = tuple(map(as_tensor, tensors))
        shapes = [tensor.shape for tensor in self.tensors]
        if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
            raise ValueError(f"TensorDataset needs arrays of one length along their first axis, not shapes {shapes}")

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        _note_use()
        return tuple([tensor[index] for tensor in self.tensors])

    def __len__(self) -> int:
        _note_use()
        return len(self.tensors[0])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(describe, self.tensors))})"


class Subset(Dataset[T]):
    """The examples of `dataset` at `indices`."""

    def __init__(self, dataset: Any, indices: Iterable[int]) -> None:
        self.dataset = dataset
        self.indices = _as_list(indices)

    def __getitem__(self, index: Any) -> Any:
        _note_use()
        if np.ndim(index):
            return self.dataset[[self.indices[each] for each in index]]
        return self.dataset[self.indices[index]]

    def __len__(self) -> int:
        _note_use()
        return len(self.indices)

    def __repr__(self) -> str:
        return f"<{len(self.indices):,} examples of {_brief(self.dataset)}>"


def _brief(dataset: Any) -> str:
    return repr(dataset) if isinstance(dataset, Dataset) else f"<{type(dataset).__name__}>"


def random_split(dataset: Any, lengths: Sequence[float], generator: Any = None) -> list[Subset[Any]]:
    """Deal a dataset at random into parts, given their lengths or fractions that add up to 1."""
    total, sizes = len(dataset), [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1):
        sizes = [math.floor(total * fraction) for fraction in lengths]
        wanted = [at for at, fraction in enumerate(lengths) if fraction]
        for at in wanted[: total - sum(sizes)]:
            sizes[at] += 1
    if sum(sizes) != total or min(lengths, default=0) < 0:
        raise ValueError(f"the lengths {list(lengths)} must not be negative, and must add up to 1 or to {total}")
    return [Subset(dataset, part) for part in np.split(_permutation(total, generator), np.cumsum(sizes)[:-1])]


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack a list of examples, field by field. Arrays and numbers become Tensors, and strings stay in a list."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return list(batch)
    if isinstance(first, Tensor | np.ndarray | np.generic | Number):
        if len(shapes := {getattr(example, "shape", ()) for example in batch}) > 1:
            raise ValueError(f"cannot batch examples of shapes {sorted(shapes)[:5]}; pad them in a collate_fn")
        return stack(batch) if any(isinstance(example, Tensor) for example in batch) else array(np.array(batch))
    if isinstance(first, Mapping):
        if any(example.keys() != first.keys() for example in batch):
            raise ValueError(f"cannot batch examples whose keys differ; the first has {list(first)}")
        return {key: default_collate([example[key] for example in batch]) for key in first}
    if isinstance(first, list | tuple):
        if len(lengths := set(map(len, batch))) > 1:
            raise ValueError(f"cannot batch examples of lengths {sorted(lengths)[:5]}; pad them in a collate_fn")
        fields = [default_collate(field) for field in zip(*batch, strict=True)]
        return getattr(first, "_make", list)(fields)
    raise TypeError(f"cannot batch examples of type {type(first).__name__}; convert them, or pass a collate_fn")


class DataLoader(_Holder):
    """The batches of a dataset, for one pass each time that it is iterated.

    Args:
        dataset: An array, anything with `__getitem__` and `__len__`, or an `IterableDataset`.
        batch_size: The number of examples in a batch. With None they come one by one, as they are.
        shuffle: Take another random order for each pass.
        sampler: The indices to visit, in place of all.
        batch_sampler: The indices of each batch.
        num_workers: The number of threads that prepare batches ahead. The order stays the same.
        collate_fn: What makes a batch from a list of examples, in place of `default_collate`.
        pin_memory: Accepted, and changes nothing; so is `persistent_workers`.
        drop_last: Leave out a last batch that is not full.
        generator: A NumPy or `tl.random` generator to shuffle with, in place of the one that `manual_seed` fixes.
        prefetch_factor: The number of batches that each thread works ahead.
        shard: Deal the examples, or the batches of a `batch_sampler`, in turn to the ranks of a job. So that all get
            as many, the last round is filled up from the first, or with `drop_last` left out.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        *,
        generator: Any = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        shard: bool = False,
    ) -> None:
        for name, count, least in [
            ("batch_size", batch_size, 1),
            ("num_workers", num_workers, 0),
            ("prefetch_factor", prefetch_factor, 1),
        ]:
            if count is not None and not (isinstance(count, int | np.integer) and count >= least):
                raise ValueError(f"{name} must be an integer of at least {least}, not {count!r}")
        orders = [bool(shuffle), sampler is not None, batch_sampler is not None, isinstance(dataset, IterableDataset)]
        if sum(orders) > 1:
            raise ValueError("shuffle, sampler, batch_sampler and an IterableDataset each set the order; use one")
        if batch_sampler is not None and (batch_size != 1 or drop_last):
            raise ValueError("a batch_sampler sets the size of each batch, so it takes no batch_size or drop_last")
        self.dataset = dataset
        self.batch_size = batch_size
        self.shuffle = bool(shuffle)
        self.sampler = sampler
        self.batch_sampler = batch_sampler
        self.num_workers = num_workers
        self.collate_fn = collate_fn
        self.drop_last = drop_last
        self.generator = generator
        self.prefetch_factor = prefetch_factor or 2
        self.shard = shard and job().size > 1

    def __len__(self) -> int:
        _note_use()
        if self.batch_sampler is not None:
            return self._shard_length(len(self.batch_sampler))
        count = self._shard_length(len(self.dataset if self.sampler is None else self.sampler))
        full, rest = divmod(count, self.batch_size or 1)
        return full + bool(rest and not self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        _note_use()
        if isinstance(self.dataset, IterableDataset):
            stream = (self._collate(examples) for examples in self._grouped(self._sharded(self.dataset)))
            return _prefetch_stream(stream, self.prefetch_factor) if self.num_workers else stream
        if self.shard:
            job().agree("starts a pass over a sharded dataset", _fingerprint(self.dataset))
        if self.batch_sampler is None:
            groups = self._grouped(self._sharded(self._order()))
        else:
            groups = map(_as_list, self._sharded(self.batch_sampler))
        if not self.num_workers:
            # Unlike `map`, a generator turns a dataset's stray StopIteration into an error, not an early end.
            return (self._fetch(indices) for indices in groups)
        return _prefetch(self._fetch, groups, self.num_workers, self.num_workers * self.prefetch_factor)

    def __repr__(self) -> str:
        options = [
            f", {name}={value}"
            for name in ("shuffle", "drop_last", "num_workers", "shard")
            if (value := getattr(self, name))
        ]
        size = "" if self.batch_sampler is not None else f", batch_size={self.batch_size}"
        return f"{type(self).__name__}({_brief(self.dataset)}{size}{''.join(options)})"

    def _order(self) -> Iterable[Any]:
        if self.sampler is not None:
            return _as_list(self.sampler) if isinstance(self.sampler, Tensor) else self.sampler
        if not self.shuffle:
            return range(len(self.dataset))
        order = _permutation(len(self.dataset), self.generator)  # All ranks draw, so equal generators stay equal.
        return _as_list(job().comm.bcast(order) if self.shard else order)

    def _shard_length(self, count: int) -> int:
        full, rest = divmod(count, job().size if self.shard else 1)
        return full + bool(rest and not self.drop_last)

    def _sharded(self, items: Iterable[Any]) -> Iterable[Any]:
        return _round_robin(iter(items), job().rank, job().size, self.drop_last) if self.shard else items

    def _grouped(self, items: Iterable[Any]) -> Iterator[list[Any]]:
        size, rest = self.batch_size or 1, iter(items)
        while (group := list(islice(rest, size))) and (len(group) == size or not self.drop_last):
            yield group

    def _fetch(self, indices: list[Any]) -> Any:
        if self.collate_fn is None and self.batch_size and _indexes_batches(self.dataset):
            batch = self.dataset[np.array(indices, np.intp)]
            return list(batch) if isinstance(batch, tuple) else as_tensor(batch)
        return self._collate([self.dataset[index] for index in indices])

    def _collate(self, examples: list[Any]) -> Any:
        if self.batch_size is None:
            return self.collate_fn(examples[0]) if self.collate_fn else examples[0]
        return (self.collate_fn or default_collate)(examples)


def _round_robin(items: Iterator[Any], rank: int, size: int, drop_last: bool) -> Iterator[Any]:
    first = hand = list(islice(items, size))
    while len(hand) == size:
        yield hand[rank]
        hand = list(islice(items, size))
    if hand and not drop_last:
        yield [*hand, *islice(cycle(first), size)][rank]


def _fingerprint(dataset: Any) -> list[str]:
    """Return what must be the same on every rank. Splits that differ would leak one rank's test set into training."""
    facts = [f"has {len(dataset)} examples"] if hasattr(dataset, "__len__") else []
    while isinstance(dataset, Subset):
        facts.append(f"has the subset {digest(dataset.indices):x} (call manual_seed before random_split)")
        dataset = dataset.dataset
    return facts


def _indexes_batches(dataset: Any) -> bool:
    """Say whether indexing with an array gives a whole batch. A subclass's own `__getitem__` may expect one index."""
    while type(dataset).__getitem__ is Subset.__getitem__:
        dataset = dataset.dataset
    if isinstance(dataset, np.ndarray):
        return dataset.dtype.kind in "biufc"
    return type(dataset).__getitem__ in (TensorDataset.__getitem__, Tensor.__getitem__)


def _prefetch(function: Callable[[Any], Any], items: Iterable[Any], workers: int, depth: int) -> Iterator[Any]:
    """Map `function` over `items` in threads, at most `depth` items ahead of the reader."""
    pool = ThreadPoolExecutor(workers, "tensorlite-data")
    pending: deque[Future[Any]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(copy_context().run, function, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _prefetch_stream(stream: Iterator[Any], depth: int) -> Iterator[Any]:
    """Read a stream ahead. That takes one thread, since it can only be read in order."""
    end = object()
    for batch in _prefetch(lambda _: next(stream, end), repeat(None), 1, depth):
        if batch is end:
            return
        yield batch


def _permutation(count: int, generator: Any) -> np.ndarray:
    return np.asarray((generator or random.generator()).permutation(count))


def _as_list(indices: Any) -> list[Any]:
    return indices.tolist() if isinstance(indices, Tensor | np.ndarray) else list(indices)


def _note_use() -> None:
    prevent_recording("it reads a dataset or a loader; do that outside, and pass the batch in")
