"""What is asked of a server and what it answers, apart from how each server spells it."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

Chat = tuple[tuple[str, str], ...]  # the role and the text of each message
Prompt = str | Chat

CALL = "call"  # in a chat, the role of the assistant's calls of tools, which are a list in JSON
_CALL_ID = "a1b2c3d4"  # and a number, since Mistral's templates take nine letters or digits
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
    patience: int = 1  # it may take so many times as long: behind other users, or for its length
    fields_json: str = "{}"  # further fields of the request, as text so that it can be hashed

    @property
    def fields(self) -> dict[str, Any]:
        return dict(json.loads(self.fields_json))

    def given(self, **fields: Any) -> "Question":
        return replace(self, fields_json=json.dumps(self.fields | fields))

    @property
    def is_chat(self) -> bool:
        return not isinstance(self.prompt, str)

    @property
    def kind(self) -> tuple[object, ...]:
        """The features that it needs of a server."""
        roles = () if isinstance(self.prompt, str) else [role for role, _ in self.prompt]
        features = self.is_chat, self.stream, self.logprobs, len(self.stop), CALL in roles
        return *features, self.fields_json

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


class Chunk(NamedTuple):
    arrival: float  # by `time.perf_counter`
    text: str


class ToolCall(NamedTuple):
    name: str = ""
    arguments: str = ""
    id: str = ""


@dataclass(frozen=True)
class Reply:
    question: Question
    text: str
    finish: str | None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    scored: tuple[Scored, ...] = ()
    chunks: tuple[Chunk, ...] = ()  # those that hold text; a plain reply is one
    began: float = 0.0  # when it was asked for
    answer: str = ""  # the text without the model's reasoning
    calls: tuple[ToolCall, ...] = ()


def as_messages(chat: Chat, for_template: bool = False) -> list[dict[str, Any]]:
    """A call's arguments travel as text, and a template takes them as an object."""

    def message(role: str, content: str) -> dict[str, Any]:
        if role != CALL:
            return {"role": role, "content": content} | (
                {"tool_call_id": f"{_CALL_ID}0"} if role == "tool" else {}
            )
        calls = []
        for number, function in enumerate(json.loads(content)):
            if not for_template:
                function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
            calls.append({"id": f"{_CALL_ID}{number}", "type": "function", "function": function})
        return {"role": "assistant", "content": "", "tool_calls": calls}

    return [message(*each) for each in chat]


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


def _message(document: Mapping[str, Any]) -> Mapping[str, Any]:
    """Of a whole reply or of one chunk."""
    for choice in document.get("choices") or ():
        message = choice.get("message") or choice.get("delta") or {}
        return {**message, "content": message.get("content") or choice.get("text") or ""}
    return {"content": ""}


def _text_of(document: Mapping[str, Any]) -> str:
    """A model's reasoning comes first, as it was written."""
    message = _message(document)
    reasoning = message.get("reasoning_content") or message.get("reasoning") or ""
    return "".join([reasoning, message["content"]])


def holds_output(document: Mapping[str, Any]) -> bool:
    return bool(_text_of(document) or _message(document).get("tool_calls"))


def _calls(documents: Sequence[Mapping[str, Any]], is_stream: bool) -> tuple[ToolCall, ...]:
    """Fragments are joined by their index, as OpenAI's own client joins them."""
    calls: dict[int, ToolCall] = {}
    for document in documents:
        for number, part in enumerate(_message(document).get("tool_calls") or ()):
            index = int(part.get("index", number)) if is_stream else number
            function, old = part.get("function") or {}, calls.get(index, ToolCall())
            calls[index] = ToolCall(
                old.name + (function.get("name") or ""),
                old.arguments + str(function.get("arguments") or ""),  # an object is then no JSON
                old.id or str(part.get("id") or ""),
            )
    return tuple(calls.values())


def join(
    question: Question,
    documents: Sequence[Mapping[str, Any]],
    began: float,
    arrivals: Sequence[float],
) -> Reply:
    """From the one document of a plain reply, or from the chunks of a stream."""
    chunks = [*map(Chunk, arrivals, map(_text_of, documents))]
    text = "".join(chunk.text for chunk in chunks)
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
        tuple(chunk for chunk in chunks if chunk.text),
        began,
        "".join(_message(each)["content"] for each in documents),
        _calls(documents, question.stream),
    )
