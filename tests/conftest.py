import gc
import os
import shutil
from pathlib import Path

import psutil
import pytest
from filelock import FileLock
from hypothesis import settings

# The tests' products are small, and idle threads that spin would take the other workers' cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("RAYON_NUM_THREADS", "1")
# glibc would hand each large array back to the system, which clears it again for the next.
_MALLOC = "glibc.malloc.mmap_threshold=0x2000000:glibc.malloc.trim_threshold=0x10000000"
# Huge pages suit the workers' arrays, but not the short processes that these start and measure.
_PAGES = "" if "PYTEST_XDIST_WORKER" in os.environ else ":glibc.malloc.hugetlb=1"
os.environ["GLIBC_TUNABLES"] = _MALLOC + _PAGES
# Streamlit would search all objects for garbage after each run of a page.
os.environ.setdefault("STREAMLIT_RUNNER_POST_SCRIPT_GC", "false")
# Container images often set this, and each of a thousand processes would compile perfpar again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

pytest_plugins = ["tests.engines"]

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests wait for a timeout, a server or a browser."""
    return psutil.cpu_count() + 1


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports millions of objects that stay, which need not be searched for garbage."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(50_000)  # the tests import as many again
        gc.enable()


def pytest_unconfigure():
    gc.unfreeze()  # or Triton reports its objects as leaked


def pytest_collection_modifyitems(items):
    """The first worker gets all that need the demo, so that no other waits while it is measured.

    The tutorials come next: one takes minutes, and the other workers would idle if it came last.
    """
    items.sort(key=lambda x: ("demo_project" not in x.fixturenames, "tutorials" not in x.path.name))


@pytest.fixture(scope="session")
def outside_data():
    """Test data made by other people, which is not part of this repo."""
    folder = os.environ.get("PERFPAR_TEST_DATA")
    if not folder:
        pytest.skip("PERFPAR_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def demo_project(tmp_path_factory):
    """The measured demo, made once for all xdist workers. To change it, use `demo_copy`."""
    from tests.scratch import perfpar  # only now, since it notes the variables set above

    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "demo"
    measured = folder.with_suffix(".measured")
    with FileLock(folder.with_suffix(".lock")):
        if not measured.exists():
            done = perfpar(base, "demo", folder, "--no-dashboard")
            assert done.returncode == 0, done.stderr
            measured.touch()
    return folder


@pytest.fixture
def demo_copy(demo_project, tmp_path):
    """Without its environments, whose paths lead to the original."""
    ignore = shutil.ignore_patterns(".asv")
    return shutil.copytree(demo_project, tmp_path / "the demo", ignore=ignore)
