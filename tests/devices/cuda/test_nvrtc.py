"""The generated CUDA C compiles with NVIDIA's own compiler, which needs neither a GPU nor a driver."""

import numpy as np
import pytest

import tensorlite as tl
from tests.devices.cuda import programs
from tests.rig.oracles import mix
from tests.rig.records import CASES

nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="NVRTC is in the [test] extra only on Linux")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def ptx(code, options):
    _, program = nvrtc.nvrtcCreateProgram(code.encode(), b"kernels.cu", 0, [], [])
    flags = [flag.encode() for flag in (*options, "--gpu-architecture=compute_80")]
    (failed,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    size, get = (
        (nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        if failed
        else (nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    )
    get(program, text := b" " * size(program)[1])
    nvrtc.nvrtcDestroyProgram(program)
    assert not failed, text.decode()
    return text.decode()


@pytest.fixture
def compiled(gpu):
    """Return a function from programs, which are captured on the CPU, to the PTX of all their kernels."""
    from tensorlite.devices.cuda import codegen, launches, schedule

    def to_ptx(calls, general=False):
        texts = []
        for f, arrays in calls:
            steps = schedule.steps_of(tl.capture(f, *map(tl.tensor, arrays))._finished().program, {}, gpu)
            texts += [codegen.Function(step, general, True).text for step in steps if type(step) is launches.Launch]
        assert texts
        return ptx(codegen.module(dict.fromkeys(texts)), codegen.OPTIONS)

    return to_ptx


def test_every_part_of_the_generator_compiles(compiled):
    text = compiled([(f, make(np.random.default_rng(0))) for f, make, _ in programs.PROGRAMS.values()])
    assert [each for each in ("shfl.sync.down", ".cas.b32", "cvt.rn.f16.f32") if each not in text] == []


def test_a_sample_of_the_records_compiles_with_their_gradients_for_any_size(compiled):
    def call(case):
        wanted = [at for at, array in enumerate(case.arrays()) if array.dtype.kind == "f"]
        f = lambda *inputs: mix(tl, case.call(tl, *inputs))
        return tl.value_and_grad(f, wanted) if wanted else lambda *inputs: case.call(tl, *inputs), case.arrays()

    compiled([call(case) for case in CASES[::12] if case.inputs and not case.eager_only], general=True)


def test_float32_moves_four_at_a_time_and_never_becomes_double(compiled):
    def f(x):
        return [getattr(np, name)(x) for name in "exp log tanh sqrt cbrt floor expm1 log1p arctan".split()], x % (x + 1)

    text = compiled([(f, [np.ones((64, 64), np.float32)])])
    assert "ld.global.v4" in text and "st.global.v4" in text and ".f64" not in text
