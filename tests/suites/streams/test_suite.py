import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfpar.core.verdict import Status
from perfpar.engine.philox_numpy import random_words
from perfpar.engine.sampling import philox
from perfpar.suites.streams import KNOWN_ANSWERS, cases, reference_block
from perfpar.suites.streams.implementations import STREAMS
from tests.judging import judge_all

words64 = st.integers(0, 2**64 - 1)


@pytest.mark.parametrize(("seed", "position", "subsequence", "words"), KNOWN_ANSWERS)
def test_the_reference_gives_the_published_answers(seed, position, subsequence, words):
    assert tuple(reference_block(seed, position, subsequence)) == words


@given(words64, words64, words64)
def test_signed_and_unsigned_integers_give_the_same_block(seed, position, subsequence):
    unsigned = np.array([[seed], [position], [subsequence]], np.uint64)
    for arguments in (unsigned, unsigned.view(np.int64)):
        assert np.ravel(philox.block(*arguments)).tolist() == reference_block(
            *unsigned[:, 0].tolist()
        )


@pytest.mark.parametrize("streams", STREAMS, ids=lambda streams: streams.name)
@pytest.mark.slow
def test_bundled_streams_pass(streams):
    verdicts = judge_all(cases(), streams)
    assert [verdict.status for verdict in verdicts.values()] == [Status.PASS] * 4, verdicts


def changed(**changes):
    def streams(seeds, **given):
        given["seeds"] = seeds
        return random_words(**given | {name: new(given) for name, new in changes.items()})

    return streams


calls = itertools.count()
WRONG = {
    "32-bit seeds": ("other_seed", changed(seeds=lambda g: g["seeds"] & 0xFFFFFFFF)),
    "the position is ignored": ("known_answers", changed(positions=lambda g: g["positions"] * 0)),
    "state outlives a call": (
        "same_seed",
        changed(positions=lambda g: g["positions"] + next(calls)),
    ),
    "the slot enters the stream": (
        "seed_by_row",
        changed(subsequences=lambda g: np.arange(127, dtype="u8")),
    ),
    "rows stand for slots": ("seed_by_row", changed(batch_slots=lambda g: g["batch_slots"] // 2)),
    "too few words": ("same_seed", changed(count=lambda g: g["count"] // 4 * 4)),
    "writes into the seeds": ("same_seed", changed(seeds=lambda g: g["seeds"].__iadd__(1))),
}


@pytest.mark.parametrize("fault", WRONG)
def test_a_fault_fails_its_case(fault):
    name, streams = WRONG[fault]
    (verdict,) = judge_all([case for case in cases() if case.name == name], streams).values()
    assert verdict.status is Status.FAIL, verdict
