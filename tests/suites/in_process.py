import pickle
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from perfpar.errors import Cause, Stopped, UsageError
from perfpar.system import worker


def _run_here(job, progress=None):
    try:
        return pickle.loads(pickle.dumps(job))(progress)
    except Stopped:
        raise
    except Exception as error:
        raise UsageError(repr(error), Cause.RAISED) from error


@pytest.fixture(autouse=True)
def one_thread():
    """On the tests' small models, waking a second one takes longer than the product."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(autouse=True)
def references_in_this_process(monkeypatch):
    """Each new process would spend seconds on importing transformers. Gives the real class."""
    real = worker.Worker
    here = SimpleNamespace(run=_run_here, process=nullcontext())
    monkeypatch.setattr(worker, "Worker", lambda **_: here)
    return real
