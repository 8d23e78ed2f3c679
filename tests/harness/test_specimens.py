import re

import pytest

from perfpar.core.verdict import Status
from tests.harness.specimens import RIGHT, WRONG

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_kernel_fails(name):
    specimen = WRONG[name]
    verdict = specimen.unexplained_verdict()
    assert verdict.status is Status.FAIL, verdict.message
    if not re.search(specimen.says, verdict.message):
        message = specimen.verdict().message
        assert re.search(specimen.says, message) and "--shape" in message


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_kernel_passes(name):
    verdict = RIGHT[name].verdict()
    assert verdict.passed, verdict.message
