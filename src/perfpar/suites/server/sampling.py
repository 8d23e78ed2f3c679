"""Whether a server samples as it is asked to: by its temperature, top-k, top-p and seed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, count, pairwise
from typing import Any, NamedTuple

from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Cause, Refused
from perfpar.suites.server import arithmetic, draws, texts
from perfpar.suites.server.draws import Draw, Noise, Setting
from perfpar.suites.server.margin import quoted
from perfpar.suites.server.replies import Question, Reply, shared_length
from perfpar.suites.server.sampled import Sampled, read_sampled
from perfpar.suites.server.session import ServerSession

Asked = tuple[Setting, bool]  # and whether in a chat

_HOT, _FEW = Setting(1.4), Setting(2.0, top_k=3)
# Each with a setting of its kind that leaves only the likeliest token.
_LIMITS = {
    Setting(0.5): Setting(0.001),
    _FEW: Setting(2.0, top_k=1),
    Setting(1.0, top_p=0.5): Setting(1.0, top_p=0.001),
}
_REPLY_TOKENS, _REPEATED_TOKENS, _ROUNDS = 20, 16, 4
_MOST_GROUPS = 500  # each reply, each setting at each endpoint and at both, and all of them
_MISREAD = 0.02  # the share of tokens that are allowed for where the spelling is a guess
_NEVER_BY_CHANCE = 18.0  # in nats
_TRIES = 7
_TO_BE_SURE = 1.75  # times the evidence that fails a server: a faulty one may be lucky


class Taken(NamedTuple):
    """One reply."""

    setting: Setting
    reply: Reply
    ids: Sequence[int]
    draws: Sequence[Draw | None]  # None for a token that a text need not show

    @property
    def scored(self) -> list[Draw]:
        return [each for each in self.draws if each]

    def surprise_shared_with(self, other: "Taken") -> float:
        return draws.surprise([*filter(None, self.draws[: shared_length(self.ids, other.ids)])])


def _where(is_chat: bool) -> str:
    return "in a chat" if is_chat else "in a completion"


@dataclass
class Sampler:
    """The server's, as far as it has been asked."""

    session: ServerSession
    taken: list[Taken] = field(default_factory=list)
    refusals: dict[Asked, Refused] = field(default_factory=dict)
    max_tokens: int = _REPLY_TOKENS
    _seeds: Iterator[int] = field(default_factory=lambda: count(101))

    def uncut(self, is_chat: bool) -> dict[str, Any]:
        """The fields that turn default cuts off, and the seed, as far as the server takes them."""
        accepted = partial(self.session.accepted, is_chat)
        fields = accepted({"top_k": -1, "top_p": 1.0, "min_p": 0.0, "seed": 1})
        return fields if "top_k" in fields else fields | accepted({"top_k": 0})

    def question(self, setting: Setting, is_chat: bool, text: str, seed: int | None) -> Question:
        fields = self.uncut(is_chat) | {name: x for name, x in setting._asdict().items() if x}
        if fields.pop("seed", None) and seed is not None:
            fields["seed"] = seed
        return self.session.question(text, self.max_tokens, is_chat).given(**fields)

    def _showing_tokens(self, question: Question) -> list[Question]:
        """The ways to ask it in which its tokens show. Each may have a sampler of its own."""
        is_named = arithmetic.logprobs_at(self.session, question.is_chat).passed
        ways = [replace(question, logprobs=True)] * is_named
        ways += [replace(question, stream=True)] * self.session.has_streams(question.is_chat)
        return ways or [question]

    def _noise(self, sampled: Sampled) -> Noise:
        size = self.session.allowance.logprobs.whole
        return Noise(size, min(size, 1) / 25 + _MISREAD * (not sampled.is_certain))

    def _draws(self, setting: Setting, sampled: Sampled) -> Iterator[Draw | None]:
        for id, logits in zip(sampled.ids, sampled.logits, strict=False):
            shown = self.session.original.always_shown[: len(logits)]
            yield (
                draws.draw(logits, id, shown, setting, self._noise(sampled)) if shown[id] else None
            )

    def take_round(self, wanted: Sequence[Asked], number: int) -> None:
        """Requests with different settings run side by side, as they do in a batch."""
        asked = []
        for turn in range(2 * _REPLY_TOKENS // self.max_tokens):
            for place, (setting, is_chat) in enumerate(wanted):
                text = texts.OPEN_ENDED[
                    (place % 4 + 4 * number + turn // 2) % len(texts.OPEN_ENDED)
                ]
                seed = None if setting == _HOT else next(self._seeds)
                ways = self._showing_tokens(self.question(setting, is_chat, text, seed))
                asked.append((setting, ways[turn % len(ways)]))
        replies = []
        outcomes = self.session.ask_all([question for _, question in asked])
        for (setting, question), outcome in zip(asked, outcomes, strict=True):
            if isinstance(outcome, Refused):
                self.refusals[setting, question.is_chat] = outcome
            elif isinstance(outcome, Reply):
                replies.append((setting, outcome))
        read = read_sampled(self.session, [reply for _, reply in replies])
        taken = [
            Taken(setting, reply, sampled.ids, [*self._draws(setting, sampled)])
            for (setting, reply), sampled in zip(replies, read, strict=True)
        ]
        unclear = sum(bool(each.reply.text and not each.ids) for each in taken)
        if 4 * unclear > len(taken) and self.max_tokens > 1:
            self.max_tokens = 1  # the clear replies are no fair sample, and one token is clear
            return self.take_round(wanted, number)
        self.taken += taken
        return None

    def groups(self) -> dict[tuple[Setting, str], list[Draw]]:
        """A fault may lie at one endpoint, or tie the draws of each reply together."""
        groups: dict[tuple[Setting, str], list[Draw]] = defaultdict(list)
        for number, each in enumerate(self.taken):
            question = each.reply.question
            wheres = ["", _where(question.is_chat), "in a stream" if question.stream else "plainly"]
            wheres += [f"in reply {number + 1}, to {quoted(question.text)}"] * (len(each.ids) > 1)
            for where in wheres:
                groups[each.setting, where] += each.scored
        return groups


def _judge_draws(sampler: Sampler) -> Verdict:
    groups, enough = sampler.groups(), draws.enough_evidence(_MOST_GROUPS)
    ratios = {name: float(draws.evidence(group).max()) / enough for name, group in groups.items()}
    metrics = {"tokens": sum(len(each.scored) for each in sampler.taken)}
    setting, where = worst = max(ratios, key=ratios.__getitem__)
    if ratios[worst] <= 1:
        return Verdict(Status.PASS, metrics=metrics)
    what = draws.described(groups[worst], setting)
    return Verdict(Status.FAIL, f"at {setting}{', ' * bool(where)}{where}: {what}", metrics=metrics)


def _sharpness(sampler: Sampler, setting: Setting, is_chat: bool) -> float:
    """From 1 up, a server that ignores the setting, or is greedy, would have failed."""
    expected = draws.evidence_against_faulty(sampler.groups()[setting, _where(is_chat)])
    return expected / (_TO_BE_SURE * draws.enough_evidence(_MOST_GROUPS))


def _repeated(sampler: Sampler) -> str | None:
    """Replies to one prompt with different seeds, or with none, must differ."""
    earlier: dict[object, Taken] = {}
    for each in sampler.taken:
        question = each.reply.question
        other = earlier.setdefault((each.setting, question.prompt), each)
        if other is not each and each.surprise_shared_with(other) > _NEVER_BY_CHANCE:
            seeds = [x.reply.question.fields.get("seed") for x in (other, each)]
            which = "no seed" if None in seeds else f"the seeds {seeds[0]} and {seeds[1]}"
            same = f"two requests with {which} both gave {quoted(each.reply.text)}"
            return f"its random numbers repeat: {_where(question.is_chat)}, {same}"
    return None


def _text(session: ServerSession, question: Question) -> str | None:
    (outcome,) = session.ask_all([replace(question, max_tokens=_REPEATED_TOKENS)])
    return outcome.text if isinstance(outcome, Reply) else None


def _ignored_seed(sampler: Sampler, is_chat: bool) -> str | None:
    """Rounding may part two replies now and then, so one repetition is enough."""
    here = [each for each in sampler.taken if each.reply.question.is_chat == is_chat]
    few = [each for each in here if each.setting == _FEW] or here  # which has the fewest near ties
    setting, reply, *_ = max(few, key=lambda each: draws.surprise(each.scored[:_REPEATED_TOKENS]))
    for seed in (0, 7):  # careless code takes 0 for no seed
        question = sampler.question(setting, is_chat, reply.question.text, seed)
        said = (_text(sampler.session, question) or "" for _ in range(_TRIES))
        same = next((first for first, second in pairwise(said) if first == second), None)
        if same is None:
            what = f"{_TRIES} requests for {quoted(question.text)} with the seed {seed}"
            return f"the seed is ignored {_where(is_chat)}: of {what}, none repeated the one before"
        if len(sampler.session.original.encode(same)) > _REPEATED_TOKENS / 2:  # or else, by chance
            break
    return None


def _ignored_limit(sampler: Sampler, limit: Setting, is_chat: bool) -> str | None:
    """Where the server's noise hides its draws, it is held to its own greedy text."""
    session = sampler.session
    for text in texts.OPEN_ENDED[:_TRIES]:
        greedy = _text(session, session.question(text, _REPEATED_TOKENS, is_chat))
        drawn = _text(session, sampler.question(limit, is_chat, text, None))
        if drawn is None or (drawn == greedy and len(drawn) > _REPEATED_TOKENS):
            return None
    return f"at {limit}, {_where(is_chat)}: none of {_TRIES} replies is its own greedy text"


def _draw_until_sharp(sampler: Sampler, wanted: Sequence[Asked]) -> tuple[Verdict, list[Asked]]:
    """The verdict on the draws, and the settings of which they say too little."""
    sharpness = dict.fromkeys(wanted, 0.0)
    for number in range(_ROUNDS):
        sampler.take_round(wanted, number)
        if not sampler.taken and sampler.refusals:
            raise next(iter(sampler.refusals.values()))
        if not any(each.scored for each in sampler.taken):
            return Verdict(Status.ERROR, "nothing was compared: no reply held a token"), []
        verdict = _judge_draws(sampler)
        sharpness = {x: _sharpness(sampler, *x) for x in sharpness if x not in sampler.refusals}
        # Those that the remaining rounds may yet make sharp.
        wanted = [x for x, value in sharpness.items() if (number + 1) / (_ROUNDS + 1) < value < 1]
        if not (verdict.passed and wanted):
            break
    return verdict, [each for each, value in sharpness.items() if value < 1]


def sampling(session: ServerSession) -> Verdict:
    sampler = Sampler(session)
    wanted = [(each, is_chat) for is_chat in session.endpoints() for each in (_HOT, *_LIMITS)]
    verdict, blunt = _draw_until_sharp(sampler, wanted)
    if verdict.status is Status.FAIL and not arithmetic.is_sound(session):
        return arithmetic.left_unjudged("its draws are off, but so is its greedy text")
    if not verdict.passed:
        return verdict
    endpoints = dict.fromkeys(each.reply.question.is_chat for each in sampler.taken)
    seeded = [is_chat for is_chat in endpoints if "seed" in sampler.uncut(is_chat)]
    faults = chain(
        [_repeated(sampler)],
        (_ignored_limit(sampler, _LIMITS[each], x) for each, x in blunt if each in _LIMITS),
        (_ignored_seed(sampler, is_chat) for is_chat in seeded),
    )
    if fault := next(filter(None, faults), None):
        return Verdict(Status.FAIL, fault)
    if any(setting == _HOT for setting, _ in blunt):
        message = f"its replies show too little: at {_HOT}, even a greedy server might pass"
        return Verdict(Status.SKIP, message, cause=Cause.REFERENCE)
    remarks = [f"{each} was not tried, since {why}" for (each, _), why in sampler.refusals.items()]
    remarks += [f"at {each}, only a setting that is ignored would show" for each, _ in blunt]
    remarks += ["it takes no seed"] * (not seeded)
    if sampler.max_tokens == 1:
        remarks.append("only first tokens were judged, since it does not show the others")
    return replace(verdict, message="; ".join(dict.fromkeys(remarks)))
