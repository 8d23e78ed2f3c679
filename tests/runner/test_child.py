import re
import shlex
import statistics
import sys
import uuid
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfpar.core.case import Case, PreparedCase
from perfpar.core.implementation import Implementation
from perfpar.core.suite import Request
from perfpar.core.variant import Variant
from perfpar.core.verdict import Status
from perfpar.errors import Cause, UsageError
from perfpar.parity import judge_ids
from perfpar.runner.checking import CheckSelection
from perfpar.runner.command import Command
from perfpar.runner.judging import VariantRun, judge, measure

PROGRAM = [sys.executable, str(Path(__file__).with_name("child_program.py"))]


def encoding(context):
    tokenizer = context.load("bytes")
    return PreparedCase(
        lambda: tokenizer.encode("é"), lambda: judge_ids(tokenizer.encode("é"), [195, 169])
    )


def variant_of(*arguments, timeout=None):
    child = Command("tokenizer", shlex.join([*PROGRAM, *arguments]), timeout)
    return Variant("own", Case("encode", encoding), Implementation("cmd", child), "float32", "cpu")


def running_with(tag):
    return [p for p in psutil.process_iter(["cmdline"]) if tag in (p.info["cmdline"] or [])]


def test_any_texts_make_the_round_trip():
    @given(st.lists(st.text()))
    def check(texts):
        ids = tokenizer.encode_batch(texts)
        assert ids == [list(text.encode()) for text in texts]
        assert tokenizer.decode_batch(ids) == texts

    with VariantRun(variant_of()) as run:
        tokenizer = run.step(lambda loaded: loaded.context.loaded)
        check()


def test_the_childs_own_compute_time_is_what_is_kept():
    measurement = measure(variant_of())
    assert measurement.record.verdict.passed
    assert statistics.median(measurement.samples) == pytest.approx(1e-5)
    assert measurement.record.timer == "own clock"


def test_a_child_that_reports_too_little_is_timed_from_outside():
    measurement = measure(variant_of("", "slow"))
    assert min(measurement.samples) >= 0.002
    assert measurement.record.timer == "wall clock"


@pytest.mark.parametrize(
    ("mode", "words"),
    [
        ("crash", "signal 6"),
        ("noise", "wrote b'ok"),
        ("noise, then a reply", "wrote b'debug\\n' where"),
        ("crash with a helper", "signal 6"),
        ("flood", "wrote b'yyy"),
        ("huge part", "past the limit"),
        ("many parts", "2,147,483,648 parts"),
        ("cut off", "exited with status 0"),
        ("milliseconds", "5000 s of compute"),
        ("fail", "out of memory"),
        pytest.param("hang", "no whole reply within 2 s", marks=pytest.mark.slow),
    ],
)
def test_a_misbehaving_child_is_an_error_and_is_not_left_running(mode, words):
    tag = uuid.uuid4().hex
    timeout = 2 if mode == "hang" else None
    verdict = judge(variant_of(mode, tag, timeout=timeout)).verdict
    assert verdict.status is Status.ERROR
    assert words in verdict.message
    crashed = mode.startswith(("crash", "cut off"))
    assert verdict.cause is (
        Cause.TIMED_OUT if timeout else Cause.CRASHED if crashed else Cause.RAISED
    )
    assert verdict.message.endswith("last words")
    assert len(verdict.message) < 3000
    assert not psutil.wait_procs(running_with(tag), timeout=10)[1]


def verdicts_on(suite, line, **settings):
    return [judge(each).verdict for each in CheckSelection(Request(suite), cmd=line, **settings)()]


def test_a_child_that_never_answers_is_waited_for_once():
    first, *rest = verdicts_on("softmax", "sleep 600", reply_seconds=0.1, cases="probs_")
    assert (first.status, first.cause) == (Status.ERROR, Cause.TIMED_OUT)
    assert {verdict.message[:9] for verdict in rest} == {"not tried"}


@pytest.mark.slow
def test_a_child_serves_the_sampler_suite():
    verdicts = verdicts_on("sampler", shlex.join(PROGRAM), cases="top_p")
    assert {verdict.status for verdict in verdicts} == {Status.PASS}


@pytest.mark.parametrize(
    ("suite", "line", "words"),
    [
        ("softmax", "", "empty"),
        ("softmax", "'unclosed", "cannot be split"),
        ("streams", "cat", "cannot serve streams"),
        ("softmix", "cat", "unknown suite"),
    ],
)
def test_a_command_that_cannot_serve_is_bad_usage(suite, line, words):
    with pytest.raises(UsageError, match=words):
        Command(suite, line)


def test_the_device_may_be_sent_as_a_c_string_in_capitals():
    assert judge(variant_of("", "C string")).verdict.passed


def test_a_program_that_the_build_did_not_make_is_named():
    verdict = verdicts_on("softmax", "./absent", cases="^main$")[0]
    assert re.match(r"\./absent cannot be started in .*No such file", verdict.message)


def test_a_child_with_no_clock_is_timed_from_outside():
    assert 0 not in measure(variant_of("", "no clock")).samples
