"""FlashInfer-Bench's data sets, which keep definitions, workloads and solutions apart."""

import json
import shutil

import pytest
import torch
from safetensors.torch import save_file

from perfpar.errors import UsageError
from tests.scratch import perfpar_json
from tests.suites.test_problem_inputs import OBLONG, drawn, normal, sums_to_1, write_problem
from tests.suites.test_problems import DEFINITION, WORKLOAD, WRITES, verdict_on

DEFINED, WORKLOADS = "definitions/norm/scaled.v2.json", "workloads/norm/scaled.v2.jsonl"
SOLUTION, BLOB = "solutions/me/norm/scaled.v2/first.json", "blob/workloads/norm/x.safetensors"


def put(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))


@pytest.fixture
def top(tmp_path):
    top = tmp_path / "set"
    stored = {"type": "safetensors", "path": f"./{BLOB}", "tensor_key": "x"}
    workload = {**WORKLOAD, "inputs": {**WORKLOAD["inputs"], "x": stored}}
    put(top / DEFINED, DEFINITION)
    put(top / WORKLOADS, {"definition": "scaled", "solution": None, "workload": workload})
    sources = [{"path": "main.py", "content": WRITES}]
    put(top / SOLUTION, {"spec": {"entry_point": "main.py::run"}, "sources": sources})
    (top / BLOB).parent.mkdir(parents=True)
    save_file({"x": torch.randn(6, 16).bfloat16()}, top / BLOB)
    return top


@pytest.mark.parametrize("path", [DEFINED, WORKLOADS, "definitions/norm", "definitions", "."])
def test_any_path_that_means_one_problem_opens_it(top, path):
    assert verdict_on(top / path, top / SOLUTION).passed


@pytest.mark.slow
def test_check_opens_it_from_the_definitions_own_folder(top):
    code, document = perfpar_json(
        (top / DEFINED).parent, "check", "scaled.v2.json", "--impl", f"../../{SOLUTION}"
    )
    assert (code, document["results"][0]["status"]) == (0, "PASS")


def test_files_may_be_links_and_be_grouped_differently(top):
    (top / DEFINED).symlink_to((top / DEFINED).rename(top.with_name("0a1b")))
    (top / "workloads/norm").rename(top / "workloads/other")
    assert verdict_on(top / DEFINED).passed


def test_what_is_wrong_with_a_path_is_said(top):
    with pytest.raises(UsageError, match="it is a solution; give it to --impl"):
        verdict_on(top / SOLUTION)
    shutil.copy(top / DEFINED, second := top / "definitions/norm/second.json")
    with pytest.raises(UsageError, match=r"(?s)holds 2 definitions.*scaled\.v2\.json.*second"):
        verdict_on(top)
    with pytest.raises(UsageError, match=r"workloads.norm.second\.jsonl, which does not exist"):
        verdict_on(second)
    with pytest.raises(UsageError, match="holds no definition"):
        verdict_on(top / "blob")


@pytest.mark.parametrize(
    ("content", "says"),
    [("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"), ("", "cannot be read")],
)
def test_data_that_is_not_there_leaves_it_unjudged(top, content, says):
    (top / BLOB).write_text(content)
    verdict = verdict_on(top / DEFINED)
    assert verdict.is_unjudged and says in verdict.message


def test_only_probs_is_drawn_by_its_name(tmp_path):
    write_problem(tmp_path, {"probs": {}, "x_mask": {}}, "probs", op_type="sampling")
    put(tmp_path / DEFINED, json.loads((tmp_path / "definition.json").read_text()))
    put(tmp_path / WORKLOADS, {"workload": {"axes": OBLONG}})
    assert sums_to_1(drawn(tmp_path / DEFINED, "probs"))
    assert normal()(drawn(tmp_path / DEFINED, "x_mask"))
