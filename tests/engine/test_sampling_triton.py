import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec

import pytest

from tests.engine import triton_runs

pytestmark = pytest.mark.skipif(not find_spec("triton"), reason="the 'triton' extra is absent")


@pytest.fixture
def run(monkeypatch):
    def in_a_new_process(function, *, interpreted):
        monkeypatch.setenv("TRITON_INTERPRET", str(int(interpreted)))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(function).result()

    return in_a_new_process


def test_the_softmax_passes_in_the_interpreter(run):
    verdicts = run(triton_runs.softmax_verdicts, interpreted=True)
    assert len(verdicts) > 30
    assert [verdict.message for verdict in verdicts if not verdict.passed] == []


def test_the_sampler_draws_the_ids_of_the_numba_kernel_in_the_interpreter(run):
    ours, theirs = run(triton_runs.ids_of_triton_and_numba, interpreted=True)
    assert len(set(ours)) > 10
    assert ours == theirs


def test_the_kernels_compile_for_a_gpu(run):
    binaries = run(triton_runs.assembly_for_a_gpu, interpreted=False)
    assert [binary[:4] for binary in binaries] == [b"\x7fELF"] * 3
