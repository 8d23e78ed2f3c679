"""Numbers in a text file, as printf, NumPy and spreadsheets write them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

SUFFIXES = (".txt", ".csv", ".tsv")
HEADING = "its first line may be the heading that pandas adds: save it with header=False"
_LONGEST_NUMBER = 400  # "%f" of the largest float64
_COMMENT = re.compile(r"#(?![A-Z]+[/!?]).*")  # but not a spreadsheet's #N/A
_NUMBERS_ALONE = re.compile(rb"(\xef\xbb\xbf)?(?=.*\d)(?=.*\s)([-+.,;\deE\s]|nan|inf)+", re.S)


@dataclass(frozen=True)
class Printed:
    values: NDArray[Any]  # [lines, columns]; int64 if all are written as integers, or float64
    rounding: NDArray[np.float64]  # how far printing may have moved each


def may_have_heading(values: NDArray[Any]) -> bool:
    """Whether the first line is 0, 1, 2, …, as pandas names columns that have no names."""
    return values.ndim == 2 and len(values) > 1 and (values[0] == np.arange(values.shape[1])).all()


def looks_printed(start: bytes) -> bool:
    return bool(_NUMBERS_ALONE.fullmatch(start))


def _words(text: str, is_csv: bool) -> NDArray[np.str_]:
    text = "\n".join(_COMMENT.sub("", line).rstrip(" \t,;") for line in text.splitlines())
    if not text.strip():
        raise ValueError("it holds no numbers")
    if re.search(rf"(?<![^\s,;])[^\s,;]{{{_LONGEST_NUMBER}}}", text):
        raise ValueError("it holds a word that is too long for a number")
    if ";" in text or ("\t" in text and "." not in text):  # where the comma is a decimal point
        text = text.replace(",", ".").replace(";", ",")
    delimiter = "," if "," in text and (is_csv or "." in text) else None
    lines = [line for line in text.split("\n") if line.strip()]
    try:
        words = np.loadtxt(lines, str, comments=None, delimiter=delimiter, quotechar='"', ndmin=2)
    except ValueError as error:
        where = str(error).partition(";")[0]
        raise ValueError(
            f"it is cut off or has a title: its lines differ in length: {where}"
        ) from None
    return np.char.lower(np.char.strip(words))


def _rounding(words: NDArray[np.str_], values: NDArray[np.float64]) -> NDArray[np.float64]:
    """One format wrote them all, and may drop zeros at the end: so the longest tells it."""
    finite = np.isfinite(values)
    if not finite.any():
        return np.zeros(values.shape)
    mantissas, exponents, _ = np.char.partition(words[finite], "e").T
    whole, _, decimals = np.char.partition(mantissas, ".").T
    places = np.char.str_len(decimals)
    if places.min() == places.max() and not np.char.str_len(exponents).any():
        return np.where(finite, 0.5 * 10.0 ** -places.max(), 0)
    digits = np.char.str_len(np.char.lstrip(np.char.add(whole, decimals), "+-0")).max()
    with np.errstate(divide="ignore"):
        leading = np.floor(np.log10(np.abs(np.where(finite, values, 0))))
    # Python's round(x, 4) drops zeros too, and keeps a number of places instead of digits.
    by_places = 0 if np.char.str_len(exponents).any() else 0.5 * 10.0 ** -places.max()
    return np.where(finite, np.maximum(0.5 * 10.0 ** (leading + 1 - digits), by_places), 0)


def read_printed(path: Path) -> Printed:
    """Raises ValueError, with the cause, for anything but a table of numbers."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(
            "it is not text in UTF-8: save it so, or give a raw dump another suffix"
        ) from None
    words = _words(text, path.suffix.lower() == ".csv")
    try:
        values = words.astype(np.float64)
    except ValueError as error:
        word = str(error).rpartition(": ")[2].removeprefix("np.str_").strip("()")[:60]
        raise ValueError(
            f"it holds {word}, which is not a number; a heading must begin with #"
        ) from None
    if np.char.isdigit(np.char.lstrip(words, "+-")).all() and np.abs(values).max() < 2.0**63:
        return Printed(words.astype(np.int64), np.zeros(values.shape))
    return Printed(values, _rounding(words, values))
