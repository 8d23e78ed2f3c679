"""Whether a server samples as it is asked to: by its temperature, top-k, top-p and seed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, count, pairwise
from typing import Any, NamedTuple

from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Refused
from perfpar.suites.server import arithmetic, draws, texts
from perfpar.suites.server.draws import Draw, Noise, Setting
from perfpar.suites.server.margin import quoted
from perfpar.suites.server.replies import Question, Reply
from perfpar.suites.server.sampled import Sampled, read_sampled
from perfpar.suites.server.session import ServerSession
from perfpar.suites.server.streaming import comparable

Asked = tuple[Setting, bool]  # and whether in a chat

_HOT, _FEW = Setting(1.4), Setting(2.0, top_k=3)
# Each with a setting of its kind that leaves only the likeliest token.
_LIMITS = {
    Setting(0.5): Setting(0.001),
    _FEW: Setting(2.0, top_k=1),
    Setting(1.0, top_p=0.5): Setting(1.0, top_p=0.001),
}
_REPLY_TOKENS, _REPEATED_TOKENS, _ROUNDS = 20, 16, 8
_MOST_REPLIES = 8  # that are spent on a setting, to see whether it is ignored
_ENOUGH = draws.enough_evidence(groups=200)  # each reply, and each setting in five ways
_SUSPICIOUS = 5.0
_MISREAD = 0.02  # the share of tokens that are allowed for where the spelling is a guess
_TRIES = 7
_TO_BE_SURE = 1.75  # times the evidence that fails a server: a faulty one may be lucky


class Taken(NamedTuple):
    """One reply."""

    setting: Setting
    reply: Reply
    draws: list[Draw]


def _where(is_chat: bool) -> str:
    return "in a chat" if is_chat else "in a completion"


@dataclass
class Sampler:
    """The server's, as far as it has been asked."""

    session: ServerSession
    taken: list[Taken] = field(default_factory=list)
    refusals: dict[Asked, Refused] = field(default_factory=dict)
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
        return self.session.question(text, _REPLY_TOKENS, is_chat).given(**fields)

    def _showing_tokens(self, question: Question) -> list[Question]:
        """The ways to ask it in which its tokens show. Each may have a sampler of its own."""
        is_named = arithmetic.logprobs_at(self.session, question.is_chat).passed
        ways = [replace(question, logprobs=True)] * is_named
        ways += [replace(question, stream=True)] * self.session.has_streams(question.is_chat)
        return ways or [question]

    def _draws(self, setting: Setting, steps: Iterable[Sampled]) -> Iterator[Draw]:
        """A token that a text need not show is not scored."""
        size = self.session.allowance.logprobs.whole
        for logits, ids, is_guess in steps:
            shown = self.session.original.always_shown[: len(logits)]
            if shown[list(ids)].any():
                noise = Noise(size, min(size, 1) / 25 + _MISREAD * is_guess)
                yield draws.draw(logits, ids, shown, setting, noise)

    def take_round(self, wanted: Sequence[Asked], number: int) -> None:
        """Requests with different settings run side by side, as they do in a batch."""
        asked = []
        for turn in range(2):
            for place, (setting, is_chat) in enumerate(wanted):
                text = texts.OPEN_ENDED[(place % 4 + 4 * number) % len(texts.OPEN_ENDED)]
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
        for (setting, reply), steps in zip(replies, read, strict=True):
            self.taken.append(Taken(setting, reply, [*self._draws(setting, steps)]))

    def groups(self) -> dict[tuple[Setting, str], list[Draw]]:
        """A fault may lie at one endpoint, or tie the draws of each reply together."""
        groups: dict[tuple[Setting, str], list[Draw]] = defaultdict(list)
        for number, each in enumerate(self.taken):
            question = each.reply.question
            wheres = ["", _where(question.is_chat), "in a stream" if question.stream else "plainly"]
            wheres += [f"in reply {number + 1}, to {quoted(question.text)}"]
            for where in wheres:
                groups[each.setting, where] += each.draws
        return groups


def _judge_draws(sampler: Sampler) -> Verdict:
    """A failure has a line for each setting that fails, on its most telling group."""
    groups, faults = sampler.groups(), {}
    evidence = {name: draws.evidence(group).max() for name, group in groups.items()}
    for setting, where in sorted(groups, key=lambda name: -evidence[name]):
        if evidence[setting, where] > _ENOUGH and setting not in faults:
            what = draws.described(groups[setting, where], setting)
            faults[setting] = f"at {setting}{', ' * bool(where)}{where}: {what}"
    metrics = {"tokens": sum(len(each.draws) for each in sampler.taken)}
    status = Status.FAIL if faults else Status.PASS
    return Verdict(status, "\n".join(faults.values()), metrics=metrics)


