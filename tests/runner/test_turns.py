import os
import sys
from collections import Counter
from contextlib import ExitStack

import psutil
import pytest

from perfpar.runner.turns import Contender, balanced_orders, take_turns, threads_of_children
from perfpar.system.process import Process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux pins processes")


@pytest.fixture
def processes():
    """Three that wait, each with one child."""
    with ExitStack() as stack:
        command = ["sh", "-c", "sleep 600 & echo; wait"]
        started = [stack.enter_context(Process(command)) for _ in range(3)]
        for process in started:
            process.readline()
        yield started


def cores_of(process):
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
    return {core for each in family for core in each.cpu_affinity()}


def test_each_order_is_as_frequent_as_its_reverse():
    counts = Counter(map(tuple, balanced_orders(3, 40)))
    assert counts.total() == 40
    assert all(counts[order[::-1]] == times for order, times in counts.items())


def test_only_those_that_keep_to_one_thread_share_a_core_and_only_meanwhile(processes):
    usual, seen = cores_of(processes[0]), []

    def sample():
        seen.append([cores_of(process) for process in processes])
        return 1.0

    contenders = [Contender(p, p.pid, p is processes[2], sample) for p in processes]
    assert take_turns(contenders, balanced_orders(3, 2)) == [[1.0, 1.0]] * 3
    assert all(len(a) == 1 and a == b and threaded == usual for a, b, threaded in seen)
    assert [cores_of(process) for process in processes] == [usual] * 3


def test_one_that_has_failed_is_not_asked_again_and_the_others_go_on(processes):
    samples = [iter([1.0, None]).__next__, lambda: 2.0]
    contenders = [Contender(p, p.pid, False, s) for p, s in zip(processes, samples, strict=False)]
    assert take_turns(contenders, balanced_orders(2, 4)) == [[1.0], [2.0] * 4]


def test_the_threads_of_a_child_program_are_counted(processes):
    assert threads_of_children(processes[0].pid) == 1


def test_the_watchman_of_a_program_is_not_counted_as_its_thread():
    before = threads_of_children(os.getpid())
    with Process(["sleep", "600"]):
        assert threads_of_children(os.getpid()) == before + 1
