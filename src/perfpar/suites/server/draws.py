"""Whether sampled tokens follow their distributions, each of which is drawn from only once.

Before each draw, bets are placed on ways in which a sampler goes wrong. Under a right sampler no
bet gains on average, so the chance that one multiplies its stake by x is at most 1/x (Markov's
inequality). That holds for any number of draws, and with no approximation.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from perfpar.core.arrays import Array

FALSE_ALARM_BUDGET = 1e-5  # for the whole case
_SINGLE_RANKS, _WIDENING = 8, 1.2  # later ranks are counted in ever wider cells
_TAILS = (2, 5, 20, 40, 64, 256)  # default top-k's lie at or just before these
_STAKES = (-5.0, -2.0, -1.0, -0.5, 0.5, 1.0, 2.0, 4.0, 8.0)  # logs of a payout
_HEATINGS = (0.25, 0.4, 0.55, 0.7, 0.8, 0.9, 1.1, 1.2, 1.4, 1.8, 2.5)  # factors of the temperature
_MOST_HEAT_PAYOUT = 3.0  # so that one stray token decides nothing

EVENTS = (
    "outside the tokens that it may keep",
    "the likeliest",
    "the last one that it must keep",
    *(f"beyond the {rank} likeliest" for rank in _TAILS),
)
BETS = len(EVENTS) * len(_STAKES) + len(_HEATINGS)


class Setting(NamedTuple):
    """Servers cut by top-p before the temperature or after it, so the two are not combined."""

    temperature: float
    top_k: int | None = None
    top_p: float | None = None

    def __str__(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in self._asdict().items() if value)


class Noise(NamedTuple):
    """What a right server's rounding may do to its draws."""

    tie: float = 0.0  # in nats: tokens this close may swap places at a cut
    heat: float = 0.0  # the share by which its temperature may seem to be off
    strays: float = 0.0  # the share of its tokens that may be anything


@dataclass(frozen=True)
class Draw:
    """One step. The tokens are ranked, and grouped into cells."""

    cell: int  # of the token that was drawn
    rank: int
    chances: Array  # [cells], under the setting
    events: Array  # [events, cells]
    gains: Array  # [bets, cells]: the log of what each bet pays
    faulty: Array  # [2, cells]: the chances for a greedy server, and one that ignores the setting


def _cuts(ranked: Array, setting: Setting, tie: float) -> list[int]:
    """How many tokens are kept: at the least, exactly, and at the most."""
    counts = [min(setting.top_k or len(ranked), len(ranked))] * 3
    if setting.top_p:
        mass = np.exp(ranked / setting.temperature).cumsum()
        odds = setting.top_p / (1 - setting.top_p) * np.exp([-tie, 0, tie])
        reached = np.searchsorted(mass, mass[-1] * odds / (1 + odds)) + 1
        counts = np.minimum(reached, counts).tolist()
    fewest, exact, most = counts
    if fewest < len(ranked):
        fewest = max(1, int((ranked > ranked[fewest] + tie).sum()))
    return [fewest, exact, int((ranked >= ranked[most - 1] - tie).sum())]


def draw(logits: Array, token: int, is_scored: Array, setting: Setting, noise: Noise) -> Draw:
    """The chances are those given that the token is one for which `is_scored` is true."""
    order = np.argsort(-logits)
    ranked = np.maximum(logits[order].astype(np.float64) - logits[order[0]], -100.0)
    cuts, scored = _cuts(ranked, setting, noise.tie), is_scored[order]
    wide = _SINGLE_RANKS * _WIDENING ** np.arange(math.log(len(order), _WIDENING))
    edges = np.unique([*range(_SINGLE_RANKS), *wide.astype(int), *_TAILS, *cuts, cuts[0] - 1])
    starts = edges[edges < len(order)]

    def weights(temperature: float) -> Array:
        return np.asarray(np.add.reduceat(np.exp(ranked / temperature) * scored, starts))

    def normalised(rows: Array) -> Array:
        return np.asarray(rows / np.maximum(rows.sum(-1, keepdims=True), 1e-300))

    heats = (1, 1 + noise.heat, 1 / (1 + noise.heat))
    uncut = [weights(setting.temperature * heat) for heat in heats]
    right = normalised(np.array([each * (starts < cut) for each in uncut for cut in cuts]))
    chances = right[1]
    events = np.array(
        [starts >= cuts[2], starts == 0, (starts == cuts[0] - 1) & (cuts[0] < len(order))]
        + [starts >= rank for rank in _TAILS]
    )
    scaled = ranked[starts] / setting.temperature
    heated = np.outer(1 / np.array(_HEATINGS) - 1, scaled - chances @ scaled)
    staked = (events[:, None] * np.array(_STAKES)[:, None]).reshape(-1, len(starts))
    payouts = np.exp([*staked, *np.clip(heated, -50, _MOST_HEAT_PAYOUT)])
    # A bet costs what it would pay on average under the right server that suits it best.
    prices = (1 - noise.strays) * (payouts @ right.T).max(1) + noise.strays * payouts.max(1)
    ignored = uncut[0] if setting.top_k or setting.top_p else weights(1.0)
    rank = int(np.flatnonzero(order == token)[0])
    return Draw(
        int(np.searchsorted(starts, rank, "right")) - 1,
        rank,
        chances,
        events,
        np.log(payouts / np.maximum(prices, 1e-30)[:, None]),
        np.array([(starts == 0) * 1.0, normalised(ignored)]),
    )


def evidence(draws: Sequence[Draw]) -> Array:
    """For each bet, the log of what has become of its stake."""
    return sum((each.gains[:, each.cell] for each in draws), np.zeros(BETS))


def evidence_against_faults(draws: Sequence[Draw]) -> Array:
    """What is to be expected on these steps from each of the `faulty` servers."""
    return np.asarray(sum((x.gains @ x.faulty.T for x in draws), np.zeros((BETS, 2))).max(0))


def enough_evidence(groups: int) -> float:
    """Where so many groups of draws are judged."""
    return math.log(groups * BETS / FALSE_ALARM_BUDGET)


def surprise(draws: Sequence[Draw]) -> float:
    """At least so many nats: minus the log of the chance of drawing these again."""
    return -sum(math.log(max(each.chances[each.cell], 0.01)) for each in draws)


def described(draws: Sequence[Draw], setting: Setting) -> str:
    """What is wrong with draws that have failed."""
    gained = evidence(draws)
    by_event, by_heat = np.split(gained, [len(EVENTS) * len(_STAKES)])
    by_event = by_event.reshape(len(EVENTS), -1).max(1)
    deepest = max(each.rank for each in draws) + 1
    event = 1 if deepest == 1 else 0 if by_event[0] > gained.max() / 2 else int(by_event.argmax())
    seen = sum(each.events[event, each.cell] for each in draws)
    expected = sum(each.events[event] @ each.chances for each in draws)
    counted = f"{seen} of {len(draws)} tokens are {EVENTS[event]}"
    if event == 0:
        cut = "top_k" if setting.top_k else "top_p"
        return f"{counted}: {cut} is ignored, or keeps too many"
    counted += f", where about {expected:.0f} should be"
    if deepest == 1:
        return f"{counted}: it is greedy"
    if by_heat.max() > by_event.max() - 2:
        fitting = setting.temperature * _HEATINGS[int(by_heat.argmax())]
        return f"{counted}: they fit a temperature of about {fitting:.2g}"
    if seen == 0 and event == 2:
        return f"{counted}: it keeps too few"
    if seen < expected / 4 and event > 2:
        return f"{counted}: is a default top_k, top_p or min_p on? The rarest has rank {deepest:,}"
    return counted
