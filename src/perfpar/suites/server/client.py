"""Talking to one OpenAI-style address, and to no other."""

import base64
import json
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import Any, cast

import httpx2
import numpy as np

from perfpar.core.arrays import Array
from perfpar.errors import Cause, Refused, Stopped, UsageError
from perfpar.suites.server.api_key import HOW_TO_SEND, NO_KEY, ApiKey
from perfpar.suites.server.replies import (
    LOST,
    Question,
    Reply,
    ToolCall,
    as_messages,
    holds_output,
    join,
)

TOP = 5  # the most rivals that every server allows

_REPLY_SECONDS, _CHUNK_SECONDS = 120.0, 30.0
_BUSY, _RETRIES, _FIRST_WAIT, _LONGEST_WAIT = (429, 503), 5, 0.25, 8.0
_REFUSALS = (400, 404, 405, 413, 422, 501)
_MOST_BYTES = 16 << 20


class ServerError(Stopped):
    """The server gave no reply that could be judged."""


class NotText(ServerError):
    """llama-server gives up on a reply in which the model has written a broken character."""


class Busy(ServerError):
    pass


def base_url(typed: str) -> str:
    """The address under which `models` and `completions` lie."""
    try:
        url = httpx2.URL(typed.strip() if "://" in typed else f"http://{typed.strip()}")
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.userinfo or url.query:
        raise UsageError(f"--url may hold no password or query. For a key, {HOW_TO_SEND}")
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise UsageError("--url takes an address such as http://127.0.0.1:8080/v1")
    path = re.sub(r"/(models|embeddings|(chat/)?completions)$", "", url.path.rstrip("/"))
    return str(url.copy_with(path=path or "/v1", fragment=None))


class _Bounded(httpx2.SyncByteStream):
    """Ends a body that never does: keep-alive comments would defeat a limit on each read."""

    def __init__(self, stream: httpx2.SyncByteStream, seconds: float) -> None:
        self._stream, self._seconds = stream, seconds
        self.last_progress = time.perf_counter()

    def __iter__(self) -> Iterator[bytes]:
        size = 0
        for part in self._stream:
            size += len(part)
            if size > _MOST_BYTES:
                raise ServerError(f"the reply is longer than {_MOST_BYTES >> 20} MiB")
            if time.perf_counter() > self.last_progress + self._seconds:
                raise httpx2.ReadTimeout("")
            yield part

    def close(self) -> None:
        self._stream.close()


@contextmanager
def _deadline(seconds: float, what: str) -> Iterator[Callable[[str, Mapping[str, Any]], None]]:
    """A hook for the request, which shuts its socket in time. A header, too, may drip for ever."""
    is_over = threading.Event()

    def shut(connection: socket.socket) -> None:
        is_over.set()
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)

    def trace(event: str, details: Mapping[str, Any]) -> None:
        if event == "connection.connect_tcp.complete":
            opened = details["return_value"].get_extra_info("socket")
            timer = threading.Timer(seconds, shut, [stack.enter_context(opened.dup())])
            timer.daemon = True
            stack.callback(timer.cancel)
            timer.start()

    with ExitStack() as stack:
        try:
            yield trace
        except (httpx2.HTTPError, ServerError):
            if not is_over.is_set():
                raise
        if is_over.is_set():
            raise ServerError(f"{what} did not end in {seconds:g} s", Cause.TIMED_OUT)


def _failure(response: httpx2.Response, key: ApiKey) -> Stopped:
    response.read()
    status, said = response.status_code, key.excerpt(response.text)
    what = f"{response.url.path} answered {status}"
    if response.is_redirect:
        target = key.excerpt(response.headers.get("location", ""))
        return ServerError(f"{what}, a redirect to {target}, which is not followed")
    if status in (401, 403):  # the body may quote a part of the key
        if key.value:
            return ServerError(
                f"{what}: it does not accept the key in {key.variable} (api_key_env)"
            )
        return ServerError(f"{what}: the server wants a key, and none was sent; {HOW_TO_SEND}")
    if status in _REFUSALS or (status == 500 and re.search("not support|unsupported", said, re.I)):
        return Refused(f"{what}: {said}")
    if status == 500 and LOST in response.text:
        return NotText(f"{what}: {said}")
    if status in _BUSY:
        return Busy(f"{what} {_RETRIES + 1} times: {said}")
    return ServerError(f"{what}: {said}")


