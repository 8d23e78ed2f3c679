"""A runtime that is a program."""

import sys
from pathlib import Path

import pytest

from perfpar import Command
from perfpar.core.verdict import Status
from perfpar.system.command_line import join_command
from tests.suites.onnx.graphs import graph, save, verdict_on

HEAD = "(float[3, 4] x, int64 n, bool[0] none) => (float[3, 4] y, int64 m, bool[0] still)"


def program(*words):
    file = Path(__file__).with_name("program.py")
    return Command("onnx", join_command([sys.executable, str(file), *words]))


def built(folder, depth=0):
    layers = " ".join(f"h{n + 1} = Neg(h{n})" for n in range(depth))
    body = f"h0 = Tanh(x) {layers} y = Exp(h{depth}) m = Neg(n) still = Not(none)"
    return save(graph(f"{HEAD} {{ {body} }}"), folder / "m.onnx")


@pytest.mark.parametrize("way", ["named", "unnamed"])
def test_a_program_gets_inputs_by_name_and_gives_outputs_by_name_or_in_order(tmp_path, way):
    verdict = verdict_on(built(tmp_path), program(way))
    assert (verdict.status, verdict.message) == (Status.PASS, "")


def test_a_wrong_program_is_traced_through_hundreds_of_layers(tmp_path):
    verdict = verdict_on(built(tmp_path, depth=260), program("wrong"))
    assert (verdict.status, verdict.evidence["first_bad_layer"]) == (Status.FAIL, "y (Exp)")


def test_what_the_protocol_cannot_carry_is_not_judged(tmp_path):
    text = "(float[3, 20] x) => (seq(float[1, 20]) rows) { rows = SplitToSequence(x) }"
    verdict = verdict_on(save(graph(text), tmp_path / "m.onnx"), program())
    assert verdict.is_unjudged
    assert "'rows' is no tensor" in verdict.message
