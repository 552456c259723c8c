"""Random views and writes on Tensors and on ndarrays, side by side.

Each rule adds a step that works on a list of arrays from either library. Values are compared after every step.
At the end the steps are run again as one function, for its gradient: eager, nested, batched and compiled.
"""

import operator

import numpy as np
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import tensorlite as tl
from tests.rig.oracles import assert_gradient, assert_same, mix

START = np.random.default_rng(0).uniform(0.5, 1.5, (3, 4))


def first_arrays(xp, x):
    return [x * 1, xp.zeros((2, 3, 2)), xp.cos(x).T.copy()]


def fitted(xp, source, shape):
    """Return some of `source` in this shape: a view of it where that is possible."""
    count = int(np.prod(shape))
    flat = source.reshape(-1)
    return flat[:count].reshape(shape) if flat.shape[0] >= count else xp.sum(source) / (flat.shape[0] + 1)


class ViewsAndWrites(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.steps = []
        self.theirs = first_arrays(np, START)
        self.ours = first_arrays(tl, tl.tensor(START, requires_grad=True))
        self.untaped = first_arrays(tl, tl.tensor(START))

    def do(self, step):
        self.steps.append(step)
        step(np, self.theirs)
        step(tl, self.ours)
        step(tl, self.untaped)

    def pick(self, data):
        at = data.draw(st.integers(0, len(self.theirs) - 1))
        return at, self.theirs[at].shape

    def index(self, data, shape):
        basic = arrays.basic_indices(shape, allow_newaxis=True)
        if not shape or 0 in shape:
            return data.draw(basic)
        repeated = st.lists(st.integers(-shape[-1], shape[-1] - 1), min_size=1, max_size=4).map(lambda at: (..., at))
        return data.draw(basic | repeated | arrays.arrays(bool, shape[:1]))

    def derive(self, at, make):
        def step(xp, pool):
            pool.append(make(xp, pool[at]))

        if isinstance(make(np, self.theirs[at]), np.ndarray):
            self.do(step)

    @rule(data=st.data())
    def subscript(self, data):
        at, shape = self.pick(data)
        index = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
        self.derive(at, lambda xp, a: a[index])

    @rule(data=st.data())
    def transpose(self, data):
        at, shape = self.pick(data)
        axes = data.draw(st.permutations(range(len(shape))))
        self.derive(at, lambda xp, a: a.transpose(axes))

    @rule(data=st.data(), rows=st.sampled_from([1, 2, 3]))
    def reshape(self, data, rows):
        at, _ = self.pick(data)
        size = self.theirs[at].size
        self.derive(at, lambda xp, a: a.reshape(size) if size % rows else a.reshape(rows, size // rows))

    @rule(data=st.data(), how=st.sampled_from(["sin", "product", "copy"]))
    def compute(self, data, how):
        self.derive(
            self.pick(data)[0],
            lambda xp, a: xp.copy(a) if how == "copy" else xp.sin(a) * (a if how == "product" else 1),
        )

    @rule(data=st.data())
    def assign(self, data):
        (target, shape), (source, _) = self.pick(data), self.pick(data)
        index = self.index(data, shape)
        part = np.shape(self.theirs[target][index])

        def step(xp, pool):
            values = fitted(xp, pool[source], part)
            # NumPy's own assignment does not always notice that the two sides overlap.
            pool[target][index] = values if xp is tl else values.copy()

        self.do(step)

    @rule(data=st.data(), change=st.sampled_from([operator.iadd, operator.isub, operator.imul]))
    def update(self, data, change):
        (target, shape), (source, _) = self.pick(data), self.pick(data)
        index = self.index(data, shape)
        part = np.shape(self.theirs[target][index])

        def step(xp, pool):
            pool[target][index] = change(pool[target][index], xp.tanh(fitted(xp, pool[source], part)))

        self.do(step)

    @rule(data=st.data())
    def write_with_out(self, data):
        (target, shape), (source, _) = self.pick(data), self.pick(data)
        self.do(lambda xp, pool: xp.sin(fitted(xp, pool[source], shape), out=pool[target]))

    @invariant()
    def values_agree(self):
        assert_same([self.ours, self.untaped], [self.theirs] * 2, 16)

    def teardown(self):
        steps = self.steps

        def run(xp, x):
            pool = first_arrays(xp, x)
            for step in steps:
                step(xp, pool)
            return mix(xp, pool), pool

        gradient = tl.grad(lambda x: run(tl, x), has_aux=True)
        x, other = tl.tensor(START), tl.tensor(START[::-1] * 0.9)
        assert_gradient(gradient(x)[0], lambda x: run(np, x)[0], START)

        def curved(x):
            return mix(tl, gradient(x)[0])

        assert_gradient(tl.grad(curved)(x), lambda x: curved(tl.tensor(x)).item(), START)
        slopes, pools = tl.vmap(gradient)(tl.stack([x, other]))
        assert_same([slopes[1], [each[1] for each in pools]], gradient(other), 256)
        compiled = tl.jit(gradient, strict=True)
        compiled(x)
        ours, theirs = compiled(other), gradient(other)
        assert_same(ours, theirs, 256)
        for pool in (ours[1], theirs[1]):  # What comes back must alias as it does in eager code.
            pool[-1][...] = 7
        assert_same(ours, theirs, 256)


TestViewsAndWrites = ViewsAndWrites.TestCase
TestViewsAndWrites.settings = settings(stateful_step_count=14, phases=[Phase.generate])  # Shrinking takes minutes.
