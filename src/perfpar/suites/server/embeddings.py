"""Whether a server's embeddings are the original's: alone, in a batch, and in base64."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.precision import Precision
from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Refused
from perfpar.originals.torch_original import TorchOriginal
from perfpar.parity import judge_tensor
from perfpar.parity.calls import Answer, Arrays
from perfpar.parity.tolerance import BASELINE_MULTIPLE
from perfpar.suites.server import texts
from perfpar.suites.server.declared import Declared
from perfpar.suites.server.margin import quoted
from perfpar.suites.server.pooling import POOLINGS, Embedder, unit
from perfpar.suites.server.remarks import with_remarks
from perfpar.suites.server.session import ServerSession
from perfpar.suites.server.tokens import ChatTokenizer

TIMED_TOKENS = (48, 8, 24, 16)
WORKLOAD = f"a batch of {len(TIMED_TOKENS)} texts, of {sum(TIMED_TOKENS)} tokens in all"
_LONG_TOKENS, _NEARLY_UNIT = 256, 0.01


@dataclass(frozen=True)
class Embeddings:
    """The original's, of some texts."""

    embedder: Embedder
    declared: Declared
    states: dict[str, Answer]

    @classmethod
    def of(
        cls, original: ChatTokenizer, embedder: Embedder, declared: Declared, asked: Sequence[str]
    ) -> "Embeddings":
        from perfpar.originals import module_runs

        ids = (original.prompt_ids(x.lower() if embedder.is_lower_case else x) for x in asked)
        inputs = [{"input_ids": np.array([each])} for each in ids]
        network = TorchOriginal(original.model.name, headless=True)
        answers = module_runs.answers(network, inputs, declared.of_a_module)
        return cls(embedder, declared, dict(zip(asked, answers, strict=True)))

    def judge(self, asked: Sequence[str], vectors: Sequence[Array]) -> Verdict:
        """OpenAI's have the length 1, so a server may normalise where the original does not."""
        is_unit = all(abs(math.hypot(*vector) - 1) < _NEARLY_UNIT for vector in vectors)

        def embedded(outputs: Arrays) -> Array:
            vector = self.embedder(outputs["last_hidden_state"][0])
            return unit(vector) if is_unit else vector

        want = np.array([embedded(self.states[text].exact) for text in asked])
        plain = np.array([embedded(self.states[text].plain) for text in asked])
        if wrong := {len(vector) for vector in vectors} - {want.shape[1]}:
            return Verdict(Status.FAIL, f"it gives {min(wrong)} numbers, not {want.shape[1]}")
        name = self.declared.activations.name
        # A baseline of few bits may be too far off for a multiple. To be as near as it is will do.
        shares = (multiple / BASELINE_MULTIPLE for multiple in (self.declared.multiple, 1))
        usual, strict = (
            judge_tensor(
                np.array(vectors), want, baseline=want + (plain - want) * x, precision=name
            )
            for x in shares
        )
        verdict = strict if usual.status is Status.ERROR and strict.passed else usual
        return verdict.about(
            f"for {quoted(asked[verdict.mismatch.index[0]])}" if verdict.mismatch else ""
        )


def _cause(original: ChatTokenizer, right: Embeddings, alone: dict[str, Array]) -> str:
    asked, vectors, embedder = [*alone], [*alone.values()], right.embedder
    if right.judge(asked, [*map(unit, vectors)]).passed:
        return ". Only their lengths are wrong"
    for pooling in POOLINGS:
        if replace(right, embedder=replace(embedder, pooling=pooling)).judge(asked, vectors).passed:
            return f". It pools by {pooling}, and the original by {embedder.pooling}"
    if right.declared.name == "float32":
        half = Declared(Precision.named("float16"))
        if Embeddings.of(original, embedder, half, asked).judge(asked, vectors).passed:
            return ". They would pass with --dtype float16"
    return ""


def _in_other_ways(
    session: ServerSession, right: Embeddings, asked: list[str]
) -> Iterator[Verdict]:
    """What is refused is a PASS that says so."""
    batch: str | list[str] = [*asked, asked[0]]  # which a server that drops repeats must put back
    for where, fields in (("in a batch", {}), ("in base64", {"encoding_format": "base64"})):
        try:
            vectors = session.embed(batch, **fields)
        except Refused as refusal:
            yield Verdict(Status.PASS, f"none were tried {where}, since {refusal}")
            batch = asked[0]
            continue
        yield right.judge([batch] if isinstance(batch, str) else batch, vectors).about(where)
        if fields and vectors[0].dtype != np.float32:
            yield Verdict(Status.PASS, "it answers a request for base64 with numbers")


@dataclass
class TimedBatch:
    session: ServerSession
    _texts: Sequence[str] = ()
    _vectors: Sequence[Array] = ()

    def before(self) -> None:
        """Each text begins with a number of its own, or a cache would answer for it."""
        numbered = (
            f"{random.SystemRandom().randrange(10**6)}. {texts.ASIDE}" for _ in TIMED_TOKENS
        )
        self._texts = [*map(self.session.original.cut, numbered, TIMED_TOKENS)]

    def call(self) -> None:
        self._vectors = self.session.embed(self._texts)

    def judge(self) -> Verdict:
        session, original = self.session, self.session.original
        embedder = Embedder.of(original.model.described_by, session.settings.pooling)
        room = min(embedder.most_tokens or _LONG_TOKENS, original.model.context, _LONG_TOKENS) - 8
        asked = [original.cut(text, room) for text in texts.EMBEDDED]
        alone = {text: session.embed(text)[0] for text in asked}
        timed = self._texts if self._vectors else ()
        right = Embeddings.of(original, embedder, session.declared, [*asked, *timed])
        verdicts = [right.judge(asked, [*alone.values()])]
        if verdicts[0].status is Status.FAIL:
            return replace(
                verdicts[0], message=verdicts[0].message + _cause(original, right, alone)
            )
        verdicts += _in_other_ways(session, right, asked)
        if timed:
            verdicts.append(right.judge(timed, self._vectors).about("in the timed batch"))
        return with_remarks(verdicts)
