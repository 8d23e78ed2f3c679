import pytest

from perfpar.cli.init import command as init
from tests.scratch import commit, git, perfpar_json

NET = """
import torch
from tables import table

class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(8, 8)
        self.register_buffer("table", table())

    def forward(self, x):
        return super().forward(x) + self.table

def batch():
    return torch.randn(4, 8)

def change(model):
    assert isinstance(model, Net)
"""
TABLES = "import torch\ndef table():\n    return torch.arange(8.0) / {}\n"


@pytest.mark.slow
def test_each_commit_of_a_clone_is_held_to_the_working_trees_original(tmp_path, monkeypatch):
    repo = tmp_path / "repo"
    commit(repo, "Wrong", {"src/net.py": NET, "src/tables.py": TABLES.format(7)})
    monkeypatch.chdir(repo / "src")
    init(repo, "module", impl="net.py:change", model="net.py:Net", option=["inputs=net.py:batch"])
    commit(repo, "Right", {"src/tables.py": TABLES.format(8)})
    git(tmp_path, "clone", "repo", "clone")
    (repo / "src/net.py").unlink()
    _, document = perfpar_json(tmp_path / "clone", "run", "--last", 2)
    assert [each["results"][0]["status"] for each in document["commits"]] == ["FAIL", "PASS"]
