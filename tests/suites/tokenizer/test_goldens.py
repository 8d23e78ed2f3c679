import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfpar.core.suite import Request
from perfpar.core.verdict import Status
from perfpar.engine import byte_bpe_numba, tokenizer
from perfpar.errors import UsageError
from perfpar.suites.tokenizer import SUITE, check_cases
from perfpar.suites.tokenizer.goldens import read_goldens, write_goldens
from perfpar.suites.tokenizer.models import GPT2, sample_characters
from perfpar.suites.tokenizer.prompts import DIALECTS, Prompt
from tests.suites.tokenizer.ports import verdict_of, wrapping

SEPARATOR = b"\n__ggml_vocab_test__\n"
CASES = [("\ufeff é\r\n", [1, 2]), ("", []), (Prompt("EGY", "hi", "there"), [3])]


def contents(path):
    return [(golden.source, golden.ids) for golden in read_goldens(path)]


@pytest.fixture
def folder(tmp_path):
    write_goldens(tmp_path, CASES)
    return tmp_path


@pytest.fixture
def pair(tmp_path):
    (tmp_path / "v.gguf.inp").write_bytes(SEPARATOR.join([b"a\r\n", b"", b"\n", b""]))
    (tmp_path / "v.gguf.out").write_bytes(b" 64 201 198\n\n 198\n")
    return tmp_path


@given(
    st.lists(
        st.tuples(
            st.text() | st.builds(Prompt, st.sampled_from(DIALECTS), st.text(), st.text()),
            st.lists(st.integers(1, 2**24)),
        ),
        min_size=1,
    )
)
def test_written_goldens_read_back_exactly(tmp_path_factory, cases):
    folder = tmp_path_factory.mktemp("goldens")
    write_goldens(folder, cases)
    assert contents(folder) == cases


def test_the_layout_is_the_documented_one(folder):
    assert (folder / "count").read_text() == "3\n"
    assert (folder / "case0.ids").read_bytes() == bytes([1, 0, 0, 0, 2, 0, 0, 0])
    assert (folder / "case0.txt").read_bytes() == b"\xef\xbb\xbf \xc3\xa9\r\n"
    assert (folder / "case2.dialect").read_text() == "EGY"


def test_cases_may_count_from_one_and_settings_may_come_from_windows(folder):
    for file in sorted(folder.glob("case*"), reverse=True):
        file.rename(file.with_stem(f"case{int(file.stem[4:]) + 1}"))
    (folder / "count").write_bytes(b"\xef\xbb\xbf3\r\n")
    (folder / "case3.dialect").write_bytes(b"\xef\xbb\xbfEGY\r\n")
    assert contents(folder) == CASES


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((name, None) for name in ("count", "case0.ids", "case1.txt", "case2.ref")),
        *(("count", content) for content in (b"", b"0", b"three", b"2")),
        ("case0.ids", b"\x01\x00\x00"),
        ("case0.txt", b"\xc3"),
        ("case2.dialect", b"EG"),
        ("case2.txt", b"both kinds"),
    ],
)
def test_a_missing_or_cut_off_file_is_named(folder, name, content):
    (folder / name).unlink() if content is None else (folder / name).write_bytes(content)
    with pytest.raises(UsageError, match=name):
        read_goldens(folder)


@pytest.mark.parametrize("written", [b"15496 995", b"1\n2\n", b"\xef\xbb\xbf[12, 345]\r\n"])
def test_ids_written_as_text_are_named_as_such(folder, written):
    (folder / "case0.ids").write_bytes(written)
    with pytest.raises(UsageError, match=r"case0.ids holds text.*int32"):
        read_goldens(folder)


def test_int64_is_named_but_a_last_id_of_0_is_not_mistaken_for_it(tmp_path):
    write_goldens(tmp_path, [("Hi!", [17250, 0]), ("", [])])
    assert contents(tmp_path)[0] == ("Hi!", [17250, 0])
    (tmp_path / "case0.ids").write_bytes(struct.pack("<3q", 17250, 0, 13))
    with pytest.raises(UsageError, match=r"case0.ids seems to hold int64"):
        read_goldens(tmp_path)