def _sharpness(group: Sequence[Draw]) -> float:
    """From 1 up, a server that ignores the setting, or is greedy, would have failed."""
    return draws.evidence_against_faulty(group) / (_TO_BE_SURE * _ENOUGH)


def _needs_more(sampler: Sampler, setting: Setting, is_chat: bool) -> bool:
    """Bets hold however long they go on, so a suspicion is followed up."""
    groups = sampler.groups()
    here = groups[setting, _where(is_chat)]
    if max(draws.evidence(each).max() for each in (here, groups[setting, ""])) > _SUSPICIOUS:
        return True
    spent = sum((x.setting, x.reply.question.is_chat) == (setting, is_chat) for x in sampler.taken)
    is_hopeless = len(here) + spent > _REPLY_TOKENS / 2 and _sharpness(here) * _MOST_REPLIES < spent
    return _sharpness(here) < 1 and not is_hopeless


def _text(session: ServerSession, question: Question) -> str | None:
    (outcome,) = session.ask_all([replace(question, max_tokens=_REPEATED_TOKENS)])
    return outcome.text if isinstance(outcome, Reply) else None


def _repeated(sampler: Sampler, is_chat: bool, seeds: tuple[int | None, ...]) -> str | None:
    """Replies to one prompt must differ, whether their seeds differ or they have none."""
    here = [each for each in sampler.taken if each.reply.question.is_chat == is_chat]
    said = defaultdict(set)
    for setting, reply, _ in here:
        if ("seed" in reply.question.fields) == (None not in seeds):
            said[setting, reply.question.text].add(comparable(reply))
    if any(len(each) > 1 for each in said.values()):
        return None
    hottest = max((each.setting for each in here), key=lambda each: each.temperature)
    for text in texts.OPEN_ENDED:
        pair = {_text(sampler.session, sampler.question(hottest, is_chat, text, x)) for x in seeds}
        if len(pair) > 1:
            return None
    which = "no seed" if None in seeds else "different seeds"
    what = (
        f"two requests with {which} got the same reply to each of {len(texts.OPEN_ENDED)} prompts"
    )
    return f"it is greedy, or its random numbers repeat: at {hottest}, {_where(is_chat)}, {what}"


def _ignored_seed(sampler: Sampler, is_chat: bool) -> str | None:
    """Rounding may part two replies now and then, so one repetition is enough."""
    here = [each for each in sampler.taken if each.reply.question.is_chat == is_chat]
    few = [each for each in here if each.setting == _FEW] or here  # which has the fewest near ties
    setting, reply, *_ = max(few, key=lambda each: draws.surprise(each.draws[:_REPEATED_TOKENS]))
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
    open_ones = wanted
    for number in range(_ROUNDS):
        sampler.take_round(open_ones, number)
        if not sampler.taken and sampler.refusals:
            raise next(iter(sampler.refusals.values()))
        if not any(each.draws for each in sampler.taken):
            return Verdict(Status.ERROR, "nothing was compared: no reply held a token"), []
        wanted = [each for each in wanted if each not in sampler.refusals]
        open_ones = [each for each in wanted if _needs_more(sampler, *each)]
        if not ((verdict := _judge_draws(sampler)).passed and open_ones):
            break
    groups = sampler.groups()
    return verdict, [(x, at) for x, at in wanted if _sharpness(groups[x, _where(at)]) < 1]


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
        (_repeated(sampler, is_chat, (None, None)) for is_chat in endpoints),
        (_repeated(sampler, is_chat, (1, 2)) for is_chat in seeded),
        (_ignored_limit(sampler, _LIMITS[each], x) for each, x in blunt if each in _LIMITS),
        (_ignored_seed(sampler, is_chat) for is_chat in seeded),
    )
    if fault := next(filter(None, faults), None):
        return Verdict(Status.FAIL, fault)
    remarks = [f"{each} was not tried, since {why}" for (each, _), why in sampler.refusals.items()]
    if blunt:
        names = "; at ".join(dict.fromkeys(str(each) for each, _ in blunt))
        remarks.append(f"only a gross fault would show at {names}")
    remarks += ["it takes no seed"] * (not seeded)
    return replace(verdict, message="; ".join(dict.fromkeys(remarks)))
