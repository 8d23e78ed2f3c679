"""The tokenizer under test, called so that a crash is an answer like any other."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from perfpar.case import Context
from perfpar.suites.tokenizer.originals import Ids
from perfpar.suites.tokenizer.prompts import Prompt

_Question = TypeVar("_Question")
_Answer = TypeVar("_Answer")


class Subject:
    def __init__(self, context: Context, model: str) -> None:
        self.context = context
        self.tokenizer = context.load(model)
        # A child process asks for batches, to save a round trip for each text.
        self._batches = getattr(self.tokenizer, "batches_calls", False) is True

    def encode_all(self, texts: Sequence[str]) -> list[Ids | Exception]:
        return self._ask(self._encode, self._encode_batch, texts)

    def decode_all(self, id_lists: Sequence[Ids]) -> list[str | Exception]:
        return self._ask(self._decode, self._decode_batch, id_lists)

    def encode_prompt(self, prompt: Prompt) -> Ids | Exception:
        """Without a pipeline of its own, a tokenizer gets the finished text."""
        if not hasattr(self.tokenizer, "encode_prompt"):
            return self.encode_all([prompt.text])[0]
        return _each(lambda p: self.as_ids(self.tokenizer.encode_prompt(*p)), [prompt])[0]

    def as_ids(self, output: Any) -> Ids:
        """A copy, since the output may share its buffer with the next call."""
        if not isinstance(output, list | tuple):
            array = self.context.fetch(output)
            if array.ndim != 1:
                raise TypeError(f"encode returned {type(output).__name__}, not a flat list of ids")
            output = array.tolist()
        return list(map(operator.index, output))

    def _encode(self, text: str) -> Ids:
        return self.as_ids(self.tokenizer.encode(text))

    def _decode(self, ids: Ids) -> str:
        lent = ids.copy()
        text = self.tokenizer.decode(lent)
        if lent != ids:
            raise ValueError("decode modified its argument")
        return _as_text(text)

    def _encode_batch(self, texts: Sequence[str]) -> list[Ids]:
        return [self.as_ids(ids) for ids in self.tokenizer.encode_batch(list(texts))]

    def _decode_batch(self, id_lists: Sequence[Ids]) -> list[str]:
        return [_as_text(t) for t in self.tokenizer.decode_batch([i.copy() for i in id_lists])]

    def _ask(
        self,
        one: Callable[[_Question], _Answer],
        batch: Callable[[Sequence[_Question]], list[_Answer]],
        questions: Sequence[_Question],
    ) -> list[_Answer | Exception]:
        if not self._batches or len(questions) < 2:
            return _each(one, questions)
        try:
            return [answer for _, answer in zip(questions, batch(questions), strict=True)]
        except Exception:
            answers = _each(one, questions)  # to learn which text it was
            if not any(isinstance(answer, Exception) for answer in answers):
                raise
            return answers


def _each(
    ask: Callable[[_Question], _Answer], questions: Sequence[_Question]
) -> list[_Answer | Exception]:
    answers: list[_Answer | Exception] = []
    for question in questions:
        try:
            answers.append(ask(question))
        except Exception as error:
            answers.append(error.with_traceback(None))
    return answers


def _as_text(output: Any) -> str:
    if not isinstance(output, str):
        raise TypeError(f"decode returned {type(output).__name__}, not text")
    return output
