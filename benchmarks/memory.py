"""The peak memory of eager training steps beside PyTorch's, and what `checkpoint` saves. It needs Linux.

python memory.py
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import runners
import workloads

PROBLEMS = {
    "wide mlp": (workloads.mlp, 512, (784, 2048, 2048, 10)),
    "deep mlp": (workloads.mlp, 4096, (256,) * 33),
    "gpt": (workloads.gpt, 16, 256, 128, 4, 4, 256),
    "cnn": (workloads.cnn, 256, 32, (3, 32, 64)),
}


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def checkpointed(params, batch, loss):
    """Return the deep network with its hidden layers in segments of four."""
    import tensorlite as tl

    def segment(F, layers, x):
        for w, b in zip(layers[::2], layers[1::2]):
            x = F.relu(F.affine(x, w, b))
        return x

    def segmented(xp, F, p, x, y):
        for start in range(0, len(p) - 8, 8):
            x = tl.checkpoint(segment, F, p[start : start + 8], x)
        return loss(xp, F, p[-8:], x, y)

    return params, batch, segmented


def peak(library, name):
    """Return the growth of the resident set over three steps, with the libraries loaded by a small problem first."""
    make = getattr(runners, f"{library.removesuffix('+checkpoint')}_step")
    make("eager", False, *workloads.gpt(1, 4, 8, 2, 1, 8))()
    build, *sizes = PROBLEMS[name]
    problem = checkpointed(*build(*sizes)) if library.endswith("checkpoint") else build(*sizes)
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    step = make("eager", False, *problem)
    for _ in range(3):
        step()
    return megabytes("VmHWM") - before


def measured(library, name):
    # With a fixed threshold, large blocks go back to the system when they are freed.
    environment = {**os.environ, "MALLOC_MMAP_THRESHOLD_": "65536"}
    return float(subprocess.check_output([sys.executable, __file__, library, name], env=environment))


if __name__ == "__main__":
    if sys.argv[1:]:
        print(peak(*sys.argv[1:]))
    else:
        for name in PROBLEMS:
            ours, theirs = measured("tensorlite", name), measured("torch", name)
            print(f"{name}: {ours / theirs:.2f} times PyTorch's | tensorlite {ours:.0f} MB | PyTorch {theirs:.0f} MB")
        print(f"deep mlp with checkpoint: {measured('tensorlite+checkpoint', 'deep mlp'):.0f} MB")
