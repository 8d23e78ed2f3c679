"""One server beside its original, which reads the replies."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

from perfpar.core.context import Progress
from perfpar.core.precision import Precision
from perfpar.suites.server.declared import Allowance, Declared
from perfpar.suites.server.dialogue import ServerDialogue, ServerSettings
from perfpar.suites.server.launching import Address, Program
from perfpar.suites.server.replies import Reply
from perfpar.suites.server.spelling import Reading, ReplyText, Search, Spelling, spell
from perfpar.suites.server.tokens import ChatTokenizer, Ids

if TYPE_CHECKING:
    from perfpar.suites.server.scoring import Scorer


class _ReadingKey(NamedTuple):
    prompt: Ids
    text: str
    max_tokens: int
    wanted: frozenset[int]  # the tokens whose values each row must have


@lru_cache(maxsize=1)
def _reference(original: ChatTokenizer, storage: str) -> "Scorer":
    from perfpar.suites.server.scoring import Scorer

    return Scorer(original, storage)


@lru_cache(maxsize=4)
def _allowance(reference: "Scorer", declared: Declared) -> Allowance:
    return reference.allowance(declared)


@dataclass(eq=False)
class ServerSession(ServerDialogue):
    _spellings: dict[_ReadingKey, Spelling] = field(default_factory=dict)
    _length: int = 0  # of the prompts that are judged, where those are long

    def begin(self, progress: Progress) -> None:
        self._reference_storage = self.declared.reference_storage  # which `as_if` keeps
        super().begin(progress)

    @property
    def declared(self) -> Declared:
        return self.settings.declared

    @property
    def reference(self) -> "Scorer":
        def note(done: int, total: int, doing: str = "") -> None:
            self._doing = doing

        reference = _reference(self.original, self._reference_storage)
        reference.networks.progress = note
        return reference

    @property
    def allowance(self) -> Allowance:
        usual = _allowance(self.reference, self.declared)
        return self.reference.at_length(usual, self._length) if self._length else usual

    def for_long_prompts(self, length: int) -> "ServerSession":
        other = copy(self)
        other._length = length
        return other

    def as_if(self, dtype: str) -> "ServerSession":
        """For judging the same readings under another precision."""
        other = copy(self)
        declared = replace(self.declared, precision=Precision.named(dtype), cache=None)
        other.settings = replace(self.settings, declared=declared)
        return other

    def _reading_key(self, reply: Reply, prompt: Ids | None) -> _ReadingKey:
        wanted = frozenset(
            id
            for token in reply.scored
            for each in (token, *token.rivals)
            for id in self.original.meanings(each)
        )
        ids = prompt or self.prompt_ids(reply.question.prompt)
        return _ReadingKey(ids, reply.text, reply.question.max_tokens, wanted | self.original.ends)

    def _search(self, reply: Reply, prompt: Ids) -> Search:
        question, original = reply.question, self.original
        positions = original.model.positions or len(prompt) + 2 * question.max_tokens + 16
        return spell(
            ReplyText.of(original, reply.text, question.is_chat or self.templates_completions),
            [original.named_by(token) for token in reply.scored],
            self.allowance,
            question.max_tokens,
            positions - len(prompt),
        )

    def read_all(self, replies: Sequence[Reply], prompts: Sequence[Ids] = ()) -> list[Reading]:
        """What the reference makes of replies to the right prompts, or to those given.

        Their searches take each step together, since a step is a pass over the weights.
        """
        from perfpar.suites.server.scoring import Continuation

        keys = [self._reading_key(*pair) for pair in zip_longest(replies, prompts)]
        unread = (x for x in zip(keys, replies, strict=True) if x[0] not in self._spellings)
        searches = {key: self._search(reply, key.prompt) for key, reply in unread}
        answers: dict[_ReadingKey, Any] = dict.fromkeys(searches)
        while answers:
            asked = {}
            for key, rows in answers.items():
                try:
                    spelled, rest = searches[key].send(rows)
                    asked[key] = Continuation(key.prompt + spelled, rest, key.wanted)
                except StopIteration as end:
                    self._spellings[key] = end.value
            scored = self.reference.rows([*asked.values()]) if asked else ()
            answers = dict(zip(asked, scored, strict=True))
            self._steps += 1
        pairs = zip(replies, keys, strict=True)
        return [Reading(reply, key.prompt, *self._spellings[key]) for reply, key in pairs]

    def read(self, reply: Reply) -> Reading:
        return self.read_all([reply])[0]


@lru_cache(maxsize=1)
def session_of(server: Address | Program, settings: ServerSettings) -> ServerSession:
    return ServerSession(server, settings)
