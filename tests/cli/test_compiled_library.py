"""`--impl` with a compiled library, which needs a wrapper."""

import shutil
import subprocess

import pytest

from perfpar.cli.options import checked_implementation
from perfpar.errors import UsageError
from tests.scratch import perfpar

SOURCE = """
#include <math.h>

void gelu(const float *x, float *out, int rows, int size) {
    for (int i = 0; i < rows * size; i++) out[i] = x[i] * 0.5 * erfc(-x[i] / sqrt(2));
}
"""


@pytest.mark.parametrize(
    "impl", ["a.so:f", "lib/a.so.1:f", "a.so.1.2:f", "a.dylib:f", r"C:\lib\A.DLL:f", "./a.so"]
)
def test_a_library_is_refused(impl):
    with pytest.raises(UsageError, match="is a compiled library"):
        checked_implementation(impl, None, files=True)


@pytest.mark.parametrize("impl", ["a.so.py:f", "also:f", "a.solver:f", "a.so/k.py:f", "k.py:a.so"])
def test_python_of_a_like_name_is_taken(impl):
    checked_implementation(impl, None)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_lines_that_the_error_shows_wrap_the_function(tmp_path):
    (tmp_path / "a.c").write_text(SOURCE)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "a.so", "a.c", "-lm"], cwd=tmp_path, check=True)
    check = ("check", "kernels")
    refused = perfpar(tmp_path, *check, "--impl", "a.so:gelu")
    _, wrapper, advice = refused.stderr.split("\n\n")
    assert (refused.returncode, len(wrapper.splitlines())) == (2, 5)
    (tmp_path / "wrapper.py").write_text(wrapper)
    done = perfpar(tmp_path, *check, *advice.removeprefix("Then give ").split(". ")[0].split())
    assert (done.returncode, "PASS" in done.stdout) == (0, True), done.stdout + done.stderr
