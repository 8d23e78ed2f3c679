"""One HTML file with its figures, which opens with no server and no network."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import orjson

from perfpar.report.charts.figures import Figure
from perfpar.report.html import markup
from perfpar.report.html.markup import Html, tag

_HERE = Path(__file__).parent
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"
# Plotly's script takes about 5 MB more.
_BYTES_OF_FIGURES = 3_000_000


@dataclass
class Figures:
    """The figures of a page, as JSON, in the order of their places in it."""

    drawn: list[bytes] = field(default_factory=list)

    @property
    def has_room(self) -> bool:
        return sum(map(len, self.drawn)) < _BYTES_OF_FIGURES

    def place(self, figure: Figure) -> Html:
        # Nothing here answers a click.
        traces = [{k: v for k, v in t.items() if k != "customdata"} for t in figure["data"]]
        self.drawn.append(
            orjson.dumps({**figure, "data": traces}, option=orjson.OPT_SERIALIZE_NUMPY)
        )
        height = f"height:{figure['layout']['height']}px"
        return tag("div", id=f"figure-{len(self.drawn) - 1}", style=height)


def document(command: str, parts: Sequence[str], figures: Figures) -> str:
    from plotly.offline import get_plotlyjs

    style = "".join(path.read_text("utf-8") for path in (markup.STYLE, _HERE / "document.css"))
    # With no "<" in it, nothing in the JSON can end its element.
    data = b",".join(figures.drawn).decode().replace("<", "\\u003c")
    drawing = (_HERE / "document.js").read_text("utf-8")
    scripts = [get_plotlyjs(), f"const figures = [{data}];\n{drawing}"] if figures.drawn else []
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>perfpar {command}</title><style>{style}</style></head>\n<body>"
        + tag("main", tag("p", tag("b", "perfpar"), f" {command}", css="brand"), *parts, css="pp")
        + "".join(f"\n<script>{script}</script>" for script in scripts)
        + "</body></html>\n"
    )
