"""Datasets and loaders."""

import collections
import threading

import numpy as np
import pytest

import tensorlite as tl
from tensorlite.data import DataLoader, Dataset, IterableDataset, TensorDataset, default_collate, random_split

X, Y = np.arange(20, dtype=np.float32).reshape(10, 2), np.arange(10)


class Rows(Dataset):
    def __getitem__(self, index):
        return X[index], int(Y[index])

    def __len__(self):
        return 10


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


def labels(loader):
    return [y.tolist() for _, y in loader]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("dataset", [TensorDataset(X, tl.tensor(Y)), Rows(), Stream()], ids=type)
def test_batches_come_in_order_and_the_last_may_be_short(dataset, workers):
    batches = list(DataLoader(dataset, 4, num_workers=workers))
    assert labels(batches) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert [(type(part), part.dtype) for part in batches[0]] == [(tl.Tensor, np.float32), (tl.Tensor, np.int64)]
    assert np.concatenate([x for x, _ in batches]).tolist() == X.tolist()
    assert labels(DataLoader(dataset, 4, num_workers=workers, drop_last=True)) == labels(batches)[:2]


@pytest.mark.parametrize("settings", [{}, {"drop_last": True}, {"sampler": tl.tensor([3, 1, 1, 2])}], ids=list)
@pytest.mark.parametrize("size", [None, 1, 3, 5, 11])
def test_the_length_is_the_number_of_batches(size, settings):
    loader = DataLoader(Rows(), size, **settings)
    assert len(loader) == len(list(loader))


def test_each_pass_is_shuffled_anew_and_the_seed_repeats_them():
    def passes(dataset, **settings):
        tl.manual_seed(5)
        loader = DataLoader(dataset, 10, shuffle=True, **settings)
        return labels(loader) + labels(loader)

    first, second = passes(TensorDataset(X, Y))
    assert first != second and sorted(first) == sorted(second) == Y.tolist()
    assert passes(Rows(), num_workers=2) == [first, second]
    assert passes(Rows(), generator=np.random.default_rng(1))[0] == np.random.default_rng(1).permutation(10).tolist()


def test_arrays_are_batched_by_one_gather_unless_a_subclass_indexes_differently(monkeypatch):
    class Doubled(TensorDataset):
        def __getitem__(self, index):
            return 2 * int(super().__getitem__(index)[0])

    assert next(iter(DataLoader(Doubled(Y), 3))).tolist() == [0, 2, 4]
    part = random_split(random_split(TensorDataset(X, Y), [8, 2])[0], [0.75, 0.25])[0]
    expected = [int(part[at][1]) for at in range(6)]
    reads, read = [], tl.Tensor.__getitem__
    monkeypatch.setattr(tl.Tensor, "__getitem__", lambda self, index: reads.append(index) or read(self, index))
    assert labels(DataLoader(part, 6)) == [expected]
    assert len(reads) == 2


def test_a_batch_is_a_copy():
    data = tl.zeros((4, 2))
    next(iter(DataLoader(data, 2)))[...] = 1
    assert not data.any()


def test_samplers_and_a_collate_function_are_followed():
    assert labels(DataLoader(TensorDataset(X, Y), batch_sampler=[[1], [5, 2]])) == [[1], [5, 2]]
    assert list(DataLoader(TensorDataset(X, Y), 4, collate_fn=len)) == [4, 4, 2]


def test_collation_keeps_the_structure_of_an_example():
    Pair = collections.namedtuple("Pair", "weight name")
    batch = default_collate([{"x": tl.ones(2) * at, "pair": Pair(at / 2, str(at))} for at in range(2)])
    assert batch["x"].tolist() == [[0, 0], [1, 1]]
    assert (batch["pair"].weight.tolist(), batch["pair"].name) == ([0, 0.5], ["0", "1"])


@pytest.mark.parametrize(("lengths", "sizes"), [([3, 0, 7], [3, 0, 7]), ([0, 0.35, 0.35, 0.3], [0, 4, 3, 3])])
def test_a_split_deals_every_example_once(lengths, sizes):
    parts = random_split(Rows(), lengths)
    assert list(map(len, parts)) == sizes
    assert sorted(y for part in parts for _, y in part) == Y.tolist()


def test_workers_run_ahead_by_a_bounded_amount_and_end_when_the_reader_leaves():
    reached, fetched = threading.Event(), []

    def collate(examples):
        fetched.append(threading.current_thread())
        if len(fetched) == 3:
            reached.set()

    batches = iter(DataLoader(range(1000), num_workers=1, collate_fn=collate))
    next(batches)
    assert reached.wait(10)
    del batches
    fetched[0].join(10)
    assert len(fetched) == 3 and not fetched[0].is_alive()


def test_an_error_in_a_worker_is_raised_at_its_batch():
    batches = iter(DataLoader([1, 0], num_workers=2, collate_fn=lambda batch: 1 / batch[0]))
    assert next(batches) == 1
    with pytest.raises(ZeroDivisionError):
        next(batches)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stray_stop_iteration_does_not_end_the_pass_quietly(workers):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(DataLoader(range(3), num_workers=workers, collate_fn=lambda _: next(iter([]))))


def test_misuse_is_refused():
    for call, text in [
        (lambda: TensorDataset(X, Y[:3]), r"\(10, 2\), \(3,\)"),
        (lambda: DataLoader(Rows(), 0), "batch_size"),
        (lambda: DataLoader(Stream(), shuffle=True), "use one"),
        (lambda: random_split(Rows(), [3, 3]), "add up"),
        (lambda: random_split(Rows(), [11, -1]), "negative"),
        (lambda: default_collate([np.ones(2), np.ones(3)]), "collate_fn"),
    ]:
        with pytest.raises(ValueError, match=text):
            call()


def test_jit_never_keeps_stale_data():
    dataset = TensorDataset(tl.ones(3))
    total = tl.jit(lambda: dataset.tensors[0].sum(), strict=True)
    assert total() == 3
    dataset.tensors[0][0] = 2
    assert total() == 4
    with pytest.raises(tl.TraceError, match="dataset"):
        tl.jit(lambda: dataset[0], strict=True)()
