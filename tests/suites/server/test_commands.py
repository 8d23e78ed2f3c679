"""`check --url`, `check --cmd`, and a server of each commit under asv."""

import shlex
import sys
from pathlib import Path

import psutil
import pytest

from perfpar.history import load
from tests.scratch import add_to_implementation, commit, perfpar, perfpar_json
from tests.suites.server import loopback

pytestmark = pytest.mark.slow
KEY = "sk-not-a-real-key-0123456789"


def servers_of(model):
    lines = (each.info["cmdline"] or [] for each in psutil.process_iter(["cmdline"]))
    return [line for line in lines if str(model) in line and "--model" not in line]


def test_a_server_at_an_address_with_two_models(tiny, tmp_path):
    with loopback.serving(tiny, "two_models cut") as server:
        check = ("check", "server", "--url", server.url, "--model", tiny)
        unclear = perfpar(tmp_path, *check)
        code, document = perfpar_json(
            tmp_path, *check, "--option", "served_model=other", "--case", "logprobs|streaming"
        )
    assert unclear.returncode == 2
    assert "served_model=NAME" in unclear.stderr
    assert (code, [row["status"] for row in document["results"]]) == (1, ["PASS", "ERROR"])
    assert {body["model"] for _, _, body in server.engine.requests} == {"other"}


def test_a_server_that_dies_shows_its_last_output(tiny, tmp_path):
    line = shlex.join([sys.executable, loopback.__file__, str(tiny), "{port}", "dies"])
    chosen = "--model", tiny, "--case", "logprobs", "--option", "api_key_env=MY_KEY"
    keys = {"MY_KEY": KEY, "OPENAI_API_KEY": KEY[::-1]}
    done = perfpar(tmp_path, "check", "server", "--cmd", line, *chosen, **keys)
    assert done.returncode == 1
    assert "exited with status 3" in done.stdout
    assert "out of memory Bearer $MY_KEY $OPENAI_API_KEY" in done.stdout
    assert not servers_of(tiny)


def test_each_commits_server_is_timed_and_judged(tiny, tmp_path):
    source = Path(loopback.__file__).read_text()
    good = commit(tmp_path, "Add the server", {"serve.py": source})
    bad = commit(
        tmp_path, "Change the base", {"serve.py": source.replace(" 10_000\n", " 12_000\n")}
    )
    # Unpaced, it sends a reply in one burst, which has no time between tokens.
    line = shlex.join([sys.executable, "serve.py", str(tiny), "{port}", "paced"])
    assert perfpar(tmp_path, "init", "--suite", "server", "--cmd", line).returncode == 2
    perfpar(tmp_path, "init", "--suite", "server", "--cmd", line, "--model", tiny)
    # Each case starts a server of its own, and would import transformers for itself.
    cheaper = "cases='tokens_x1|greedy', requires=['transformers.modeling_utils']"
    add_to_implementation(tmp_path / "benchmarks/server.py", cheaper)
    done = perfpar(tmp_path, "run", "--last", 2, "--bench", "tokens_x1", OPENAI_API_KEY=KEY)
    assert done.returncode == 1, done.stderr
    table = load(tmp_path)
    assert dict(zip(table.commit, table.status, strict=True)) == {good: "PASS", bad: "FAIL"}
    assert set(table.case) == {"tokens_x1", "greedy_text"}
    timed = table[table.benchmark.str.contains("track_time|between_tokens")]
    assert len(timed) == 6
    assert (timed.value > 0).all()
    assert not servers_of(tiny)
    stored = [path.read_text() for path in (tmp_path / "results").rglob("*.json")]
    assert KEY not in "".join([*stored, done.stdout, done.stderr])
