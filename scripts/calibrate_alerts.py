#!/usr/bin/env python3
"""Count the alerts of `changes --since PREVIOUS --fail` after every commit of made-up histories."""

import argparse
import json
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from perfpar.history.alerts import alerts, changes_since
from perfpar.history.loading import open_history

COMMITS, SLOWER_FROM, SLOWDOWN, NOISE = 70, 40, 1.3, 0.03


def times_of(seed: int, spike_rate: float, slowdown: float) -> np.ndarray:
    random = np.random.default_rng(seed)
    times = np.exp(random.normal(0, NOISE, COMMITS))
    times *= np.where(random.random(COMMITS) < spike_rate, random.uniform(1.5, 2.25, COMMITS), 1)
    times[SLOWER_FROM:] *= slowdown
    return times


def alerting_commits(times: np.ndarray, first: int) -> list[int]:
    commits = [f"{number:02}".ljust(40, "a") for number in range(COMMITS)]
    with tempfile.TemporaryDirectory(prefix="perfpar-alerts-") as folder:
        (machine := Path(folder, "ci")).mkdir()
        for number, (commit, time) in enumerate(zip(commits, times, strict=True)):
            result = {"commit_hash": commit, "date": number * 10**6, "results": {"time_x": time}}
            (machine / f"{commit[:8]}-py.json").write_text(json.dumps(result))
        whole = open_history(folder)
    found = []
    for now in range(first, COMMITS):
        history = replace(whole, table=whole.table[whole.table["order"] <= now])
        found += [now] * bool(len(alerts(changes_since(history, commits[now - 1], 0.02))))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=2000)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.histories)
    for rate in (0, 1 / 8):
        false = [now for seed in seeds for now in alerting_commits(times_of(seed, rate, 1), 1)]
        true = [alerting_commits(times_of(seed, rate, SLOWDOWN), SLOWER_FROM) for seed in seeds]
        delays = [own[0] - SLOWER_FROM for own in true if own]
        print(
            f"{rate:.1%} of runs slow. Unchanged code: {len(false)} alerts in "
            f"{len(seeds) * (COMMITS - 1):,} runs, after the commits {sorted(false)}. "
            f"Histories by their alerts for a slowdown: {dict(Counter(map(len, true)))}, "
            f"{np.median(delays):g} commits late in the median and {max(delays)} at most.",
            flush=True,
        )


if __name__ == "__main__":
    main()
