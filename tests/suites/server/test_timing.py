"""The time for a token, from made-up arrivals: 50 ms a step."""

import numpy as np
import pytest

from perfpar.suites.server.replies import Chunk, Question, Reply
from perfpar.suites.server.timing import decoding, token_arrivals
from perfpar.suites.server.tokens import ChatTokenizer

STEP = 0.05


def stream(prefill, a_chunk=1):
    steps = np.arange(32)
    return prefill + STEP * (steps // a_chunk * a_chunk + a_chunk - 1)


@pytest.mark.parametrize("prefill", [0.1, 20.0])
@pytest.mark.parametrize("a_chunk", [1, 4])
def test_neither_chunks_nor_the_prefill_change_it(prefill, a_chunk):
    arrivals = stream(prefill, a_chunk)
    measured = decoding([arrivals], arrivals[-1], prefill * 1.02)
    assert [measured.seconds, min(measured.gaps), max(measured.gaps)] == pytest.approx([STEP] * 3)


@pytest.mark.parametrize("spread", [0.0, 1e-3])
def test_a_reply_that_comes_all_at_once_is_no_quicker(spread):
    end = 2.0 + 31 * STEP
    measured = decoding([np.linspace(end - spread, end, 32)], end, 2.0)
    assert (measured.seconds, measured.gaps) == (pytest.approx(STEP), ())


@pytest.mark.parametrize("prefill", [0.1, 5.0])
def test_users_in_a_batch_share_a_step_and_those_in_a_queue_do_not(prefill):
    batch = [np.concatenate([[prefill * n], stream(4 * prefill)[1:]]) for n in (1, 2, 3, 4)]
    together = decoding(batch, batch[0][-1], 4 * prefill)
    assert [together.seconds, max(together.gaps)] == pytest.approx([STEP / 4, STEP])
    queue = [stream(prefill) + n * (prefill + 31 * STEP) for n in range(4)]
    assert decoding(queue, queue[-1][-1], 4 * prefill).seconds == pytest.approx(STEP)


def test_tokens_are_counted_in_the_text(tiny):
    original = ChatTokenizer(str(tiny))
    chunks = (Chunk(1.0, " th"), Chunk(2.0, "e"), Chunk(3.0, " the the"))
    reply = Reply(Question("a", 32), " the the the", "length", 64, 96, chunks=chunks)
    assert token_arrivals(original, reply).tolist() == [2.0, 3.0, 3.0]
