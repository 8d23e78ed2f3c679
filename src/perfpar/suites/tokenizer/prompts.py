"""The reference for the dialect pipeline of the character tokenizer."""

from itertools import product
from typing import NamedTuple

DIALECTS = (
    *("UNK", "MSA", "SAU", "UAE", "ALG", "IRQ", "EGY"),
    *("MAR", "OMN", "TUN", "LEV", "SDN", "LBY"),
)
MARKS = ("\u24ea", *(chr(0x2460 + n) for n in range(12)))


class Prompt(NamedTuple):
    dialect: str
    reference: str
    generate: str

    @property
    def text(self) -> str:
        gap = " " if len(self.reference[-1:].encode()) == 1 else ""
        mark = MARKS[DIALECTS.index(self.dialect)]
        return mark + "\u3008" + self.reference + gap + self.generate + "\u3009"


def prompts() -> list[Prompt]:
    """Every dialect, and references that end in characters of every length in bytes."""
    references = [
        "",
        "hi",
        "hi.",
        "hi ",
        "hi\n",
        "a\x7f",
        "a\x80",
        "café",
        "أهلاً",
        "نعم.",
        "好",
        "🙂",
    ]
    return [
        *(Prompt(dialect, "صباح الخير", "كيف حالك؟") for dialect in DIALECTS),
        *(Prompt("MSA", *texts) for texts in product(references, ["", "go on", " شكراً "])),
    ]
