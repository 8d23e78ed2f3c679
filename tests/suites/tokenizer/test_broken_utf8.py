import codecs
import re

import pytest

from perfpar.core.verdict import Status
from perfpar.originals.tokenizer import BYTE_OF_LETTER
from perfpar.suites.tokenizer import checks
from perfpar.suites.tokenizer.broken_utf8 import broken_ids
from perfpar.suites.tokenizer.models import GPT2, sample_sentencepiece
from tests.suites.tokenizer.ports import beside_original, original_of, wrapping

codecs.register_error("each_byte", lambda error: ("\ufffd", error.start + 1))
codecs.register_error("swallow", lambda error: ("\ufffd", min(error.end + 1, len(error.object))))


def bytes_of(right, ids):
    return bytes(BYTE_OF_LETTER[letter] for id_ in ids for letter in right.piece(id_))


def reading(read):
    return wrapping(decode=lambda right, ids: read(bytes_of(right, ids)))


def only_at_the_end(raw):
    """What a port gets from trying only texts that are cut off."""
    text, used = codecs.utf_8_decode(raw, "strict", False)
    return text + "\ufffd" * (used < len(raw))


def up_to_the_fault(raw):
    return re.sub("(?s)\ufffd.*", "\ufffd", raw.decode(errors="replace"))


def with_surrogates(raw):
    return re.sub(rb"\xed[\xa0-\xbf][\x80-\xbf]", b"\xff", raw).decode(errors="replace")


FAULTS = {
    "raises unless at the end": reading(only_at_the_end),
    "drops the bytes": reading(lambda raw: raw.decode(errors="ignore")),
    "drops the rest": reading(up_to_the_fault),
    "swallows the next byte": reading(lambda raw: raw.decode(errors="swallow")),
    "one for each byte": reading(lambda raw: raw.decode(errors="each_byte")),
    "one for a run": reading(lambda raw: re.sub("\ufffd+", "\ufffd", raw.decode(errors="replace"))),
    "a surrogate is one character": reading(with_surrogates),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_shown_on_a_few_ids(chatty, fault):
    verdict = checks.broken_utf8(beside_original(FAULTS[fault], chatty))
    assert verdict.status is (Status.ERROR if "raises" in fault else Status.FAIL)
    assert re.match(r"decoding \[\d+(, \d+){0,3}\]", verdict.message)


def test_the_reported_ids_are_tried():
    original = original_of(GPT2)
    assert [447, 257] in broken_ids(original)
    assert original.decode_all([[447, 257]]) == ["\ufffd a"]


def test_with_byte_fallback_one_mark_for_a_byte_or_for_a_character_is_right():
    def joining_bytes(right, ids, errors):
        pieces = [right.piece(id_) for id_ in ids]
        raw = b"".join(
            bytes.fromhex(p[3:5]) if p.startswith("<0x") else p.replace("▁", " ").encode()
            for p in pieces
        )
        return raw.decode(errors=errors).removeprefix(" " * pieces[0].startswith("▁"))

    def verdict(errors):
        load = wrapping(decode=lambda right, ids: joining_bytes(right, ids, errors) if ids else "")
        return checks.broken_utf8(beside_original(load, sample_sentencepiece()))

    assert verdict("replace").passed
    assert verdict("each_byte").passed
    assert verdict("swallow").status is Status.FAIL
