"""Asking one server, and finding out which endpoints and fields it takes."""

import threading
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

from perfpar.core.arrays import Array
from perfpar.core.context import Progress, no_progress
from perfpar.core.hangs import Hangs
from perfpar.errors import Cause, Refused, Skip, UsageError
from perfpar.originals.model import patience
from perfpar.suites.server.api_key import ApiKey
from perfpar.suites.server.client import NotText, ServerError
from perfpar.suites.server.declared import Declared
from perfpar.suites.server.launching import Address, Program
from perfpar.suites.server.replies import Prompt, Question, Reply
from perfpar.suites.server.texts import OPENINGS
from perfpar.suites.server.tokens import ChatTokenizer, Ids

_CORE_CONTEXT = 128  # tokens of a prompt's text and its reply, which every server has room for
_SECONDS_BETWEEN_SIGNS_OF_LIFE = 0.25
# Servers have defaults of their own, or take them from generation_config.json.
_NO_PENALTIES = {
    "repetition_penalty": 1.0,
    "repeat_penalty": 1.0,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
}


@dataclass(frozen=True)
class ServerSettings:
    model: str
    weights: str | None
    declared: Declared
    served_model: str | None
    tokens: int | None
    concurrency: int
    api_key_env: str | None
    context: int | None = None  # the length of the long prompt
    pooling: str | None = None  # of a model that embeds, in place of its own


_original = lru_cache(maxsize=1)(ChatTokenizer)


def served_name(listed: Sequence[str], model: str) -> str:
    if len(listed) == 1:
        return listed[0]
    if listed and model not in listed:
        names = ", ".join(listed[:10])
        raise UsageError(f"choose with --option served_model=NAME; the server has: {names}")
    return model


