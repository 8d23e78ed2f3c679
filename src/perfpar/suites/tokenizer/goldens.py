"""Reading and writing goldens: texts with their ids, for ports in other languages."""

import re
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from perfpar.errors import UsageError
from perfpar.suites.tokenizer.originals import Ids
from perfpar.suites.tokenizer.prompts import DIALECTS, Prompt
from perfpar.system.files import reading, write_atomically

_SEPARATOR = "\n__ggml_vocab_test__\n"
_CASE_FILE = re.compile(r"case(\d+)\.(?:ids|txt|dialect|ref|gen)")
# As int32, any four of these bytes are over 150 million.
_NUMBERS_AS_TEXT = re.compile(rb"(\xef\xbb\xbf)?[-+.,;\[\]\de\s]+")
IDS_FORMAT = "a .ids file must hold raw little-endian int32, as from ids.astype('<i4').tofile(path)"


class Golden(NamedTuple):
    name: str
    source: str | Prompt
    ids: Ids

    @property
    def text(self) -> str:
        return self.source if isinstance(self.source, str) else self.source.text


def read_goldens(path: Path) -> list[Golden]:
    """`path` is a folder of cases, or a llama.cpp pair: either file, their stem or their folder."""
    if path.is_dir():
        pairs = sorted(path.glob("*.inp"))
        if (path / "count").exists() or not pairs:
            return _read_folder(path)
        if len(pairs) > 1:
            raise UsageError(f"{path} holds {len(pairs)} .inp files: name one, such as {pairs[0]}")
        path = pairs[0]
    stem = path.with_suffix("") if path.suffix in (".inp", ".out") else path
    inputs, outputs = Path(f"{stem}.inp"), Path(f"{stem}.out")
    if stem == path and not (inputs.exists() or outputs.exists()):
        raise UsageError(f"{path} is not a folder of goldens, and there is no {inputs}")
    return _read_pair(inputs, outputs)


def _read_folder(folder: Path) -> list[Golden]:
    count_file = folder / "count"
    written = _read_text(count_file, "utf-8-sig").strip()
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", written):
        raise UsageError(f"{count_file} should hold the number of cases, not {written[:20]!r}")
    count = int(written)
    numbers = {int(m[1]) for file in folder.iterdir() if (m := _CASE_FILE.fullmatch(file.name))}
    first = 1 if 0 not in numbers and count in numbers else 0
    if (last := max(numbers, default=0)) >= first + count:
        raise UsageError(f"{count_file} says {count}, but there is a case{last}: is it cut off?")
    goldens = [_read_case(folder / f"case{number}") for number in range(first, first + count)]
    # A short case may end in the id 0 by chance.
    longest = max(goldens, key=lambda golden: len(golden.ids))
    telling = len(longest.ids) >= 6 and any(longest.ids)
    if telling and all(looks_like_int64(golden.ids) for golden in goldens if any(golden.ids)):
        raise UsageError(f"{folder / longest.name}.ids seems to hold int64: {IDS_FORMAT}")
    return goldens


def looks_like_int64(ids: Ids) -> bool:
    """Read as int32, such a file has a 0 after each id."""
    return len(ids) % 2 == 0 and any(ids[::2]) and not any(ids[1::2])


def _read_case(stem: Path) -> Golden:
    packed = _read_bytes(stem.with_suffix(".ids"))
    if _NUMBERS_AS_TEXT.fullmatch(packed):
        raise UsageError(
            f"{stem}.ids holds text, which would give ids outside the vocabulary: {IDS_FORMAT}"
        )
    if len(packed) % 4:
        raise UsageError(f"{stem}.ids is cut off: {len(packed)} bytes are no whole number of int32")
    ids = [id_ for (id_,) in struct.iter_unpack("<i", packed)]
    prompt_files = [stem.with_suffix(suffix) for suffix in (".dialect", ".ref", ".gen")]
    if not any(file.exists() for file in prompt_files):
        return Golden(stem.name, _read_text(stem.with_suffix(".txt")), ids)
    if stem.with_suffix(".txt").exists():
        raise UsageError(f"{stem}.txt stands beside a .dialect, .ref or .gen: keep one kind")
    dialect = _read_text(prompt_files[0], "utf-8-sig").strip()
    if dialect not in DIALECTS:
        raise UsageError(f"{stem}.dialect holds {dialect[:20]!r}, not one of {' '.join(DIALECTS)}")
    return Golden(stem.name, Prompt(dialect, *map(_read_text, prompt_files[1:])), ids)


def _read_pair(inputs: Path, outputs: Path) -> list[Golden]:
    content = _read_text(inputs)
    if _SEPARATOR.replace("\n", "\r\n") in content:
        raise UsageError(f"{inputs} has CRLF line ends, which alter its texts: restore it with LF")
    if not content.rstrip("\n").endswith(_SEPARATOR[:-1]):
        raise UsageError(f"{inputs} is cut off or altered: it does not end in {_SEPARATOR!r}")
    texts = (content.rstrip("\n") + "\n").split(_SEPARATOR)[:-1]

    *lines, unfinished = _read_text(outputs, "utf-8-sig").split("\n")
    if unfinished:
        raise UsageError(f"{outputs} may be cut off: its last line does not end in a newline")
    if len(lines) < len(texts) or any(line.strip() for line in lines[len(texts) :]):
        raise UsageError(
            f"{outputs} has {len(lines)} lines and {inputs} {len(texts)} texts: is one cut off?"
        )
    goldens = []
    for number, (text, line) in enumerate(zip(texts, lines, strict=False), 1):
        try:
            ids = [int(word) for word in line.split()]
        except ValueError:
            raise UsageError(f"{outputs}, line {number}: expected ids, not {line[:40]!r}") from None
        goldens.append(Golden(f"{outputs.name}, line {number}", text, ids))
    return goldens


def _read_bytes(path: Path) -> bytes:
    with reading(path):
        return path.read_bytes()


def _read_text(path: Path, encoding: str = "utf-8") -> str:
    """Exact bytes: line ends stay, and so does a byte order mark unless `encoding` drops it."""
    try:
        return _read_bytes(path).decode(encoding)
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is cut off or is not UTF-8 (at byte {error.start})") from error


def write_goldens(folder: Path, cases: Sequence[tuple[str | Prompt, Ids]]) -> None:
    """Write the folder layout. Other goldens in `folder` are never overwritten."""
    files = {}
    for number, (source, ids) in enumerate(cases):
        parts = [source] if isinstance(source, str) else source
        suffixes = ["txt"] if isinstance(source, str) else ["dialect", "ref", "gen"]
        for suffix, part in zip(suffixes, parts, strict=True):
            files[f"case{number}.{suffix}"] = part.encode()
        files[f"case{number}.ids"] = struct.pack(f"<{len(ids)}i", *ids)
    files["count"] = f"{len(cases)}\n".encode()  # last, so that an interrupted folder is refused
    try:
        present = {file.name for file in folder.iterdir()} if folder.exists() else set()
        for name in sorted(present):
            is_golden = name == "count" or _CASE_FILE.fullmatch(name)
            if is_golden and files.get(name) != (folder / name).read_bytes():
                raise UsageError(f"{folder} holds other goldens ({name}): choose an empty folder")
        for name, content in files.items():
            if name not in present:
                write_atomically(folder / name, content)
    except OSError as error:
        raise UsageError(f"goldens could not be written to {folder}: {error.strerror}") from error
