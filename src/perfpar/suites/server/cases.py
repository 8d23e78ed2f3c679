"""The cases: those that only judge, and those that are timed as well."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from perfpar.core.case import Case, PreparedCase, not_timed
from perfpar.core.context import Context
from perfpar.core.metric import QUANTISATION_LOSS
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.errors import UsageError
from perfpar.originals import weights_case
from perfpar.originals.model import seconds_for_reference
from perfpar.suites.server import (
    arithmetic,
    embeddings,
    leaks,
    long_prompt,
    sampling,
    schemas,
    stopping,
    streaming,
    template,
    timing,
    tools,
)
from perfpar.suites.server.dialogue import ServerSettings
from perfpar.suites.server.launching import Address, Program
from perfpar.suites.server.pooling import embeds
from perfpar.suites.server.session import ServerSession, session_of

_TIMEOUT = 1800.0  # asv allows a benchmark this in all, with the start of the server


def _logprobs(session: ServerSession) -> Verdict:
    """Each endpoint has code of its own for them."""
    endpoints = {
        "in a chat" if is_chat else "in a completion": arithmetic.logprobs_at(session, is_chat)
        for is_chat in session.endpoints()
    }
    right = [verdict for verdict in endpoints.values() if verdict.passed]
    remark = ""
    for where, verdict in endpoints.items():
        if verdict.status in (Status.FAIL, Status.ERROR):
            return verdict.about(where) if right else verdict
        if verdict.status is Status.SKIP and right:
            if verdict.metrics:  # it gave values, which cannot both be what it means to give
                return Verdict(Status.FAIL, verdict.message).about(where)
            remark = f"none were judged {where}: {verdict.message}"
    if not right:
        return worst(endpoints.values())
    message = "\n".join(filter(None, [right[0].message, remark]))
    verdict = replace(worst(right), message=message, evidence=right[0].evidence)
    return arithmetic.unless_blind(session, verdict)


def _greedy_text(session: ServerSession) -> Verdict:
    return arithmetic.unless_blind(session, arithmetic.greedy_text(session))


_JUDGES: dict[str, Callable[[ServerSession], Verdict]] = {
    "greedy_text": _greedy_text,
    "logprobs": _logprobs,
    "prompt_template": template.prompt_template,
    "streaming": streaming.streaming,
    "stopping_strings": stopping.stopping_strings,
    "stopping_length": stopping.stopping_length,
    "no_leak_prefix": leaks.no_leak_prefix,
    "no_leak_concurrent": leaks.no_leak_concurrent,
    "sampling": sampling.sampling,
    "tool_calls": tools.tool_calls,
    "json_schema": schemas.json_schema,
    "long_prompt": long_prompt.long_prompt,
}


def _session(settings: ServerSettings, context: Context) -> ServerSession:
    if not isinstance(context.target, Address | Program):
        raise UsageError("a server is given by --url or --cmd, or by perfpar.Command")
    session = session_of(context.target, settings)
    session.begin(context.progress)
    return session


def _prepare_untimed(name: str, settings: ServerSettings, context: Context) -> PreparedCase:
    session = _session(settings, context)
    return PreparedCase(not_timed, session.working()(partial(_JUDGES[name], session)))


def _prepare_timed(
    users: int, tokens: int, settings: ServerSettings, context: Context
) -> PreparedCase:
    session = _session(settings, context)
    context.loaded = load = timing.Load(session, users, tokens)
    return PreparedCase(load.call, session.working()(load.judge), figures=load.figures)


def _prepare_embeddings(settings: ServerSettings, context: Context) -> PreparedCase:
    session = _session(settings, context)
    batch = embeddings.TimedBatch(session)
    tokens = sum(embeddings.TIMED_TOKENS)
    return PreparedCase(batch.call, session.working()(batch.judge), batch.before, tokens)


def server_cases(settings: ServerSettings) -> list[Case]:
    case = partial(
        Case,
        dtypes=(settings.declared.name,),
        timeout=_TIMEOUT,
        extra_seconds=4 * seconds_for_reference(settings.weights or settings.model),
        contract="server",
    )
    cases = []
    if settings.weights:
        prepare = partial(weights_case.prepare, settings.model, settings.weights)
        cases.append(case(weights_case.NAME, prepare))
    if settings.pooling or embeds(settings.model):
        prepare, workload = partial(_prepare_embeddings, settings), embeddings.WORKLOAD
        return [*cases, case("embeddings", prepare, workload, rate_unit="tokens/s")]
    cases += [case(name, partial(_prepare_untimed, name, settings)) for name in _JUDGES]
    loss = QUANTISATION_LOSS if settings.declared.hides_its_weights or settings.weights else ()
    for users in (1, settings.concurrency):
        cases += [
            case(
                f"first_token_x{users}",
                partial(_prepare_timed, users, 1, settings),
                f"time to the first token: {users} at once, of {timing.PROMPT_TOKENS} tokens each",
            ),
            case(
                f"tokens_x{users}",
                partial(_prepare_timed, users, timing.REPLY_TOKENS, settings),
                f"time for one more token: {users} at once, of {timing.REPLY_TOKENS} tokens each",
                rate_unit="tokens/s",
                tracked=(*timing.BETWEEN_TOKENS, *loss),
            ),
        ]
    return cases
