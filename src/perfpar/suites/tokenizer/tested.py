"""The tokenizer under test, called so that an exception is returned in place of its answer."""

import operator
import string
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, Literal

from perfpar.core.context import Context
from perfpar.core.verdict import Verdict
from perfpar.harness.refusals import Attempt, Core, Refusals
from perfpar.suites.tokenizer.originals import Ids
from perfpar.suites.tokenizer.passages import CODE, PROSE, SCRIPTS
from perfpar.suites.tokenizer.prompts import Prompt
from perfpar.suites.tokenizer.unseen import take, unseen_lines

Step = Literal["encode", "decode"]
Method = Step | Literal["encode_plain", "encode_input", "offsets", "stream", "chat"]

TEXT_BYTES = 32_768  # of the texts that are timed
_MANY, _SAMPLED = 1000, 32
_ADVICE = "if it encodes such text and cannot decode, give --option decode=off"


def _ordinary_texts() -> dict[str, str]:
    return {
        "one word": "word",
        "a line of prose": PROSE.partition("\n")[0],
        "printable ASCII": f" {string.ascii_letters} {string.digits} {string.punctuation} ",
        "prose": PROSE,
        "code": CODE,
        "several scripts": SCRIPTS,
        f"{TEXT_BYTES:,} bytes of text": take(unseen_lines("mixed"), TEXT_BYTES),
    }


def is_refusal(answer: object) -> bool:
    return isinstance(answer, NotImplementedError)


def differs(got: object, expected: object) -> bool:
    """A refusal is neither right nor wrong."""
    return got != expected and not is_refusal(got)


class TokenizerUnderTest:
    def __init__(self, context: Context, model: str) -> None:
        self.context = context
        self.tokenizer = context.load(model)
        self.refusals = Refusals("calls")
        # A child process asks for batches, to save a round trip for each text.
        self._batches = getattr(self.tokenizer, "batches_calls", False) is True

    def qualify(self, verdict: Verdict, decodes: bool) -> Verdict:
        """The core of the contract is ordinary text: its encoding, and the decoding of that."""

        def round_trip(text: str) -> None:
            self.tokenizer.decode(self.as_ids(self.tokenizer.encode(text)))

        def calls() -> Iterator[tuple[str, Attempt]]:
            for what, text in _ordinary_texts().items():
                yield f"to encode {what}", partial(self.tokenizer.encode, text)
                if decodes:
                    yield f"to decode {what}", partial(round_trip, text)

        return self.refusals.qualify(verdict, Core(calls(), _ADVICE))

    def ask_all(self, method: Method, questions: Sequence[Any]) -> list[Any]:
        if not self._batches or method not in ("encode", "decode") or len(questions) < 2:
            return [self.ask(method, question) for question in questions]
        try:
            outputs = getattr(self.tokenizer, f"{method}_batch")([each[:] for each in questions])
            answers = [self._read(method, out) for _, out in zip(questions, outputs, strict=True)]
        except NotImplementedError:
            return self._around_refusals(method, questions)
        except Exception:
            answers = [self.ask(method, question) for question in questions]  # which was it?
            if not any(isinstance(a, Exception) and not is_refusal(a) for a in answers):
                raise
            return answers
        self.refusals.answered += len(answers)
        return answers

    def _around_refusals(self, method: Method, questions: Sequence[Any]) -> list[Any]:
        """Ask one by one, unless a sample shows that the method itself is lacking."""
        sample = range(0, len(questions), len(questions) // _SAMPLED + 1)
        known = {n: self.ask(method, questions[n]) for n in sample}
        if len(questions) >= _MANY and all(map(is_refusal, known.values())):
            self.refusals.add(known[0], method, len(questions) - len(known))
            return [known[0]] * len(questions)
        return [known[n] if n in known else self.ask(method, q) for n, q in enumerate(questions)]

    def ask(self, method: Method, question: Any) -> Any:
        try:
            answer = self._read(method, self._call(method, question))
        except Exception as error:
            if is_refusal(error):
                self.refusals.add(error, method)
            return error.with_traceback(None)
        self.refusals.answered += 1
        return answer

    def _call(self, method: Method, question: Any) -> Any:
        if isinstance(question, Prompt):
            if hasattr(self.tokenizer, "encode_prompt"):
                return self.tokenizer.encode_prompt(*question)
            question = question.text
        if method == "stream":
            return self._streamed(*question)
        lent = deepcopy(question) if method == "chat" else question[:]
        function = getattr(self.tokenizer, method)
        output = function(*lent) if method == "chat" else function(lent)
        if lent != question:
            raise ValueError(f"{method} modified its argument")
        return output

    def _streamed(self, ids: Ids, streams: int) -> str:
        """The text of the first stream, when each id goes to all of them in turn."""
        steps = [self.tokenizer.stream() for _ in range(streams)]
        pieces = [self._read("stream", step(id_)) for id_ in ids for step in steps]
        return "".join(pieces[::streams])

    def as_ids(self, output: Any, method: Method = "encode") -> Ids:
        """A copy, since the output may share its buffer with the next call."""
        if not isinstance(output, list | tuple):
            array = self.context.fetch(output)
            if array.ndim != 1:
                kind = type(output).__name__
                raise TypeError(f"{method} returned {kind}, not a flat list of ids")
            output = array.tolist()
        return list(map(operator.index, output))

    def _read(self, method: Method, output: Any) -> Any:
        if method == "offsets":
            return [(operator.index(start), operator.index(end)) for start, end in output]
        if method not in ("decode", "stream"):
            return self.as_ids(output, method)
        if not isinstance(output, str):
            raise TypeError(f"{method} returned {type(output).__name__}, not text")
        return output