@dataclass(eq=False)
class ServerDialogue:
    """Kept from case to case, since several cases need the same replies."""

    server: Address | Program
    settings: ServerSettings
    progress: Progress = no_progress
    broken_streams: ServerError | None = None
    _steps: int = 0
    _doing: str = ""
    _hangs: Hangs = field(default_factory=lambda: Hangs(2))
    _offered: set[object] = field(default_factory=set)  # the kinds of question that it has answered
    _replies: dict[Question, Reply] = field(default_factory=dict)
    _no_penalties: dict[bool, dict[str, Any]] = field(default_factory=dict)  # by endpoint
    _accepted: dict[Question, dict[str, Any]] = field(default_factory=dict)

    def begin(self, progress: Progress) -> None:
        self.progress, self._steps = progress, 0
        with self.working():
            self.original = _original(self.settings.model, self.settings.weights)
            self.client = self.server(ApiKey.from_environment(self.settings.api_key_env))
            self.client.patience = patience(self.original.model.name)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Keeps the limit on time without progress from ending work that has limits of its own."""
        done = threading.Event()

        def report() -> None:
            while not done.wait(_SECONDS_BETWEEN_SIGNS_OF_LIFE):
                # How many there will be is not known.
                self.progress(self._steps, self._steps + 20, self._doing)

        reporter = threading.Thread(target=report, daemon=True)
        reporter.start()
        try:
            yield
        finally:
            done.set()
            reporter.join()

    @cached_property
    def served_model(self) -> str:
        return self.settings.served_model or served_name(self.client.models(), self.settings.model)

    def _send(self, question: Question) -> Reply:
        if self._hangs.are_too_many:
            message = f"not tried: {self._hangs.most} replies in a row stalled"
            raise ServerError(message, Cause.TIMED_OUT)
        self._steps, self._doing = self._steps + 1, ""
        try:
            sent = question.given(**self._no_penalties.get(question.is_chat, {}))
            reply = replace(self.client.ask(self.served_model, sent), question=question)
        except ServerError as error:
            if not question.stream:
                self._hangs.note(error.cause)
            elif not (question.stop or question.fields or isinstance(error, NotText)):
                self.broken_streams = error
            self.server.check()
            raise
        self._hangs.note(None)
        self._offered.add(question.kind)
        return reply

    def ask(self, question: Question) -> Reply:
        """A server may lack a feature or a long context, but may not pick among short prompts."""
        try:
            return self._send(question)
        except Refused as refusal:
            if question.kind not in self._offered:
                raise
            length = len(self.original.encode(question.text)) + question.max_tokens
            if length > _CORE_CONTEXT:
                raise
            message = f"it refused a request for {length} tokens in all, and answers others like it"
            raise ServerError(f"{message}: {refusal}", Cause.REFUSED) from None

    def embed(self, texts: str | Sequence[str], **fields: str) -> list[Array]:
        try:
            return self.client.embed(self.served_model, texts, **fields)
        except ServerError:
            self.server.check()
            raise

    def ask_once(self, question: Question) -> Reply:
        if question not in self._replies:
            self._replies[question] = self.ask(question)
        return self._replies[question]

    def ask_together(self, questions: Sequence[Question]) -> list[Reply]:
        if len(questions) == 1:
            return [self.ask(questions[0])]
        try:
            with ThreadPoolExecutor(len(questions)) as threads:
                return list(threads.map(self._send, questions))
        except Refused:
            for question in questions:  # it may serve one user at a time, but must do that
                self.ask(question)
            raise

    def ask_all(self, questions: Sequence[Question]) -> list[Reply | Refused | NotText]:
        """Several at once where the server allows that, which is quicker."""

        def outcome(question: Question) -> Reply | Refused | NotText:
            try:
                return self._send(replace(question, patience=users * question.patience))
            except (Refused, NotText) as error:
                return error

        with ThreadPoolExecutor(users := self.settings.concurrency) as threads:
            first = list(threads.map(outcome, questions))
        pairs = zip(questions, first, strict=True)
        return [outcome(asked) if isinstance(got, Refused) else got for asked, got in pairs]

    def accepted(self, is_chat: bool, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Those of these fields that the endpoint takes. A strict one refuses what it lacks."""
        question = Question(self.prompt("Hello", is_chat), 1).given(**fields)
        if question not in self._accepted:
            try:
                self.ask(question)
                self._accepted[question] = dict(fields)
            except (Refused, ServerError) as error:
                if error.cause is Cause.TIMED_OUT:
                    raise
                if error.cause is Cause.CRASHED:  # some hang up, and then go on as before
                    self.ask(replace(question, fields_json="{}"))
                alone = (self.accepted(is_chat, dict([each])) for each in fields.items())
                self._accepted[question] = dict(ChainMap(*alone)) if len(fields) > 1 else {}
        return self._accepted[question]

    def _refusal(self, question: Question) -> Refused | None:
        try:
            self.ask_once(question)
        except Refused as refusal:
            return refusal
        self._no_penalties[question.is_chat] = self.accepted(question.is_chat, _NO_PENALTIES)
        return None

    @cached_property
    def completions_refusal(self) -> Refused | None:
        return self._refusal(Question("Hello", 1))

    @cached_property
    def chat_refusal(self) -> Skip | None:
        if not self.original.has_template:
            return Skip(f"{self.settings.model} has no chat template")
        return self._refusal(Question((("user", "Hello"),), 1))

    def has_streams(self, is_chat: bool) -> bool:
        """That work. Those that do not have a case of their own."""
        with suppress(Refused, ServerError):
            if not self.broken_streams:
                return bool(self.ask_once(Question(self.prompt("Hello", is_chat), 1, stream=True)))
        return False

    def endpoints(self) -> list[bool]:
        """For each endpoint that can be judged, whether it is the chat one."""
        refusals = {False: self.completions_refusal, True: self.chat_refusal}
        if all(refusals.values()):
            cause = Cause.REFUSED if self.original.has_template else Cause.MODEL_FILES
            raise Skip("; ".join(map(str, refusals.values())), cause)
        return [is_chat for is_chat, refusal in refusals.items() if not refusal]

    @cached_property
    def templates_completions(self) -> bool:
        """Ollama makes a user's message even of a plain prompt. Its count of tokens shows that."""
        if self.completions_refusal or self.chat_refusal:
            return False
        plain, chat = (self.ask_once(Question(p, 1)) for p in ("Hello", (("user", "Hello"),)))
        unwrapped = len(self.original.prompt_ids("Hello"))
        return (
            plain.prompt_tokens == chat.prompt_tokens and (plain.prompt_tokens or 0) > unwrapped + 2
        )

    @cached_property
    def counts_prompts(self) -> bool:
        """Some servers do not count a prompt's tokens, or only those that are not in the cache."""
        question = self.question(OPENINGS[0], 1)
        first, again = (self.ask(question).prompt_tokens or 0 for _ in range(2))
        return first == again > len(self.original.encode(question.text)) / 2

    def prompt(self, text: str, is_chat: bool | None = None) -> Prompt:
        """For the completions endpoint, unless it is absent or the other is asked for."""
        if is_chat is None and (is_chat := bool(self.completions_refusal)):
            self.endpoints()
        return (("user", text),) if is_chat else text

    def prompt_ids(self, prompt: Prompt) -> Ids:
        if isinstance(prompt, str) and self.templates_completions:
            prompt = (("user", prompt),)
        return self.original.prompt_ids(prompt)

    def room(self, max_tokens: int, is_chat: bool | None = None) -> int:
        """The tokens that a prompt's text may have, within the model's positions."""
        around = len(self.prompt_ids(self.prompt("a", is_chat)))
        return self.original.model.context - around - max_tokens - 2

    def question(
        self, text: str, max_tokens: int, is_chat: bool | None = None, logprobs: bool = False
    ) -> Question:
        """Made to fit a model with few positions."""
        max_tokens = max(1, min(max_tokens, self.room(0, is_chat) // 2))
        text = self.original.cut(text, self.room(max_tokens, is_chat))
        return Question(self.prompt(text, is_chat), max_tokens, logprobs=logprobs)
