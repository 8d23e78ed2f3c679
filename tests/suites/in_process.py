import pickle
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from perfpar.errors import Cause, Stopped, UsageError
from perfpar.system import worker


def _run_here(job):
    try:
        return pickle.loads(pickle.dumps(job))(None)
    except Stopped:
        raise
    except Exception as error:
        raise UsageError(repr(error), Cause.RAISED) from error


@pytest.fixture(autouse=True)
def references_in_this_process(monkeypatch):
    """Each new process would spend seconds on importing transformers. Gives the real class."""
    real = worker.Worker
    monkeypatch.setattr(worker, "Worker", lambda **_: nullcontext(SimpleNamespace(run=_run_here)))
    return real
