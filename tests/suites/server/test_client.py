"""Servers that are busy, broken or strange."""

import json

import pytest

from perfpar.errors import Cause, UsageError
from perfpar.suites.server.api_key import ApiKey
from perfpar.suites.server.client import Client, ServerError, base_url
from perfpar.suites.server.replies import Question
from tests.suites.server.loopback import serving

KEY = "sk-not-a-real/key-0123456789"
PLAIN, STREAM = Question("Hello", 4), Question("Hello", 4, stream=True)


@pytest.mark.parametrize(
    "typed", ["127.0.0.1:80/v1", " http://127.0.0.1 ", "http://127.0.0.1/v1/chat/completions/"]
)
def test_an_address_as_people_type_it(typed):
    assert base_url(typed) == "http://127.0.0.1/v1"


@pytest.mark.parametrize("typed", ["", "ftp://127.0.0.1", "http://me:secret@127.0.0.1/v1"])
def test_a_bad_address_is_refused_and_not_repeated(typed):
    with pytest.raises(UsageError) as raised:
        base_url(typed)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("habit", "question", "says", "requests"),
    [
        ("busy", PLAIN, "6 times", 6),
        ("redirect", PLAIN, "not followed", 1),
        ("stalls", STREAM, "stalled|did not end", 1),
        ("endless", STREAM, "did not end in 0.5 s", 1),
        ("drips", PLAIN, "did not end in 0.5 s", 1),
        ("cut", STREAM, "was cut", 1),
    ],
)
def test_a_server_that_gives_no_reply_is_given_up(tiny, habit, question, says, requests):
    with serving(tiny, habit) as server, pytest.raises(ServerError, match=says):
        Client(server.url, 0.5 if habit in ("stalls", "endless", "drips") else None).ask(
            "tiny", question
        )
    assert len(server.engine.requests) == requests


def test_a_stream_may_wait_its_turn_behind_the_other_users(tiny):
    with serving(tiny, "stalls") as server, pytest.raises(ServerError, match=r" 0\.6 s"):
        Client(server.url, 0.3).ask("tiny", Question("Hello", 4, stream=True, patience=2))


def test_the_key_is_sent_and_never_shown(tiny):
    with serving(tiny, "repeats_key") as server:
        client = Client(server.url, key=ApiKey("MY_KEY", KEY))
        with pytest.raises(ServerError, match=r"bad header Bearer \$MY_KEY"):
            client.ask("tiny", PLAIN)
        server.canned = choice(text=KEY).replace(b"/", rb"\/")
        assert client.ask("tiny", PLAIN).text == "$MY_KEY"
    assert server.engine.requests[0][1] == f"Bearer {KEY}"


def test_a_proxy_in_the_environment_is_not_used(tiny, monkeypatch):
    with serving(tiny) as server, serving(tiny) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        Client(server.url).ask("tiny", PLAIN)
    assert (len(server.engine.requests), len(proxy.engine.requests)) == (1, 0)


def test_bad_embeddings_are_a_short_error(tiny):
    entries = [{"embedding": "%"}, {"embedding": "AAA="}, {"embedding": [[1]]}, {"index": 3}, 1]
    with serving(tiny) as server:
        for data in ([], None, *([each] for each in entries)):
            server.canned = json.dumps({"data": data}).encode()
            with pytest.raises(ServerError, match="not in OpenAI's form"):
                Client(server.url).embed("tiny", "a")


def choice(**fields):
    return json.dumps({"choices": [{"text": "a", **fields}]}).encode()


BAD_REPLIES = {
    "empty": b"",
    "a page": b"<html>Welcome</html>",
    "cut off": choice()[:-5],
    "not text": b"\xff\xfe\x00",
    "a list": b"[1, 2]",
    "nested deep": b"[" * 200_000,
    "too long": b" " * (17 << 20),
    "an error": b'{"error": {"message": "no"}}',
    "no choices": b'{"choices": []}',
    "a choice that is a number": b'{"choices": [1]}',
    "a text that is a number": choice(text=5),
    "a text without end": choice(text="a" * 200_000),
    "a finish_reason that is a list": choice(finish_reason=[1]),
    "an infinite count": b'{"choices": [{"text": "a"}], "usage": {"prompt_tokens": 1e999}}',
    "a call that is a number": choice(message={"tool_calls": [1]}),
    "no value": choice(logprobs={"content": [{"token": "a"}]}),
    "bytes that are a count": choice(logprobs={"content": [{"logprob": 0, "bytes": 10**12}]}),
    "an id that is a list": choice(logprobs={"content": [{"logprob": 0, "id": [1]}]}),
}


def test_a_bad_reply_is_a_short_error_and_no_crash(tiny):
    with serving(tiny) as server:
        for name, server.canned in BAD_REPLIES.items():
            with pytest.raises(ServerError) as raised:
                Client(server.url).ask("tiny", PLAIN)
            assert len(str(raised.value)) < 400, name
            assert raised.value.cause is not Cause.CRASHED, name
