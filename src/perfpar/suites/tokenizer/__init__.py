"""Tokenizers, judged against their originals.

The contract: `load(model)` returns an object with `encode(text) -> ids` and `decode(ids) -> text`.
It adds no BOS or EOS, keeps special tokens, and may be called from several threads at once.
The methods that it may have besides are judged in `optional`.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from perfpar.core.case import Case, PreparedCase
from perfpar.core.context import Context
from perfpar.core.profile import Profile
from perfpar.core.suite import Request, Suite
from perfpar.errors import Skip, UsageError, require
from perfpar.suites.tokenizer import checks, models, texts, workloads
from perfpar.suites.tokenizer.goldens import read_goldens, write_goldens
from perfpar.suites.tokenizer.growth import judge_runs
from perfpar.suites.tokenizer.implementations import for_check
from perfpar.suites.tokenizer.optional import OPTIONAL
from perfpar.suites.tokenizer.originals import fetch, kind_of, load_original
from perfpar.suites.tokenizer.prompts import Prompt, prompts
from perfpar.suites.tokenizer.protocol import ADAPTER
from perfpar.suites.tokenizer.tested import TEXT_BYTES
from perfpar.suites.tokenizer.unseen import Genre
from perfpar.suites.tokenizer.workloads import Check

_Model = str | Callable[[], str]
_Prepare = Callable[[Context, str], PreparedCase]  # for a model that has been fetched
DTYPES = ("exact",)
_SHORT_TEXT_BYTES = 2048
_LENGTHS = (10_000, 100_000)
_GENRES: tuple[Genre, ...] = ("prose", "code", "scripts")

CHECKS: dict[str, Check] = {
    "edges": checks.edges,
    "combinations": checks.combinations,
    "normal_forms": checks.normal_forms,
    "own_file": checks.own_file,
    "broken_utf8": checks.broken_utf8,
    "threads": checks.threads,
    "growth": judge_runs,
    "long_texts": checks.long_texts,
    "vocabulary": checks.vocabulary,
    "unicode_alone": checks.unicode_alone,
    "unicode_between": checks.unicode_between,
}


def _resolve(model: _Model) -> str:
    name = model if isinstance(model, str) else model()
    fetch(name)
    return name


def _case(name: str, model: _Model, prepare: _Prepare, workload: str, unit: str = "B/s") -> Case:
    def prepared(context: Context) -> PreparedCase:
        return prepare(context, _resolve(model))

    # A sweep is over a million calls; the others should take seconds.
    timeout = 900.0 if "unicode" in name else 120.0
    return Case(
        name, prepared, workload, DTYPES, timeout=timeout, rate_unit=unit, contract="tokenizer"
    )


def _checking(name: str, model: _Model, check: Check, decodes: bool = True) -> Case:
    """Under asv every case is timed, so a check times the encoding of a short text."""
    supply = partial(workloads.documents, "mixed", _SHORT_TEXT_BYTES)
    prepare = partial(workloads.encoding, supply=supply, check=check, decodes=decodes)
    return _case(name, model, prepare, f"encode {_SHORT_TEXT_BYTES} unseen bytes")


def _model_cases(label: str, model: _Model) -> Iterator[Case]:
    for genre in _GENRES:
        prepare = partial(workloads.encoding, supply=partial(workloads.documents, genre))
        workload = f"encode {TEXT_BYTES} bytes of unseen {genre}"
        yield _case(f"{label}_encode_{genre}", model, prepare, workload)
    workload = f"decode {workloads.DECODED_IDS} ids of prose, code and several scripts"
    yield _case(f"{label}_decode", model, workloads.decoding, workload, "tokens/s")
    for name, check in CHECKS.items():
        yield _checking(f"{label}_{name}", model, check)


def _all_cases() -> Iterator[Case]:
    yield from _model_cases("gpt2", models.GPT2)
    for length in _LENGTHS:
        for name, supply in (("run", workloads.runs), ("word", workloads.long_words)):
            workload = f"encode one {name} of {length} letters"
            prepare = partial(workloads.encoding, supply=partial(supply, length))
            yield _case(f"gpt2_{name}_{length // 1000}k", models.GPT2, prepare, workload)
    yield from _model_cases("smollm2", models.SMOLLM2)
    for name, check in OPTIONAL.items():
        yield _checking(f"smollm2_{name}", models.SMOLLM2, check)
    yield from _model_cases("sentencepiece", models.sample_sentencepiece)
    yield from _model_cases("characters", models.sample_characters)
    yield _checking("characters_dialects", models.sample_characters, checks.dialects)
    yield _checking("t5_unicode_between", models.T5, checks.unicode_between)
    yield _checking("xlm_roberta_normal_forms", models.XLM_ROBERTA, checks.normal_forms)


_SMOKE = {"gpt2_encode_prose", "gpt2_decode", "smollm2_edges"}
_DEFAULT = {
    *("gpt2_encode_code", "gpt2_encode_scripts", "gpt2_edges"),
    *("smollm2_encode_prose", "smollm2_encode_code", "smollm2_encode_scripts", "smollm2_decode"),
    *("sentencepiece_encode_prose", "sentencepiece_edges", "characters_dialects"),
    "xlm_roberta_normal_forms",
}


def _profile_of(name: str) -> Profile:
    return "smoke" if name in _SMOKE else "default" if name in _DEFAULT else "full"


CASES = [replace(case, profile=_profile_of(case.name)) for case in _all_cases()]


def check_cases(request: Request) -> list[Case]:
    """All the general checks; or, with goldens to read or write, those alone."""
    paths = {name: path for name, path in request.options.items() if name != "decode"}
    decodes = request.switch("decode") is not False
    if len(paths) > 1:
        raise UsageError("give either --goldens or --write-goldens")
    model = request.model or models.GPT2
    if "write_goldens" in request.options:
        _write_goldens(model, Path(request.options["write_goldens"]))
    if paths:
        (path,) = paths.values()
        goldens = read_goldens(Path(path))
        if not Path(model).exists():
            kind_of(model)  # a mistyped path is bad usage, not a fault of the code under test

        def prepare(context: Context) -> PreparedCase:
            # Goldens need no original, so a model that the user names may be of any kind.
            return workloads.against_goldens(context, request.model or _resolve(model), goldens)

        return [Case("goldens", prepare, dtypes=DTYPES)]

    kind = kind_of(model)
    require(kind)
    if Path(model).is_file():
        load_original(model)  # an unreadable file is bad usage, not a fault of the code under test
    chosen = CHECKS | ({"dialects": checks.dialects} if kind == "characters" else {}) | OPTIONAL
    return [_checking(name, model, check, decodes) for name, check in chosen.items()]


def _write_goldens(model: str, folder: Path) -> None:
    try:
        original = load_original(model)
    except Skip as reason:
        raise UsageError(str(reason)) from reason
    sources: list[str | Prompt] = [*texts.edge_texts(original)]
    if original.kind == "characters":
        sources += prompts()
    id_lists = original.encode_all([s if isinstance(s, str) else s.text for s in sources])
    write_goldens(folder, list(zip(sources, id_lists, strict=True)))


_OPTIONS = {
    "decode": "off for a tokenizer that only encodes, and refuses to decode",
    "goldens": "judge against the goldens at this path",
    "write_goldens": "write the original's ids to this folder",
}
SUITE = Suite("tokenizer", check_cases, for_check, _OPTIONS, ADAPTER, takes_model=True, jobs=2)
