import sys

import pytest

from tests.devices import stand_in


@pytest.fixture(scope="session")
def with_driver(tmp_path_factory):
    """The variables that give a new process two stand-in GPUs."""
    if sys.platform != "linux":
        pytest.skip("the stand-in driver is for Linux")
    return stand_in.build(tmp_path_factory.mktemp("driver"))
