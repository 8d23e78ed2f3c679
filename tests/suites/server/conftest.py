import pytest

from tests.suites.in_process import one_thread  # noqa: F401
from tests.suites.server.tiny import write_model


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("tiny"))
