import shlex
import sys
import uuid
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfpar.case import Case, Implementation, Trial
from perfpar.measure.child import ChildError, Command, stop_children
from perfpar.measure.trial import judge, measure
from perfpar.measure.variant import Variant
from perfpar.parity import Status, judge_ids
from tests.scratch import perfpar, perfpar_json

PROGRAM = [sys.executable, str(Path(__file__).with_name("child_program.py"))]


def encoding(context):
    tokenizer = context.load("bytes")
    return Trial(
        lambda: tokenizer.encode("é"), lambda: judge_ids(tokenizer.encode("é"), [195, 169])
    )


def variant_of(*arguments, timeout=None):
    child = Command("tokenizer", shlex.join([*PROGRAM, *arguments]), timeout)
    return Variant("own", Case("encode", encoding), Implementation("cmd", child), "float32", "cpu")


def running_with(tag):
    return [p for p in psutil.process_iter(["cmdline"]) if tag in (p.info["cmdline"] or [])]


def test_any_texts_make_the_round_trip():
    tokenizer = variant_of().implementation.target("exact", "cpu", Path())("bytes")

    @given(st.lists(st.text()))
    def check(texts):
        ids = tokenizer.encode_batch(texts)
        assert ids == [list(text.encode()) for text in texts]
        assert tokenizer.decode_batch(ids) == texts

    check()
    stop_children()


def test_the_childs_own_compute_time_is_what_is_kept():
    measurement = measure(variant_of())
    assert measurement.record.verdict.passed
    assert measurement.samples == pytest.approx([1e-6] * len(measurement.samples))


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
        ("hang", "no whole reply within 3 s"),
    ],
)
def test_a_misbehaving_child_is_an_error_and_is_not_left_running(mode, words):
    tag = uuid.uuid4().hex
    timeout = 3 if mode in ("hang", "crash with a helper") else None
    verdict = judge(variant_of(mode, tag, timeout=timeout)).verdict
    assert verdict.status is Status.ERROR
    assert words in verdict.message
    assert verdict.message.endswith("last words")
    assert len(verdict.message) < 3000
    assert not psutil.wait_procs(running_with(tag), timeout=10)[1]


def test_a_child_that_never_answers_is_waited_for_once(tmp_path):
    code, document = perfpar_json(
        tmp_path, "check", "softmax", "--cmd", "sleep 600", "--timeout", 1
    )
    first, *rest = document["results"]
    assert (code, first["status"]) == (1, "ERROR")
    assert all(row["message"].startswith("not tried") for row in rest)


def test_a_child_serves_the_sampler_suite(tmp_path):
    line = shlex.join(PROGRAM)
    code, document = perfpar_json(tmp_path, "check", "sampler", "--cmd", line, "--case", "top_p")
    assert (code, {row["status"] for row in document["results"]}) == (0, {"PASS"})


@pytest.mark.parametrize("line", ["./absent", "", "'unclosed"])
def test_a_command_that_cannot_start_is_bad_usage(tmp_path, line):
    assert perfpar(tmp_path, "check", "softmax", "--cmd", line).returncode == 2


def test_the_device_may_be_sent_as_a_c_string_in_capitals():
    assert judge(variant_of("", "C string")).verdict.passed


def test_a_program_that_the_build_did_not_make_is_named(tmp_path):
    with pytest.raises(ChildError, match=r"\./absent cannot be started in .*No such file"):
        Command("softmax", "./absent")("float32", "cpu", tmp_path)


def test_a_child_with_no_clock_is_timed_from_outside():
    assert 0 not in measure(variant_of("", "no clock")).samples