def _pause(response: httpx2.Response, attempt: int) -> float:
    asked = response.headers.get("retry-after", "")
    return min(int(asked) if asked.isdecimal() else _FIRST_WAIT * 2.0**attempt, _LONGEST_WAIT)


def _document(text: str, key: ApiKey) -> dict[str, Any]:
    try:
        document = {**json.loads(key.redact_reply(text))}
    except (RecursionError, TypeError, ValueError):
        raise ServerError(f"the reply is not a JSON object: {key.excerpt(text)!r}") from None
    if document.get("error") or document.get("object") == "error":
        kind = NotText if LOST in text else ServerError
        raise kind(f"the server reported an error: {key.excerpt(text)}")
    return document


class Client:
    """`seconds` is how long a reply may take. Several threads may ask at once."""

    def __init__(self, url: str, seconds: float | None = None, key: ApiKey = NO_KEY) -> None:
        self.url, self._seconds, self._key = url, seconds, key
        self.patience = 1.0  # by which the default limits grow for a large model
        self._accepted: dict[tuple[bool, bool, bool], int] = {}
        self._http = httpx2.Client(
            base_url=url,
            headers={"Accept-Encoding": "identity"}
            | ({"Authorization": f"Bearer {key.value}"} if key.value else {}),
            trust_env=False,  # a proxy is another address
            verify=url.startswith("https:"),  # saves loading certificates that cannot be needed
            # A connection that the server closes while we reuse it would look like a cut reply.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
        )

    @contextmanager
    def _response(
        self, path: str, body: Mapping[str, Any] | None, retries: int = _RETRIES, patience: int = 1
    ) -> Iterator[tuple[httpx2.Response, float]]:
        """A successful response that is not yet read, and when it was asked for."""
        stream = body and body.get("stream")
        seconds, in_all = (
            patience * (self._seconds or self.patience * usual)
            for usual in (_CHUNK_SECONDS if stream else _REPLY_SECONDS, _REPLY_SECONDS)
        )
        request = self._http.build_request(
            "POST" if body else "GET", path, json=body, timeout=seconds
        )
        what = "the stream" if stream else "the reply"
        try:
            for attempt in range(retries + 1):
                began = time.perf_counter()
                with (
                    _deadline(in_all, what) as request.extensions["trace"],
                    closing(self._http.send(request, stream=True)) as response,
                ):
                    response.stream = _Bounded(cast(Any, response.stream), seconds)
                    if response.headers.get("content-encoding", "identity") != "identity":
                        raise ServerError("the reply is compressed, though that was declined")
                    if response.is_success:
                        yield response, began
                        return
                    if response.status_code not in _BUSY or attempt == retries:
                        raise _failure(response, self._key)
                time.sleep(_pause(response, attempt))
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise ServerError(f"{self.url} cannot be reached: {error}", Cause.CRASHED) from None
        except httpx2.TimeoutException:
            raise ServerError(f"{what} stalled for {seconds:g} s", Cause.TIMED_OUT) from None
        except httpx2.HTTPError as error:
            why = self._key.excerpt(str(error))
            raise ServerError(f"{what} was cut: {why}", Cause.CRASHED) from None

    def models(self, retries: int = _RETRIES) -> list[str]:
        """The names of what is served, or nothing where the server does not say."""
        try:
            with self._response("models", None, retries=retries) as (response, _):
                response.read()
        except Refused:
            return []
        listed = _document(response.text, self._key).get("data") or []
        if not isinstance(listed, list):
            raise ServerError(f"the list of models is no list: {self._key.excerpt(response.text)}")
        return [str(each["id"]) for each in listed if isinstance(each, dict) and "id" in each]

    def embed(self, model: str, texts: str | Sequence[str], **fields: str) -> list[Array]:
        """A vector for each text. Those that came as base64 are in float32."""
        with self._response("embeddings", {"model": model, "input": texts, **fields}) as (reply, _):
            reply.read()
        with self._in_form():
            entries = _document(reply.text, self._key)["data"]
            places = [entry.get("index", number) for number, entry in enumerate(entries)]
            if sorted(places) != [*range(1 if isinstance(texts, str) else len(texts))]:
                raise ValueError(f"the embeddings have the indices {places}")
            return [_vector(entries[number]["embedding"]) for number in np.argsort(places)]

    @contextmanager
    def _in_form(self) -> Iterator[None]:
        try:
            yield
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise ServerError(
                f"the reply is not in OpenAI's form: {self._key.excerpt(repr(error))}"
            ) from None

    def ask(self, model: str, question: Question) -> Reply:
        """Tries each spelling of the request in turn, and remembers the one that was accepted."""
        kind = question.is_chat, question.stream, question.logprobs
        spellings = list(enumerate(_spellings(question)))[self._accepted.get(kind, 0) :]
        refusals = []
        for number, spelling in spellings:
            try:
                body = {"model": model, "temperature": 0, **spelling, **question.fields}
                reply = self._send(body, question)
            except Refused as refusal:
                refusals.append(refusal)
            else:
                self._accepted[kind] = number
                return reply
        raise refusals[0]

    def _send(self, body: Mapping[str, Any], question: Question) -> Reply:
        path = "chat/completions" if question.is_chat else "completions"
        with self._in_form():
            with self._response(path, body, patience=question.patience) as (response, began):
                if "text/event-stream" in response.headers.get("content-type", ""):
                    return _read_stream(question, response, began, self._key)
                response.read()
            document = _document(response.text, self._key)
            if not document.get("choices"):
                raise ServerError(f"the reply has no choices: {self._key.excerpt(response.text)}")
            if question.stream:
                raise Refused("the server answers a request for a stream with a plain reply")
            return join(question, [document], began, [time.perf_counter()])


