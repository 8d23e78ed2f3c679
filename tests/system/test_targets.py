import sys

import pytest

from perfpar.system.targets import resolve


@pytest.mark.parametrize(
    ("under_asv", "installed_in", "expected"),
    [
        (True, None, "commit"),
        (True, "users_packages", "commit"),
        (True, "env/packages", "installed"),
        (False, None, "commit"),
        (False, "users_packages", "installed"),
    ],
)
def test_a_module_comes_from_the_commit(tmp_path, monkeypatch, under_asv, installed_in, expected):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for folder, origin in {"env/project/src": "commit", installed_in: "installed"}.items():
        if folder:
            (tmp_path / folder).mkdir(parents=True)
            (tmp_path / folder / "my_norms.py").write_text(f"origin = {origin!r}")
    if installed_in:
        sys.path.append(str(tmp_path / installed_in))
    monkeypatch.chdir(tmp_path / "env/project")
    if under_asv:
        monkeypatch.setenv("ASV_ENV_DIR", str(tmp_path / "env"))
    try:
        assert resolve("my_norms:origin") == expected
    finally:
        sys.modules.pop("my_norms", None)
