from pathlib import Path

import pytest

from perfpar.errors import UsageError
from perfpar.system.files import reading


def fail_silently():
    raise AssertionError


@pytest.mark.parametrize(
    ("read", "why"),
    [
        (Path("absent.py").read_bytes, "No such file or directory$"),
        (Path("weights.bin").read_bytes, r".*No such file or directory: 'weights\.bin'"),
        (fail_silently, "AssertionError"),
        (lambda: {}["inputs"], "it lacks 'inputs'"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(read, why):
    with pytest.raises(UsageError, match=f"absent.py cannot be read: {why}"), reading("absent.py"):
        read()