@pytest.mark.parametrize(
    ("layout", "named"),
    [("<2q", "int64"), *((layout, "outside the vocabulary") for layout in (">2i", "<2f", "<2H"))],
)
def test_ids_of_another_type_name_that_cause(tmp_path, layout, named):
    model = sample_characters()
    write_goldens(tmp_path, [("ab", [])])
    (tmp_path / "case0.ids").write_bytes(struct.pack(layout, *wrapping()(model).encode("ab")))
    verdict = verdict_of(wrapping(), "goldens", model, goldens=str(tmp_path))
    assert verdict.status is Status.FAIL
    assert named in verdict.message


@pytest.mark.parametrize("name", ["v.gguf.inp", "v.gguf.out", "v.gguf", "."])
def test_a_pair_is_found_by_any_of_its_names(pair, name):
    assert contents(pair / name) == [("a\r\n", [64, 201, 198]), ("", []), ("\n", [198])]


@pytest.mark.parametrize("name", ["v.gguf.inp", "v.gguf.out"])
def test_a_pair_cut_anywhere_is_an_error(pair, name):
    whole = (pair / name).read_bytes()
    for length in range(len(whole) - name.endswith(".inp")):
        (pair / name).write_bytes(whole[:length])
        with pytest.raises(UsageError, match=name):
            read_goldens(pair)


def test_a_pair_converted_to_crlf_is_refused(pair):
    (pair / "v.gguf.inp").write_bytes(b"a" + SEPARATOR.replace(b"\n", b"\r\n"))
    with pytest.raises(UsageError, match="CRLF"):
        read_goldens(pair)


def test_other_goldens_are_not_overwritten(folder):
    write_goldens(folder, CASES)
    with pytest.raises(UsageError, match="other goldens"):
        write_goldens(folder, [("new", [9])])
    assert contents(folder) == CASES


@pytest.mark.slow
def test_written_goldens_pass_until_one_is_altered(tmp_path):
    model = sample_characters()
    assert verdict_of(tokenizer.load, "goldens", model, write_goldens=str(tmp_path)).passed
    assert verdict_of(wrapping(), "goldens", model, goldens=str(tmp_path)).passed
    assert list(tmp_path.glob("*.dialect"))
    (tmp_path / "case0.ids").write_bytes(struct.pack("<i", 5))
    verdict = verdict_of(tokenizer.load, "goldens", model, goldens=str(tmp_path))
    assert verdict.status is Status.FAIL
    assert verdict.message.startswith("case0 (the original differs from it too")


@pytest.mark.parametrize("load", [tokenizer.load, byte_bpe_numba.load])
@pytest.mark.slow
def test_llama_cpp_goldens_pass(outside_data, load):
    path = outside_data / "tokenizers" / "ggml-vocab-gpt-2.gguf.inp"
    verdict = verdict_of(load, "goldens", GPT2, goldens=str(path))
    assert verdict.passed
    assert verdict.metrics["texts"] == 46


def test_bad_requests_are_usage_errors(tmp_path):
    for name in ("cut.json", "cut.model", "empty.txt", "weights.bin"):
        (tmp_path / name).write_text('{"model":' * (name != "empty.txt"))
    for name in ("cut.json", "cut.model", "empty.txt", "weights.bin", "absent.model"):
        with pytest.raises(UsageError, match=name):
            check_cases(Request("tokenizer", str(tmp_path / name)))
    with pytest.raises(UsageError, match="epsilon"):
        SUITE.cases_for(Request("tokenizer", options={"epsilon": "1"}))
    write_goldens(tmp_path / "goldens", [("a", [1])])
    with pytest.raises(UsageError, match=r"absent\.model does not exist"):
        check_cases(
            Request("tokenizer", "absent.model", options={"goldens": str(tmp_path / "goldens")})
        )
