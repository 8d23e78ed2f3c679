"""The optional methods, and refusals: in Python, and from a program."""

import codecs
import json
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest

from perfpar.core.implementation import Implementation
from perfpar.core.verdict import Status
from perfpar.errors import Cause
from perfpar.runner.command import Command
from perfpar.suites.tokenizer import optional, texts
from perfpar.suites.tokenizer.models import SMOLLM2, sample_characters, sample_sentencepiece
from perfpar.suites.tokenizer.optional import OPTIONAL
from perfpar.suites.tokenizer.peers import Transformers
from tests.suites.tokenizer.by_hand import RIGHT, bytes_of, chat, stream
from tests.suites.tokenizer.ports import verdict_of, wrapping


@pytest.fixture(autouse=True)
def fewer_inputs(monkeypatch):
    every = texts.edge_texts
    monkeypatch.setattr(texts, "edge_texts", lambda original: every(original)[::10])
    monkeypatch.setattr(optional, "_BROKEN_STREAMS", 300)


def served(*arguments):
    line = f"{sys.executable} -m tests.suites.tokenizer.by_hand {' '.join(arguments)}"
    return Implementation("served", Command("tokenizer", line))


@pytest.mark.parametrize("method", OPTIONAL)
def test_methods_written_by_hand_pass(chatty, method):
    verdict = verdict_of(wrapping(**RIGHT), method, chatty)
    assert (verdict.status, verdict.message) == (Status.PASS, "")


@pytest.mark.slow
def test_transformers_passes(chatty):
    for model, methods in ((chatty, OPTIONAL), (SMOLLM2, ["chat"])):
        for method in methods:
            verdict = verdict_of(Transformers, method, model)
            assert verdict.passed, verdict.message


@pytest.mark.parametrize("method", OPTIONAL)
@pytest.mark.slow
def test_a_program_serves_the_methods_that_it_lists(chatty, method):
    assert verdict_of(served("all"), method, chatty).passed


@pytest.mark.parametrize("method", OPTIONAL)
def test_a_method_that_is_lacking_or_refused_is_skipped(chatty, method):
    def refuse(*_):
        raise NotImplementedError("not yet")

    for load in (wrapping(), wrapping(**{method: refuse})):
        verdict = verdict_of(load, method, chatty)
        assert (verdict.status, verdict.cause) == (Status.SKIP, Cause.REFUSED)


