"""Long runs that look for leaks, races, harm from Ctrl-C and slow refusals. It needs Linux, and atheris to fuzz.

python stress.py memory [steps] | threads [rounds] | interrupts [rounds] | checkpoints [seconds] | einsum [seconds]
"""

import gc
import itertools
import json
import os
import random
import resource
import signal
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors.numpy
from memory import megabytes

import tensorlite as tl
from tensorlite.core import modes

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests import test_interrupts, test_threads
from tests.rig.training import INPUTS, LABELS, Trainer
from tests.test_serialization import nest


def training(wrap):
    trainer = Trainer()
    step, scheduler = wrap(trainer.step), tl.optim.lr_scheduler.CosineAnnealingLR(trainer.optimizer, 1000)
    loader = tl.data.DataLoader(tl.data.TensorDataset(INPUTS, LABELS), 24, shuffle=True)
    with tempfile.TemporaryDirectory() as folder, tl.summary.SummaryWriter(folder) as log:
        for count, (x, y) in enumerate(itertools.chain.from_iterable(itertools.repeat(loader))):
            log.add_scalar("loss", step(x, y), count)
            yield scheduler.step()


def changing_shapes(wrap):
    warnings.simplefilter("ignore", tl.EagerFallbackWarning)
    step = wrap(Trainer().step)
    for size in itertools.count(700):
        rows = tl.arange(size) % len(INPUTS)
        yield step(INPUTS[rows], LABELS[rows])


def fresh_closures(wrap):
    while True:
        yield wrap(lambda x, by=random.random(): tl.tanh(x * by))(INPUTS)  # noqa: B008


def fresh_models(wrap):
    while True:
        yield wrap(Trainer(dropout=random.random()).step)(INPUTS, LABELS)


def memory(steps=100_000):
    """Print resident memory and the number of objects after each quarter of a run."""
    runs = {training: steps, changing_shapes: steps // 20, fresh_closures: steps // 50, fresh_models: steps // 500}
    for (run, count), (way, wrap) in itertools.product(runs.items(), test_threads.WAYS.items()):
        figures, work = [], run(tl.jit if run is changing_shapes and way == "compiled" else wrap)
        for _ in range(4):
            sum(1 for _ in itertools.islice(work, count // 4))
            gc.collect()
            figures.append(f"{megabytes('VmRSS'):7.1f} MB {len(gc.get_objects()):7,}")
        print(f"{run.__name__:16} {way:9} {count:7,} steps:", *figures, flush=True)


def threads(rounds=300):
    for name, test in vars(test_threads).items():
        if name.startswith("test_") and test.__defaults__:
            ways = [mark.args[1] for mark in getattr(test, "pytestmark", ()) if mark.name == "parametrize"]
            for way in itertools.product(*ways):
                test(*way, rounds=rounds if test.__defaults__[0] > 3 else rounds // 30)
            print(name, flush=True)
    test_threads.test_children_of_a_busy_process_train_and_compile(2, "spawn")


def interrupts(rounds=500):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGALRM, lambda *_: test_interrupts.interrupt())
    for scenario in test_interrupts.SCENARIOS:
        work, check = scenario()
        check(), work()
        start = time.process_time()
        work()
        seconds = time.process_time() - start

        def alarmed():
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, seconds))
            try:
                work()
            except RuntimeError as error:  # Python's own `threading.Condition` can turn an interrupt into this.
                raise error.__context__ if type(error.__context__) is KeyboardInterrupt else error from None
            signal.setitimer(signal.ITIMER_REAL, 0)

        count = stuck = 0
        for _ in range(rounds):
            mode = modes.current()
            try:
                count += test_interrupts.assert_survives(alarmed, check)
            except AssertionError:
                if modes.current() is mode:
                    raise
                stuck += 1  # It came as Python was about to call a block's `__exit__`, which then never runs.
                modes.restore(mode)
        print(f"{scenario.__name__}: {count + stuck} interrupts, of which {stuck} left a block open", flush=True)
    os._exit(0)  # An interrupt inside Python's thread pool can strand a worker, for which a normal exit would wait.


def fuzz(attempt, examples, seconds):
    """Let atheris look for an input on which `attempt` raises, or needs a second of CPU time or 4 GB."""
    import atheris

    def capped(data):
        start = time.process_time()
        attempt(data)
        assert time.process_time() - start < 1

    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    for name in ("serialization", "ops.einsum", "ops.einsum_parser"):
        for each in vars(__import__(f"tensorlite.{name}", fromlist="*")).values():
            if hasattr(each := getattr(each, "__wrapped__", each), "__code__") and each.__module__.endswith(name):
                atheris.instrument_func(each)
    with tempfile.TemporaryDirectory() as corpus:
        for at, example in enumerate(examples):
            Path(corpus, str(at)).write_text(example)
        atheris.Setup([sys.argv[0], corpus, f"-max_total_time={seconds}", f"-artifact_prefix={corpus}/"], capped)
        atheris.Fuzz()


def checkpoints(seconds=120):
    """An input is some JSON, and then pairs of bytes that put parts of that, or of a sound nest, into the nest."""
    with tempfile.TemporaryDirectory() as folder:
        tl.save(nest(), path := Path(folder, "file"))
        with safetensors.safe_open(path, "numpy") as file:
            metadata, arrays = file.metadata(), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118

        def places(node):
            for key in node if type(node) is dict else range(len(node)) if type(node) is list else ():
                yield node, key
                yield from places(node[key])

        def attempt(data):
            text, _, moves = data.decode("latin-1").partition("\n")
            with suppress(ValueError, RecursionError):
                found = list(places(both := [json.loads(metadata["tensorlite.nest"]), json.loads(text)]))
                for a, b in zip(moves[:12:2], moves[1::2]):
                    (target, here), (source, there) = found[-ord(a) % len(found)], found[-ord(b) % len(found)]
                    target[here] = json.loads(json.dumps(source[there]))
                text = json.dumps(both[0])
            safetensors.numpy.save_file(arrays, path, metadata | {"tensorlite.nest": text})
            try:
                tl.load(path)
            except ValueError as error:
                assert str(error).startswith("cannot load") and len(str(error)) < 500

        fuzz(
            attempt,
            [f"{part}\n(\1" for part in ("-1", '"tpu:0"', "1e999", '{"kind": "tuple", "items": [[]]}')],
            seconds,
        )


def einsum(seconds=120):
    """An input is the subscripts, and then the operands' shapes. NumPy says what it should give."""

    def attempt(data):
        text, *shapes = data.decode("latin-1").replace("\0", "\1").split(";")  # NumPy would stop at a NUL.
        operands = [np.ones([ord(size) % 4 for size in shape[:3]]) for shape in shapes[:4]]
        try:
            expected = np.einsum(text.replace(" ", ""), *operands)  # We allow spaces within "..." and "->" too.
        except (ValueError, TypeError):
            expected = None
        try:
            assert np.array_equal(tl.einsum(text, *operands).numpy(), expected)
        except ValueError as error:
            assert expected is None and str(error).startswith("einsum") and len(str(error)) < 300

    fuzz(attempt, ["ij,jk->ik;23;32", "...ii,i...;122;21", "a...b, bA ,A->...;232;23;3"], seconds)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (memory, threads, interrupts, checkpoints, einsum)}
    jobs[sys.argv[1]](*map(int, sys.argv[2:]))
