"""No primitive lacks a rule, a kernel or a test without saying why."""

import pytest

import tensorlite as tl
from tensorlite.core.effects import Effect
from tensorlite.core.value import PRIMITIVES
from tensorlite.handle.journal import Journal
from tests.rig.oracles import mix
from tests.rig.records import CASES

for name in dir(tl):  # Some primitives are defined only when their part of the package loads.
    getattr(tl, name)
ALL = list(vars(PRIMITIVES).values())


def is_reason(text):
    return isinstance(text, str) and len(text.split()) >= 4


@pytest.mark.parametrize("primitive", ALL, ids=str)
def test_a_primitive_has_each_rule_or_a_reason(primitive):
    assert callable(primitive.infer)
    assert callable(primitive.batch) or is_reason(primitive.batch)
    assert primitive in tl.device("cpu").kernels
    if isinstance(primitive.vjp, str):
        assert is_reason(primitive.vjp)
    elif not callable(primitive.vjp):
        for operand, rule in zip(primitive.operands, primitive.vjp, strict=True):
            assert callable(rule) or operand in ("condition", "*indices")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_records_use_every_primitive():
    used = set()
    for case in CASES:
        with Journal() as journal:
            inputs = [tl.tensor(array, requires_grad=array.dtype.kind in "fc") for array in case.arrays()]
            total = mix(tl, case.call(tl, *inputs))
            if getattr(total, "requires_grad", False):
                total.backward()
        used.update(instruction.primitive.name for instruction in journal.instructions)
    tested_elsewhere = {"call", "scan", "override", "transfer"}  # These need a transform or a second device.
    tested_elsewhere |= {"nan_at_kinks"}  # Only second derivatives use it.
    pure = [primitive for primitive in ALL if type(primitive) is not Effect]  # The others need a job.
    assert {primitive.name for primitive in pure} - used == tested_elsewhere
