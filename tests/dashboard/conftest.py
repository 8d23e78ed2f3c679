import html
import re
import sys
from unittest.mock import Mock
from urllib.parse import parse_qsl

import pytest
from streamlit.components.v2.component_manager import BidiComponentManager
from streamlit.testing.v1 import AppTest

from perfpar.cli.dashboard import app_path


def plain(markup):
    return html.unescape(re.sub("<[^>]+>", "", markup))


@pytest.fixture
def visit(monkeypatch):
    # Streamlit makes the app __main__, which every process spawned later would then run.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    # Each AppTest would search every installed package for components, and we use none of theirs.
    monkeypatch.setattr(BidiComponentManager, "discover_and_register_components", Mock())

    def text_of(folder, page, **filters):
        """Its links are then in `text_of.links`, each as its text, its page and its filters."""
        folders = folder if isinstance(folder, list) else [folder]
        monkeypatch.setattr(sys, "argv", ["app.py", *map(str, folders)])
        if "data" in sys.modules:  # or it would look at the folders again only after some seconds
            sys.modules["data"]._look.clear()
        app = AppTest.from_file(str(app_path()), default_timeout=120)
        app.switch_page(f"app_pages/{page}.py")
        app.query_params.update(filters)
        app.run()
        assert not app.exception
        bodies = [item.proto.body for item in app.get("html") if 'class="pp"' in item.proto.body]
        found = re.findall(
            r'<a class="view[^"]*" href="\./(\w*)\??([^"]*)"[^>]*>(.*?)</a>', "".join(bodies)
        )
        text_of.links = [
            (plain(text), to or "overview", dict(parse_qsl(html.unescape(query))))
            for to, query, text in found
        ]
        code = " ".join(block.value for block in app.code)
        return plain(" ".join(bodies)) + code

    return text_of
