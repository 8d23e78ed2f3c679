import os
import time
from functools import partial

import pytest

from perfpar.errors import Cause, UsageError
from perfpar.system.process import ProcessError
from perfpar.system.worker import Worker, run_apart


def count(steps, progress):
    print("this is no reply")
    for step in range(steps):
        progress(step, steps)
    return steps


def divide(_):
    return 1 / 0


def hang(_):
    time.sleep(600)


def test_a_worker_reports_progress_and_outlives_a_job_that_raises():
    seen = []
    with Worker() as worker:
        with pytest.raises(UsageError, match="ZeroDivisionError"):
            worker.run(divide)
        assert worker.run(partial(count, 2), progress=lambda *step: seen.append(step)) == 2
        assert (seen, worker.lost) == ([(0, 2), (1, 2)], False)
        with pytest.raises(ProcessError, match="timed out"):
            worker.run(hang, seconds=0.05)
        assert worker.lost


def test_a_reference_runs_in_another_process_and_its_crash_is_not_the_engines():
    assert run_apart("os:getpid") != os.getpid()
    with pytest.raises(UsageError, match=r"the reference failed.*status 3") as raised:
        run_apart("os:_exit", 3)
    assert raised.value.cause is Cause.REFERENCE
