"""Real jobs on this machine. Starting one is costly, so `ranks.py` holds many checks."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import tensorlite as tl

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts"))
LIMIT_S = 300  # The launcher then kills its ranks, also if the test's own process has gone.


def launch(ranks, *arguments, **variables):
    """Return a job's status and output. With None for `ranks`, Python runs alone."""
    inherited = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    env = {**inherited, "MPIEXEC_TIMEOUT": str(LIMIT_S), "PYTHONPATH": str(ROOT), **variables}
    command = [MPIEXEC, "-n", str(ranks)] * bool(ranks) + [sys.executable, *map(str, arguments)]
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=env, **options) as job:
        try:
            output = job.communicate(timeout=3 * LIMIT_S)[0]
        finally:
            job.terminate()  # It passes this on to the ranks.
    assert "TIMED OUT" not in output, output
    return job.returncode, output


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_every_rank_passes_its_checks(ranks, tmp_path):
    status, output = launch(ranks, HERE / "ranks.py", tmp_path)
    assert status == 0, output
    assert "passed any_number_of_ranks_reaches_the_weights_of_one_process" in output


def test_each_fault_ends_the_job_and_a_restart_loses_nothing(tmp_path):
    signs = {
        "raise": r"rank 1 has failed.*in fail.*ZeroDivisionError: the fault",
        "SIGKILL": r"signal 9",
        "SIGTERM": r'faults.py", line \d+ in fail',
        "exit": r"rank 0 averages gradients, and rank 1 has left the job",
    }
    for epochs, (fault, sign) in enumerate(signs.items(), 1):
        status, output = launch(2, HERE / "faults.py", tmp_path / "troubled", fault)
        assert status != 0 and re.search(sign, output, re.DOTALL), output
        assert tl.load(tmp_path / "troubled")[-1] == epochs
    for name in ["troubled", "calm"]:
        assert launch(2, HERE / "faults.py", tmp_path / name, "none") == (0, "")
    assert tl.load(tmp_path / "troubled")[-1] == 6
    troubled, calm = (tl.load(tmp_path / name)[0] for name in ["troubled", "calm"])
    assert all((troubled[name] == calm[name]).all() for name in calm)


@pytest.mark.parametrize(
    ("fault", "sign"),
    [
        ("early", "ZeroDivisionError: the fault"),
        ("deadlock", "which is itself waiting for this rank"),
        ("crossed", "which is itself waiting for this rank"),
        ("unread", "never received a Tensor"),
    ],
)
def test_what_would_hang_a_job_ends_it(fault, sign, tmp_path):
    status, output = launch(2, HERE / "faults.py", tmp_path / "unused", fault)
    assert status != 0 and sign in output, output


def test_a_launcher_that_mpi_does_not_know_is_an_error():
    status, output = launch(None, "-c", "import tensorlite as tl; tl.distributed.size()", SLURM_STEP_NUM_TASKS="4")
    assert status != 0 and "4 processes were started, but MPI sees each alone" in output


def test_a_missing_extra_gives_the_install_command():
    status, output = launch(
        None, "-c", "import sys, tensorlite as tl; sys.modules['mpi4py'] = None; tl.distributed.rank()"
    )
    assert status != 0 and "ImportError: tl.distributed needs MPI: pip install mpi4py mpich" in output


def test_the_example_learns_the_digits(tmp_path):
    status, output = launch(2, ROOT / "examples" / "data_parallel.py", "--epochs=6", f"--checkpoint={tmp_path}/run")
    assert status == 0 and float(re.fullmatch(r"test accuracy ([\d.]+)% on 2 ranks\n", output)[1]) >= 95
