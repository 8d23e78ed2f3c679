"""Asking a server for sampled replies, and keeping their draws."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from perfpar.errors import Refused
from perfpar.suites.server import arithmetic, draws, texts
from perfpar.suites.server.draws import LogitNoise, Setting, TokenDraw
from perfpar.suites.server.margin import quoted
from perfpar.suites.server.replies import Question, Reply
from perfpar.suites.server.sampled import Sampled, read_sampled
from perfpar.suites.server.session import ServerSession

Asked = tuple[Setting, bool]  # and whether in a chat

HOT, FEW = Setting(1.4), Setting(2.0, top_k=3)
REPLY_TOKENS = 20
BESIDE = "beside a wide top_k or top_p"
_WIDE_TOP_K, _WIDE_TOP_P = 5000, 0.9999
_MISREAD = 0.02  # the share of tokens that are allowed for where the spelling is a guess


class Taken(NamedTuple):
    """One reply."""

    setting: Setting
    reply: Reply
    draws: list[TokenDraw]


def at_endpoint(is_chat: bool) -> str:
    return "in a chat" if is_chat else "in a completion"


@dataclass
class ServerSampler:
    """The server's, as far as it has been asked."""

    session: ServerSession
    taken: list[Taken] = field(default_factory=list)
    refusals: dict[Asked, Refused] = field(default_factory=dict)
    _seeds: Iterator[int] = field(default_factory=lambda: count(101))

    def uncut(self, is_chat: bool) -> dict[str, Any]:
        """The fields that turn default cuts off, and the seed, as far as the server takes them."""
        accepted = partial(self.session.accepted, is_chat)
        fields = accepted({"top_k": 0, "top_p": 1.0, "min_p": 0.0, "seed": 1})
        return fields if "top_k" in fields else fields | accepted({"top_k": -1})

    def question(self, setting: Setting, is_chat: bool, text: str, seed: int | None) -> Question:
        fields = self.uncut(is_chat) | {name: x for name, x in setting._asdict().items() if x}
        if fields.pop("seed", None) and seed is not None:
            fields["seed"] = seed
        return self.session.question(text, REPLY_TOKENS, is_chat).given(**fields)

    def _beside_other_cuts(self, question: Question, setting: Setting) -> Question:
        """With cuts that keep all but a trace, since code for several may drop one of them."""
        vocab = self.session.original.model.vocab or _WIDE_TOP_K
        wide = {"top_k": min(vocab - 1, _WIDE_TOP_K), "top_p": _WIDE_TOP_P}
        taken = self.session.accepted(question.is_chat, wide)
        return question.given(**{key: x for key, x in taken.items() if not getattr(setting, key)})

    def _showing_tokens(self, question: Question) -> list[Question]:
        """The ways to ask it in which its tokens show. Each may have a sampler of its own."""
        is_named = arithmetic.logprobs_at(self.session, question.is_chat).passed
        ways = [replace(question, logprobs=True)] * is_named
        ways += [replace(question, stream=True)] * self.session.has_streams(question.is_chat)
        return ways or [question]

    def _draws(self, setting: Setting, steps: Iterable[Sampled]) -> Iterator[TokenDraw]:
        """A token that a text need not show is not scored."""
        size = self.session.allowance.logprobs.whole
        for logits, ids, is_guess in steps:
            shown = self.session.original.always_shown[: len(logits)]
            if shown[list(ids)].any():
                noise = LogitNoise(size, min(size, 1) / 25 + _MISREAD * is_guess)
                yield draws.draw(logits, ids, shown, setting, noise)

    def take_round(self, wanted: Sequence[Asked], number: int) -> None:
        """Requests with different settings run side by side, as they do in a batch."""
        asked = []
        for turn in range(2):
            for place, (setting, is_chat) in enumerate(wanted):
                text = texts.OPEN_ENDED[(place % 4 + 4 * number) % len(texts.OPEN_ENDED)]
                seed = None if setting == HOT else next(self._seeds)
                question = self.question(setting, is_chat, text, seed)
                if (turn + is_chat + number) % 2 and setting != HOT:
                    question = self._beside_other_cuts(question, setting)
                ways = self._showing_tokens(question)
                asked.append((setting, ways[turn % len(ways)]))
        replies = []
        outcomes = self.session.ask_all([question for _, question in asked])
        for (setting, question), outcome in zip(asked, outcomes, strict=True):
            if isinstance(outcome, Refused):
                self.refusals[setting, question.is_chat] = outcome
            elif isinstance(outcome, Reply):
                replies.append((setting, outcome))
        read = read_sampled(self.session, [reply for _, reply in replies])
        for (setting, reply), steps in zip(replies, read, strict=True):
            self.taken.append(Taken(setting, reply, [*self._draws(setting, steps)]))

    def taken_at(self, is_chat: bool) -> list[Taken]:
        return [each for each in self.taken if each.reply.question.is_chat == is_chat]

    def groups(self) -> dict[tuple[Setting, str], list[TokenDraw]]:
        """A fault may lie at one endpoint, or tie the draws of each reply together."""
        groups: dict[tuple[Setting, str], list[TokenDraw]] = defaultdict(list)
        for number, each in enumerate(self.taken):
            question = each.reply.question
            wheres = [
                "",
                at_endpoint(question.is_chat),
                "in a stream" if question.stream else "plainly",
            ]
            fields = question.fields
            if fields.get("top_p") == _WIDE_TOP_P or fields.get("top_k", 0) > (FEW.top_k or 0):
                wheres.append(BESIDE)
            wheres += [f"in reply {number + 1}, to {quoted(question.text)}"]
            for where in wheres:
                groups[each.setting, where] += each.draws
        return groups