def _vector(sent: Any) -> Array:
    if isinstance(sent, str):
        return np.frombuffer(base64.b64decode(sent, validate=True), "<f4")
    return np.array([*map(float, sent)])


def _read_stream(question: Question, response: httpx2.Response, began: float, key: ApiKey) -> Reply:
    documents, arrivals, done = [], [], False
    for event in httpx2.EventSource(response):
        now = time.perf_counter()
        if done := event.data.strip() == "[DONE]":
            break
        if event.data.strip():
            documents.append(_document(event.data, key))
            arrivals.append(now)
            if holds_output(documents[-1]):
                cast(_Bounded, response.stream).last_progress = now
    reply = join(question, documents, began, arrivals)
    if not (done or reply.finish):
        message = f"the stream was cut after {len(documents)} chunks: it has no finish_reason"
        raise ServerError(f"{message} and no [DONE]", Cause.CRASHED)
    hide = key.redact_reply  # again, since the chunks may have split it
    calls = tuple(ToolCall(*map(hide, call)) for call in reply.calls)
    return replace(reply, text=hide(reply.text), answer=hide(reply.answer), calls=calls)


def _spellings(question: Question) -> Iterator[dict[str, Any]]:
    """Servers take different parts of OpenAI's fields. The fullest comes first."""
    body: dict[str, Any] = {"stop": list(question.stop)} if question.stop else {}
    scores: list[dict[str, Any]]
    if isinstance(question.prompt, str):
        body["prompt"] = question.prompt
        limits, scores = ["max_tokens"], [{"logprobs": TOP}, {"logprobs": 1}]
    else:
        body["messages"] = as_messages(question.prompt)
        limits = ["max_tokens", "max_completion_tokens"]
        scores = [{"logprobs": True, "top_logprobs": TOP}, {"logprobs": True}]
    streams: list[dict[str, Any]] = [
        {"stream": True, "stream_options": {"include_usage": True}},
        {"stream": True},
    ]
    for limit in limits:
        for score in scores if question.logprobs else [{}]:
            for stream in streams if question.stream else [{"stream": False}]:
                yield {**body, limit: question.max_tokens, **score, **stream}
