"""A made-up history in which each kind of event happens once."""

import math
import random

from perfpar.parity import Mismatch, Status, Verdict
from perfpar.records import Record
from tests.history.folders import write_judged

COMMITS = 24
SLOWER_FROM, UPGRADED_AT, WRONG_FROM = 12, 6, 22
SUBJECT = "**Bold** <b>tag</b> [link](x) :smile: $x$"
PLAIN = "decoder.step/torch/float32/cpu"
QUANTISED = "decoder.step/torch/int4/cpu"
PEER = "decoder.step/onnxruntime/float32/cpu"
SKIPPED = "decoder.step/torch/float32/cuda"
TOKENIZER = "tokenizer.encode/bpe/ids/cpu"


def tokens(*pieces):
    return [{"id": sum(map(ord, piece)), "piece": piece} for piece in pieces]


def write_history(folder):
    noise = random.Random(0)
    layers = [{"layer": f"layer <{n}>", "error_ratio": e} for n, e in enumerate([0.1, 9.0, None])]
    wrong = Verdict(
        Status.FAIL,
        "logits are off",
        40.0,
        Mismatch((2, 7), "1.5", "1.9"),
        {"kl": 1e-3},
        {"by_position": [0.1, 0.2, 40.0], "by_layer": layers},
    )
    sequences = {"text": "a <i>", "expected": tokens("a", " <i>"), "got": tokens("a", " ", "<i>")}
    split = Verdict(Status.FAIL, "", None, Mismatch((31,), "1", "2"), {}, {"tokens": sequences})
    for number in range(COMMITS):
        libraries = {"torch": "2.12" if number < UPGRADED_AT else "2.13"}

        def passing(**metrics):
            return Verdict(Status.PASS, error_ratio=0.2, metrics=metrics)

        slow = 0.03 if number >= SLOWER_FROM else 0.02
        outcomes = {
            PLAIN: (slow, passing(kl=1e-10)) if number < WRONG_FROM else (0.001, wrong),
            PEER: (0.015, passing(kl=2e-10)),
            QUANTISED: (0.005, passing(kl=1e-12, quantisation_kl=0.27)),
            SKIPPED: (math.nan, Verdict(Status.SKIP, "no CUDA device")),
            TOKENIZER: (0.01, Verdict(Status.PASS) if number < COMMITS - 1 else split),
        }
        variants = {
            name: (seconds * noise.gauss(1, 0.002), Record(verdict, environment=libraries))
            for name, (seconds, verdict) in outcomes.items()
        }
        write_judged(folder, number, variants, subject=f"{SUBJECT} {number}")
    return folder
