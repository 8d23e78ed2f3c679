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
_MOST_PAYOUT, _PRICE_OF_STRAYS = 8.0, 0.1  # a bet on the temperature pays less where many stray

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


class LogitNoise(NamedTuple):
    """What a right server's rounding may do to its draws."""

    size: float = 0.0  # of its logits' error, in nats: tokens this close may swap places at a cut
    strays: float = 0.0  # the share of its tokens that may be anything

    def temperatures(self, asked: float) -> list[float]:
        """What its own may seem to be. Sampling adds Gumbel noise, to whose variance this adds."""
        hottest = math.hypot(asked, self.size * math.sqrt(6) / math.pi)
        seeming = (asked, hottest, asked / (1 + self.size**2 / 8))
        return [*dict.fromkeys(round(each, 3) for each in seeming)]


@dataclass(frozen=True)
class TokenDraw:
    """One step."""

    rank: int
    chance: float  # of that token, or of all in its cell
    happened: Array  # [events]
    expected: Array  # [events]: their chances
    gains: Array  # [bets]: the log of what each has paid
    # And would pay on average if the server ignored the setting or, at a hot one, were greedy.
    faulty_gains: Array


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


def draw(
    logits: Array, ids: Sequence[int], is_scored: Array, setting: Setting, noise: LogitNoise
) -> TokenDraw:
    """One of `ids` was drawn, and each bet takes the one that pays it least.

    The chances are those given that `is_scored` is true of the token. Others pay the stake back.
    """
    costs = np.sort(-logits)
    ranked = np.maximum(costs[0] - costs.astype(np.float64), -100.0)
    cuts = _cuts(ranked, setting, noise.size)
    scored = np.ones(len(costs), bool)
    scored[np.searchsorted(costs, -logits[~is_scored])] = False
    wide = _SINGLE_RANKS * _WIDENING ** np.arange(math.log(len(costs), _WIDENING))
    edges = np.unique([*range(_SINGLE_RANKS), *wide.astype(int), *_TAILS, *cuts, cuts[0] - 1])
    starts = edges[edges < len(costs)]

    def weights(temperature: float) -> Array:
        return np.asarray(np.add.reduceat(np.exp(ranked / temperature) * scored, starts))

    def normalised(rows: Array) -> Array:
        return np.asarray(rows / np.maximum(rows.sum(-1, keepdims=True), 1e-300))

    uncut = [*map(weights, noise.temperatures(setting.temperature))]
    right = normalised(np.array([each * (starts < cut) for each in uncut for cut in cuts]))
    chances = right[1]
    events = np.array(
        [starts >= cuts[2], starts == 0, (starts == cuts[0] - 1) & (cuts[0] < len(costs))]
        + [starts >= rank for rank in _TAILS]
    )
    scaled = ranked[starts] / setting.temperature
    heated = np.outer(1 / np.array(_HEATINGS) - 1, scaled - chances @ scaled)
    staked = (events[:, None] * np.array(_STAKES)[:, None]).reshape(-1, len(starts))
    most = min(math.log(1 + _PRICE_OF_STRAYS / max(noise.strays, 1e-9)), _MOST_PAYOUT)
    payouts = np.exp([*staked, *np.clip(heated, -50, most)])
    # A bet costs what it would pay on average under the right server that suits it best.
    prices = (1 - noise.strays) * (payouts @ right.T).max(1) + noise.strays * payouts.max(1)
    if setting.top_k or setting.top_p:
        faulty = uncut[0]
    else:
        faulty = weights(1.0) if setting.temperature < 1 else (starts == 0) * 1.0
    gains = np.log(payouts / np.maximum(prices, 1e-30)[:, None])
    ranks = np.searchsorted(costs, -logits[list(ids)])
    cells = np.searchsorted(starts, ranks, "right") - 1
    return TokenDraw(
        int(ranks.min()),
        float(chances[cells].sum()),
        events[:, cells.min()],
        events @ chances,
        (gains[:, cells] * is_scored[list(ids)]).min(1),
        gains @ normalised(faulty) * (len(ids) == 1),
    )


def evidence(draws: Sequence[TokenDraw]) -> Array:
    """For each bet, the log of what has become of its stake."""
    return sum((each.gains for each in draws), np.zeros(BETS))


def evidence_against_faulty(draws: Sequence[TokenDraw]) -> float:
    return float(sum((each.faulty_gains for each in draws), np.zeros(BETS)).max())


def enough_evidence(groups: int) -> float:
    """Where so many groups of draws are judged."""
    return math.log(groups * BETS / FALSE_ALARM_BUDGET)


def surprise(draws: Sequence[TokenDraw]) -> float:
    """At least so many nats: minus the log of the chance of drawing these again."""
    return -sum(math.log(max(each.chance, 0.01)) for each in draws)


def described(draws: Sequence[TokenDraw], setting: Setting) -> str:
    """What is wrong with draws that have failed."""
    gained = evidence(draws)
    by_event, by_heat = np.split(gained, [len(EVENTS) * len(_STAKES)])
    by_event = by_event.reshape(len(EVENTS), -1).max(1)
    deepest = max(each.rank for each in draws) + 1
    event = 1 if deepest == 1 else 0 if by_event[0] > gained.max() / 2 else int(by_event.argmax())
    seen = sum(each.happened[event] for each in draws)
    expected = sum(each.expected[event] for each in draws)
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
