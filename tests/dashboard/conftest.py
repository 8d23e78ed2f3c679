import html
import re
import sys
from unittest.mock import Mock

import pytest
from streamlit.components.v2.component_manager import BidiComponentManager
from streamlit.testing.v1 import AppTest

from perfpar.cli.dashboard import app_path


@pytest.fixture
def visit(monkeypatch):
    # Streamlit makes the app __main__, which every process spawned later would then run.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    # Each AppTest would search every installed package for components, and we use none of theirs.
    monkeypatch.setattr(BidiComponentManager, "discover_and_register_components", Mock())

    def text_of(folder, page, **filters):
        folders = folder if isinstance(folder, list) else [folder]
        monkeypatch.setattr(sys, "argv", ["app.py", *map(str, folders)])
        app = AppTest.from_file(str(app_path()), default_timeout=120)
        app.switch_page(f"app_pages/{page}.py")
        app.query_params.update(filters)
        app.run()
        assert not app.exception
        bodies = [item.proto.body for item in app.get("html") if 'class="pp"' in item.proto.body]
        code = " ".join(block.value for block in app.code)
        return html.unescape(re.sub("<[^>]+>", "", " ".join(bodies))) + code

    return text_of