def in_units(encoding, size):
    def offsets(right, text):
        at = [len(text[:n].encode(encoding)) // size for n in range(len(text) + 1)]
        return [(at[start], at[end]) for start, end in right.original.offsets(text)]

    return offsets


def shared_stream(right):
    right.state = codecs.getincrementaldecoder("utf-8")("replace")
    return lambda id_: right.state.decode(bytes_of(right, id_))


def late_stream(right):
    step, held = stream(right), [""]
    return lambda id_: (held.append(step(id_)), held.pop(0))[1]


def stalling_stream(right):
    """Waits for the bytes to become whole, which broken ones never do."""
    held = bytearray()

    def step(id_):
        held.extend(bytes_of(right, id_))
        if "\ufffd" in (text := held.decode(errors="replace")) and "\ufffd".encode() not in held:
            return ""
        held.clear()
        return text

    return step


def with_messages(change):
    return lambda right, messages, prompt: chat(right, change(messages), prompt)


def stripped(messages):
    return [each | {"content": each["content"].strip()} for each in messages]


FAULTS = {
    "specials still match": ("encode_plain", lambda right, text: right.encode(text)),
    "no added token matches": (
        "encode_plain",
        lambda right, text: RIGHT["encode_plain"](right, text.replace("<think>", "<th1nk>")),
    ),
    "no EOS": ("encode_input", lambda right, text: [0, *right.encode(text)]),
    "nothing around no text": (
        "encode_input",
        lambda right, text: [0, *right.encode(text), 1] if text else [],
    ),
    "no second BOS": (
        "encode_input",
        lambda right, text: [0, *right.encode(text.removeprefix("<s>")), 1],
    ),
    "offsets in bytes": ("offsets", in_units("utf-8", 1)),
    "offsets in UTF-16": ("offsets", in_units("utf-16-le", 2)),
    "each id on its own": ("stream", lambda right: lambda id_: right.decode([id_])),
    "streams share their bytes": ("stream", shared_stream),
    "a step behind": ("stream", late_stream),
    "stalls on broken bytes": ("stream", stalling_stream),
    "always prompts": ("chat", lambda right, messages, _: chat(right, messages, True)),
    "never prompts": ("chat", lambda right, messages, _: chat(right, messages, False)),
    "a second BOS": ("chat", lambda right, *call: [0, *chat(right, *call)]),
    "no default system message": ("chat", partial(chat, default="")),
    "ignores the system message": (
        "chat",
        with_messages(lambda messages: [m for m in messages if m["role"] != "system"]),
    ),
    "trims every message": ("chat", with_messages(stripped)),
    "keeps four turns": ("chat", with_messages(lambda messages: messages[:1] + messages[1:][-4:])),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_fails(chatty, fault):
    method, wrong = FAULTS[fault]
    assert verdict_of(wrapping(**{method: wrong}), method, chatty).status is Status.FAIL


def test_a_switch_that_stays_set_fails(chatty):
    def encode_plain(right, text):
        right.encode = right.original.encode_plain
        return right.encode(text)

    load = wrapping(lambda right, text: right.encode(text), encode_plain=encode_plain)
    assert "called after encode_plain" in verdict_of(load, "encode_plain", chatty).message


def test_a_sentencepiece_stream_must_keep_its_spaces():
    def anew(right):
        ids, sent = [], [""]

        def step(id_):
            ids.append(id_)
            if (text := right.decode(ids)).endswith("\ufffd"):
                return ""
            sent.append(text)
            return text[len(sent[-2]) :]

        return step

    def alone(right):
        return lambda id_: right.decode([id_])

    assert verdict_of(wrapping(stream=anew), "stream", sample_sentencepiece()).passed
    assert not verdict_of(wrapping(stream=alone), "stream", sample_sentencepiece()).passed


def test_sentencepiece_offsets_are_in_code_points():
    spans = wrapping(offsets=lambda right, text: right.original.offsets(text))
    assert spans(sample_sentencepiece()).offsets("é\U00020000 a")[-1] == (2, 4)


@pytest.mark.parametrize(
    ("template", "status", "named"),
    [
        ("{{ messages[0].content }}", Status.FAIL, "chat([{"),
        ("{% if %}", Status.ERROR, "template of"),
        ("{{ ''.__class__.__mro__ }}", Status.ERROR, "unsafe"),
        ("{{ raise_exception('no') }}", Status.SKIP, "every conversation"),
    ],
)
def test_a_template_file_comes_before_the_config(chatty, tmp_path, template, status, named):
    shutil.copytree(chatty, tmp_path, dirs_exist_ok=True)
    (tmp_path / "chat_template.jinja").write_text(template)
    verdict = verdict_of(wrapping(chat=chat), "chat", str(tmp_path / "tokenizer.json"))
    assert (verdict.status, named in verdict.message) == (status, True)


def test_of_named_templates_the_default_is_used(chatty, tmp_path):
    shutil.copytree(chatty, tmp_path, dirs_exist_ok=True)
    config = json.loads(Path(chatty, "tokenizer_config.json").read_bytes())
    named = {"tool_use": "other", "default": config["chat_template"]}
    config["chat_template"] = [{"name": name, "template": text} for name, text in named.items()]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    assert verdict_of(wrapping(chat=chat), "chat", str(tmp_path)).passed


def refusing(when, change=lambda text: text):
    def encode(right, text):
        if when(text):
            raise NotImplementedError("not such texts")
        return right.encode(change(text))

    return wrapping(encode)


def test_only_the_refused_texts_are_left_out():
    model = sample_characters()
    verdict = verdict_of(refusing(lambda text: "\x0b" in text or "\r" in text), "edges", model)
    assert verdict.passed
    assert "were refused, and are not judged (encode: not such texts)" in verdict.message
    wrong = refusing(lambda text: "\x0b" in text or "\r" in text, str.strip)
    assert verdict_of(wrong, "edges", model).status is Status.FAIL
    assert (
        verdict_of(refusing(lambda text: len(text) > 40_000), "growth", model).status is Status.SKIP
    )


@pytest.mark.parametrize(
    "when", [lambda text: len(text) > 4, lambda text: not text.isascii(), lambda text: "7" in text]
)
def test_a_refusal_of_ordinary_text_is_an_error(when):
    verdict = verdict_of(refusing(when), "edges", sample_characters())
    assert (verdict.status, verdict.cause) == (Status.ERROR, Cause.REFUSED)


def test_a_tokenizer_that_cannot_decode_is_judged_on_encoding_only_if_that_is_asked():
    def decode(right, ids):
        raise NotImplementedError

    load, model = wrapping(decode=decode), sample_characters()
    assert "--option decode=off" in verdict_of(load, "edges", model).message
    cases = "edges", "threads", "growth", "broken_utf8"
    statuses = [verdict_of(load, case, model, decode="off").status for case in cases]
    assert statuses == [Status.PASS, Status.PASS, Status.PASS, Status.SKIP]


@pytest.mark.slow
def test_a_program_may_refuse_an_operation_or_a_text(chatty):
    verdict = verdict_of(served("picky"), "combinations", chatty, decode="off")
    assert verdict.passed
    assert "decode: the child refused: ids" in verdict.message
    assert "encode: the child refused: NUL" in verdict.message
    assert verdict_of(served("picky"), "chat", chatty).status is Status.SKIP
