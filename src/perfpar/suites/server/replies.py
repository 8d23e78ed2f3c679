"""What is asked of a server and what it answers, apart from how each server spells it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Chat = tuple[tuple[str, str], ...]  # the role and the text of each message
Prompt = str | Chat

LOST = "\ufffd"  # what a decoder writes for bytes that are no whole character
_MOST_CHARACTERS = 100_000
_FINISHES = {"eos": "stop", "eos_token": "stop", "stop_sequence": "stop"}


@dataclass(frozen=True)
class Question:
    prompt: Prompt
    max_tokens: int
    stop: tuple[str, ...] = ()
    stream: bool = False
    logprobs: bool = False
    users: int = 1  # who ask at once, and whom a server may answer one after the other

    @property
    def is_chat(self) -> bool:
        return not isinstance(self.prompt, str)

    @property
    def kind(self) -> tuple[bool, bool, bool, int]:
        """The features that it needs of a server."""
        return self.is_chat, self.stream, self.logprobs, len(self.stop)

    @property
    def text(self) -> str:
        """The prompt, or its last message."""
        return self.prompt if isinstance(self.prompt, str) else self.prompt[-1][1]


@dataclass(frozen=True)
class Scored:
    """A token as a server names it, with its log-probability."""

    name: str
    value: float
    data: bytes | None = None
    id: int | None = None
    rivals: tuple["Scored", ...] = ()  # the likeliest tokens of its step


@dataclass(frozen=True)
class Reply:
    question: Question
    text: str
    finish: str | None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    scored: tuple[Scored, ...] = ()
    arrivals: tuple[float, ...] = ()  # seconds from the request to each chunk that holds text


def as_messages(chat: Chat) -> list[dict[str, str]]:
    return [{"role": role, "content": content} for role, content in chat]


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """Of the start that two texts, or two lists of ids, have in common."""
    differences = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _number(value: Any) -> float:
    return math.nan if value is None else float(value)


def _listed_token(entry: Mapping[str, Any]) -> Scored:
    data = None if entry.get("bytes") is None else bytes(list(entry["bytes"]))
    rivals = tuple(map(_listed_token, entry.get("top_logprobs") or ()))
    name = str(entry.get("token") or "")
    id = None if entry.get("id") is None else int(entry["id"])
    return Scored(name, _number(entry["logprob"]), data, id, rivals)


def _scored(logprobs: Mapping[str, Any]) -> tuple[Scored, ...]:
    """llama-server gives the chat endpoint's list on both; others give completions as columns."""
    if logprobs.get("content"):
        return tuple(map(_listed_token, logprobs["content"]))
    names, values = logprobs.get("tokens") or (), logprobs.get("token_logprobs") or ()
    tops = [*(logprobs.get("top_logprobs") or ()), *[None] * len(values)]
    return tuple(
        Scored(
            str(name or ""),
            _number(value),
            rivals=tuple(Scored(n, _number(v)) for n, v in (top or {}).items()),
        )
        for name, value, top in zip(names, values, tops, strict=False)
    )


def text_of(document: Mapping[str, Any]) -> str:
    """Of a whole reply or of one chunk. A model's reasoning comes first, as it was written."""
    for choice in document.get("choices") or ():
        message = choice.get("message") or choice.get("delta") or {}
        reasoning = message.get("reasoning_content") or message.get("reasoning") or ""
        return "".join([reasoning, message.get("content") or choice.get("text") or ""])
    return ""


def join(
    question: Question, documents: Sequence[Mapping[str, Any]], arrivals: Sequence[float]
) -> Reply:
    """From the one document of a plain reply, or from the chunks of a stream."""
    text = "".join(map(text_of, documents))
    if len(text) > _MOST_CHARACTERS:
        raise ValueError(f"its text has {len(text):,} characters, for {question.max_tokens} tokens")
    choices = [choice for each in documents for choice in (each.get("choices") or ())[:1]]
    finish = next((c["finish_reason"] for c in choices[::-1] if c.get("finish_reason")), None)
    usage = next((each["usage"] for each in documents[::-1] if each.get("usage")), None) or {}
    # Some servers fill in zeros for what they do not count.
    counted = bool(usage.get("prompt_tokens") or usage.get("completion_tokens"))
    completion_tokens = usage.get("completion_tokens") if counted else None
    return Reply(
        question,
        text,
        finish and _FINISHES.get(finish, finish),
        int(usage.get("prompt_tokens") or 0) or None,
        None if completion_tokens is None else int(completion_tokens),
        tuple(token for choice in choices for token in _scored(choice.get("logprobs") or {})),
        tuple(arrivals),
    )
