import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def outside_data():
    """Test data made by other people, which is not part of this repo."""
    folder = os.environ.get("PERFPAR_TEST_DATA")
    if not folder:
        pytest.skip("PERFPAR_TEST_DATA is not set")
    return Path(folder).resolve()
