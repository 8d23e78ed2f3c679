from xml.etree import ElementTree

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from perfpar.compare.comparison import Comparison, Side
from perfpar.compare.rows import Parity, Row, Speed
from perfpar.history.environments import EnvironmentChange
from perfpar.report.junit import to_junit
from perfpar.report.markdown import to_markdown

HOSTILE = "[x](http://x) <img src=x> `a`` | \\| *b* @me\n# c \x1b[31m\x00\ud800 ]]> &"
texts = st.text("ab`|\\<>[]()*_#&!@\n\r\t\x00\x1b\ufffe ", max_size=20)


def comparison_with(text, slower=1):
    rows = [
        Row(f"w{text}", parity=Parity.NEWLY_FAILING, head_status="FAIL", message=text),
        *(
            Row(f"s{n}{text}", Speed.SLOWER, 2.0, 1.9, 2.1, base=1.0, head=2.0, unit=text)
            for n in range(slower)
        ),
    ]
    sides = Side("a" * 40, machine=text, subject=text), Side("b" * 40, subject=text)
    return Comparison(*sides, "paired", 0.02, rows, [EnvironmentChange(text, text, "2")], [])


def structure(markdown):
    tokens = MarkdownIt().enable("table").parse(markdown)
    inline = [child for token in tokens for child in token.children or []]
    words = [token.content.strip() for token in inline if token.type == "text"]
    marks = [token.type for token in tokens + inline if token.type not in ("text", "code_inline")]
    return marks, [word for word in words if word]


@given(texts)
@example(HOSTILE)
def test_users_text_stays_inside_code_spans_in_markdown(text):
    plain = structure(to_markdown(comparison_with("plain")))
    assert structure(to_markdown(comparison_with(text))) == plain


@given(texts)
@example(HOSTILE)
def test_junit_is_well_formed_with_parity_first(text):
    parity, speed = ElementTree.fromstring(to_junit(comparison_with(text)).encode())
    assert [(suite.get("name"), suite.get("failures")) for suite in (parity, speed)] == [
        ("parity", "1"),
        ("speed", "1"),
    ]
    assert speed.find("testcase/failure").get("message") == "2.00× slower"


def test_markdown_puts_parity_first_and_fits_in_a_comment():
    markdown = to_markdown(comparison_with("name" * 20, slower=5000))
    assert markdown.index("### Parity") < markdown.index("### Speed")
    assert len(markdown) < 65_536 and "more, which `--json` lists" in markdown


def test_junit_of_nothing_is_not_green():
    nothing = Comparison(Side("a"), Side("b"), "stored", 0.02, [], [], [])
    assert ElementTree.fromstring(to_junit(nothing).encode()).find(".//error") is not None
