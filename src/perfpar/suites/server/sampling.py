"""Whether a server samples as it is asked to: by its temperature, top-k, top-p and seed."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from perfpar.core.verdict import Status, Verdict
from perfpar.suites.server import arithmetic, draws
from perfpar.suites.server.draws import Setting, TokenDraw
from perfpar.suites.server.repeating import ignored_limit, ignored_seed, repeated
from perfpar.suites.server.sampler import (
    BESIDE,
    FEW,
    HOT,
    REPLY_TOKENS,
    Asked,
    ServerSampler,
    at_endpoint,
)
from perfpar.suites.server.session import ServerSession
from perfpar.suites.server.template import is_sound_everywhere

# Each with a setting of its kind that leaves only the likeliest token.
_LIMITS = {
    Setting(0.5): Setting(0.001),
    FEW: Setting(2.0, top_k=1),
    Setting(1.0, top_p=0.5): Setting(1.0, top_p=0.001),
}
_ROUNDS = 8
_MOST_REPLIES = 8  # that are spent on a setting, to see whether it is ignored
_ENOUGH = draws.enough_evidence(groups=200)  # each reply, and each setting in six ways
_SUSPICIOUS = 5.0
_TO_BE_SURE = 1.75  # times the evidence that fails a server: a faulty one may be lucky


def _judge_draws(sampler: ServerSampler) -> Verdict:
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


def _sharpness(group: Sequence[TokenDraw]) -> float:
    """From 1 up, a server that ignores the setting, or is greedy, would have failed."""
    return draws.evidence_against_faulty(group) / (_TO_BE_SURE * _ENOUGH)


def _needs_more(sampler: ServerSampler, setting: Setting, is_chat: bool) -> bool:
    """Bets hold however long they go on, so a suspicion is followed up."""
    groups = sampler.groups()
    here = groups[setting, at_endpoint(is_chat)]
    parts = here, groups[setting, ""], groups[setting, BESIDE]
    if max(draws.evidence(each).max() for each in parts) > _SUSPICIOUS:
        return True
    spent = sum(each.setting == setting for each in sampler.taken_at(is_chat))
    is_hopeless = len(here) + spent > REPLY_TOKENS / 2 and _sharpness(here) * _MOST_REPLIES < spent
    return _sharpness(here) < 1 and not is_hopeless


def _draw_until_sharp(
    sampler: ServerSampler, wanted: Sequence[Asked]
) -> tuple[Verdict, list[Asked]]:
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
    return verdict, [(x, at) for x, at in wanted if _sharpness(groups[x, at_endpoint(at)]) < 1]


def sampling(session: ServerSession) -> Verdict:
    sampler = ServerSampler(session)
    wanted = [(each, is_chat) for is_chat in session.endpoints() for each in (HOT, *_LIMITS)]
    verdict, blunt = _draw_until_sharp(sampler, wanted)
    if verdict.status is Status.FAIL and not is_sound_everywhere(session):
        return arithmetic.left_unjudged("its draws are off, but so is its greedy text")
    if not verdict.passed:
        return verdict
    endpoints = dict.fromkeys(each.reply.question.is_chat for each in sampler.taken)
    seeded = [is_chat for is_chat in endpoints if "seed" in sampler.uncut(is_chat)]
    faults = chain(
        (repeated(sampler, is_chat, (None, None)) for is_chat in endpoints),
        (repeated(sampler, is_chat, (1, 2)) for is_chat in seeded),
        (ignored_limit(sampler, _LIMITS[each], x) for each, x in blunt if each in _LIMITS),
        (ignored_seed(sampler, is_chat) for is_chat in seeded),
    )
    if fault := next(filter(None, faults), None):
        return Verdict(Status.FAIL, fault)
    remarks = [f"{each} was not tried, since {why}" for (each, _), why in sampler.refusals.items()]
    if blunt:
        names = "; at ".join(dict.fromkeys(str(each) for each, _ in blunt))
        remarks.append(f"only a gross fault would show at {names}")
    remarks += ["it takes no seed"] * (not seeded)
    return replace(verdict, message="; ".join(dict.fromkeys(remarks)))
