"""The optional methods of the contract, each judged against the original."""

import json
from collections.abc import Callable, Sequence

from perfpar.core.verdict import Status, Verdict, worst
from perfpar.errors import Skip
from perfpar.suites.tokenizer import texts
from perfpar.suites.tokenizer.broken_utf8 import broken_ids
from perfpar.suites.tokenizer.chat import conversations, renderer
from perfpar.suites.tokenizer.compare import Difference, Tokenizers
from perfpar.suites.tokenizer.explain import contrast, describe, shrunk, spell
from perfpar.suites.tokenizer.originals import Ids, OriginalTokenizer
from perfpar.suites.tokenizer.own_file import texts_from_file
from perfpar.suites.tokenizer.shrink import Cut
from perfpar.suites.tokenizer.tested import Method, differs, is_refusal

_LONGEST_STREAM = 200
_BROKEN_STREAMS = 1500


def _judge_each(
    both: Tokenizers, inputs: Sequence[Cut], fault: Callable[[Cut], Verdict | None]
) -> Verdict:
    """PASS, or the first fault on the shortest part of its input that shows one."""
    for done, whole in enumerate(inputs):
        if found := fault(whole):
            return shrunk(whole, fault) or found
        if done % 256 == 0:
            both.tested.context.progress(done, len(inputs))
    return Verdict(Status.PASS, metrics={"texts": len(inputs)})


def _texts(original: OriginalTokenizer) -> list[str]:
    return [*texts.edge_texts(original), *texts_from_file(original)]


def _other_encoding(both: Tokenizers, method: Method, right: Callable[[str], Ids]) -> Verdict:
    def fault(text: str) -> Verdict | None:
        ids = right(text)
        if is_refusal(got := both.tested.ask(method, text)):
            return None
        if got != ids:
            return describe(Difference("encode", text, ids, ids, got), both.original).about(method)
        # A switch that is set for this call may stay set for the next.
        for found in both.on_texts([text], ["encode"]):
            return describe(found, both.original).about(f"encode, called after {method}")
        return None

    return _judge_each(both, _texts(both.original), fault)


def encode_plain(both: Tokenizers) -> Verdict:
    return _other_encoding(both, "encode_plain", both.original.encode_plain)


def encode_input(both: Tokenizers) -> Verdict:
    if both.original.encode_input is None:
        raise Skip("a SentencePiece .model does not say which tokens are added")
    return _other_encoding(both, "encode_input", both.original.encode_input)


def offsets(both: Tokenizers) -> Verdict:
    def fault(text: str) -> Verdict | None:
        spans = both.original.offsets(text)
        if differs(got := both.tested.ask("offsets", text), spans):
            return contrast(f"the offsets of {spell(text)}", spans, got)
        return None

    return _judge_each(both, _texts(both.original), fault)


def _settled_text(original: OriginalTokenizer, ids: Ids) -> str | None:
    """None where no stream could give the text: it may end inside a character, or the original
    changes what it has already written when more ids come."""
    *earlier, text = original.decode_all([ids[:stop] for stop in range(len(ids) + 1)])
    grows = all(text.startswith(start.rstrip("\ufffd")) for start in earlier)
    return text if grows and not text.endswith("\ufffd") else None


def stream(both: Tokenizers) -> Verdict:
    original = both.original

    def fault_of(streams: int) -> Callable[[Ids], Verdict | None]:
        def fault(ids: Ids) -> Verdict | None:
            if (text := _settled_text(original, ids)) is None:
                return None
            got = both.tested.ask("stream", (ids, streams))
            if not both.misreads(ids, text, got):
                return None
            how = "one id at a time" if streams == 1 else "with two streams open, which share state"
            return describe(Difference("decode", None, ids, text, got), original).about(how)

        return fault

    lists = original.encode_all(texts.edge_texts(original)) + texts.generated_ids(original)
    lists = [ids[:_LONGEST_STREAM] for ids in lists]
    broken = broken_ids(original)
    lists += broken[:: len(broken) // _BROKEN_STREAMS + 1]
    # A stream is never told that the ids have ended, so each list is also tried with a last word.
    lists = [ids + end for ids in lists for end in ([], original.encode("end"))]
    verdicts = (_judge_each(both, lists[::step], fault_of(n)) for n, step in ((1, 1), (2, 7)))
    return worst(verdicts)


def chat(both: Tokenizers) -> Verdict:
    original = both.original
    if original.kind != "tokenizers":
        raise Skip("a chat template goes with a tokenizer.json")
    render = renderer(original.model)
    allowed = [(each, text) for each in conversations() if (text := render(each)) is not None]
    if not allowed:
        raise Skip("the chat template rejects every conversation")
    for conversation, text in allowed:
        ids = original.encode(text)
        if differs(got := both.tested.ask("chat", conversation), ids):
            messages = json.dumps(conversation.messages, ensure_ascii=False)
            call = f"chat({messages}, {conversation.add_generation_prompt})"
            return describe(Difference("encode", text, ids, ids, got), original).about(call)
    return Verdict(Status.PASS, metrics={"texts": len(allowed)})


# Each case has the name of the method that it judges.
OPTIONAL = {check.__name__: check for check in (encode_plain, encode_input, offsets, stream, chat)}
