"""Servers: a model behind an OpenAI-style endpoint, judged against its original, and timed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from perfpar.core.case import Case
from perfpar.core.implementation import Implementation
from perfpar.core.protocol import Launcher
from perfpar.core.suite import Request, Suite
from perfpar.errors import UsageError, require
from perfpar.originals import weights_case
from perfpar.originals.model import Stored

_OPTIONS = {
    "url": "the address of a server that runs, as with --url",
    **weights_case.OPTION,
    "served_model": "the server's name for the model, where /v1/models does not settle it",
    "api_key_env": "the environment variable that holds the key; without it, none is sent",
    "cache_dtype": "the precision of the keys and values that the server keeps",
    "tokens": "how many tokens of greedy text are judged (512, or 128 beside log-probabilities)",
    "concurrency": "how many requests are sent at once (4)",
    "context": "how many tokens the long prompt has",
    "pooling": "mean, cls, last or max: how a model that embeds pools, where it does not say",
    "reply_seconds": "how long a reply may take, as with --timeout",
}


def _cases(request: Request) -> list[Case]:
    require("httpx2", "jsonschema", "torch", "transformers", "tokenizers")
    from perfpar.suites.server.cases import server_cases
    from perfpar.suites.server.declared import Declared
    from perfpar.suites.server.dialogue import ServerSettings
    from perfpar.suites.server.pooling import checked_pooling

    if not request.model:
        raise UsageError("give --model: a Hugging Face name, a folder or a GGUF file")
    weights_case.check_request(request)
    if request.device != "cpu":
        raise UsageError("a server does not show which device it computes on: leave --device out")
    weights = request.options.get(weights_case.NAME)
    stored = Stored.of(weights or request.model)
    settings = ServerSettings(
        request.model,
        weights,
        Declared.named(request.dtype, request.options.get("cache_dtype"), stored),
        request.options.get("served_model"),
        request.number("tokens", 16, 100_000),
        request.number("concurrency", 2, 256) or 4,
        request.options.get("api_key_env"),
        request.number("context", 64, 1_000_000),
        checked_pooling(request.options.get("pooling")),
    )
    return server_cases(settings)


def _at_url(request: Request) -> list[Implementation]:
    from perfpar.suites.server.api_key import ApiKey
    from perfpar.suites.server.client import ServerError, base_url
    from perfpar.suites.server.dialogue import served_name
    from perfpar.suites.server.launching import Address

    if "url" not in request.options:
        raise UsageError("give --url for a server that runs, or --cmd to start one")
    seconds = request.number("reply_seconds", 1, 86_400)
    address = Address(base_url(request.options["url"]), seconds)
    try:
        listed = address(ApiKey.from_environment(request.options.get("api_key_env"))).models()
    except ServerError as error:
        if error.cause or "served_model" not in request.options:
            raise UsageError(str(error)) from None
    else:
        if not request.options.get("served_model"):
            served_name(listed, request.model or "")
    return [Implementation("url", address)]


def _launch(arguments: Sequence[str], folder: Path, seconds: float | None) -> Any:
    from perfpar.suites.server.launching import launch

    return launch(arguments, folder, seconds)


SUITE = Suite(
    "server", _cases, _at_url, _OPTIONS, Launcher(_launch), takes_model=True, declares_dtype=True
)
