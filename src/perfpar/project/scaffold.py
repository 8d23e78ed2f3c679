"""Setting perfpar up in another repo."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata, resources
from pathlib import Path
from typing import Any

from perfpar.asv.config_file import CONFIG_NAMES, PLUGIN
from perfpar.asv.project import Project
from perfpar.core.naming import as_word
from perfpar.core.suite import PATH_OPTIONS
from perfpar.project.paths import ProjectPaths
from perfpar.system import git

WORKFLOW = Path(".github/workflows/perfpar.yml")

_BUILDS = {
    "CMakeLists.txt": ["cmake -S . -B build -DCMAKE_BUILD_TYPE=Release", "cmake --build build"],
    **{name: ["make"] for name in ("Makefile", "makefile", "GNUmakefile")},
    "Cargo.toml": ["cargo build --release"],
    "Package.swift": ["swift build -c release"],
}
# Its dependencies are those of the Python that runs perfpar, so no commit fetches them again.
_PYTHON_PACKAGE = {
    "build_command": ["python -m pip wheel --no-deps -w {build_cache_dir} {build_dir}"],
    "install_command": [
        "in-dir={env_dir} python -m pip install --no-deps --force-reinstall {wheel_file}"
    ],
}
_GUARD = """\
# Plain `asv run` puts perfpar into its environments only if asv.conf.json names the plugin.
# Without that, leave the project's other benchmarks to run as before.
if find_spec("perfpar"):
"""


def asv_config(project: str, build_commands: Sequence[str] = ()) -> dict[str, Any]:
    """Each commit is checked out and built in place, and nothing is installed."""
    return {
        "version": 1,
        "project": project,
        "repo": ".",
        "branches": ["HEAD"],
        "plugins": [PLUGIN],
        "environment_type": "shared",
        "build_command": list(build_commands),
        "install_command": [],
        "uninstall_command": [],
        "launch_method": "forkserver" if sys.platform == "linux" else "spawn",
        "benchmark_dir": "benchmarks",
        "env_dir": ".asv/env",
        "results_dir": "results",
        "html_dir": ".asv/html",
    }


@dataclass(frozen=True)
class InitOptions:
    """What was given to `perfpar init`. The paths of the model and the options are absolute."""

    suite: str = "softmax"
    impl: str | None = None
    cmd: str | None = None
    model: str | None = None
    build: Sequence[str] = ()
    github: bool = False
    dtype: str | None = None
    suite_options: Mapping[str, str] = field(default_factory=dict)
    case: str | None = None  # of a catalogue


def _template(name: str) -> str:
    return (resources.files("perfpar.project") / "templates" / name).read_text(encoding="utf-8")


def _is_python_package(folder: Path) -> bool:
    pyproject = folder / "pyproject.toml"
    declared = pyproject.is_file() and b"[build-system]" in pyproject.read_bytes()
    return declared or (folder / "setup.py").is_file()


def _config_for(folder: Path, options: InitOptions) -> dict[str, Any]:
    if not options.build and _is_python_package(folder):
        return asv_config(as_word(folder.name)) | _PYTHON_PACKAGE
    usual = next((steps for name, steps in _BUILDS.items() if (folder / name).is_file()), [])
    # asv fills in {names}, so a user's own braces are doubled.
    steps = map(ProjectPaths(folder, folder).build_step, options.build)
    given = [re.sub("[{}]", r"\g<0>\g<0>", step) for step in steps]
    return asv_config(as_word(folder.name), given or usual)


def _keywords(options: InitOptions, paths: ProjectPaths) -> str:
    """What follows the implementation in the call of `bind`."""
    given = {"model": options.model, **options.suite_options}
    written = ""
    for key, value in given.items():
        if value is not None:
            value = paths.in_working_tree(value) if key in PATH_OPTIONS else value
            written += f", {key}={value!r}" if key.isidentifier() else f", **{ {key: value}!r}"
    return written


def _binding(options: InitOptions, paths: ProjectPaths) -> tuple[str, str]:
    """The benchmark module's name and text."""
    if options.cmd:
        target = f"perfpar.Command({options.suite!r}, {paths.command(options.cmd)!r})"
    elif options.impl:
        target = repr(paths.target(options.impl))
    else:
        return "example", _template("example.py.txt")
    target += f", dtypes=[{options.dtype!r}]" if options.dtype else ""
    target += f", cases='^{options.case}$'" if options.case else ""
    return options.case or options.suite, (
        "import perfpar\n\n"
        f"mine = perfpar.Implementation('mine', {target})\n"
        f"perfpar.bind(globals(), {options.suite!r}, mine{_keywords(options, paths)})\n"
    )


def _own_source() -> str:
    """Where a CI runner can get this very perfpar, if it was installed from a public git URL."""
    origin = json.loads(metadata.distribution("perfpar").read_text("direct_url.json") or "{}")
    # No user name or token may end up in a committed file.
    if "vcs_info" in origin and re.fullmatch(r"https://[\w./-]+", origin["url"]):
        return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}"
    return ""


def planned_files(folder: Path, options: InitOptions) -> tuple[dict[Path, str], list[str]]:
    """What to write where it does not exist yet, and what the user should know."""
    files, notes = {}, []
    top = git.top_folder(folder)
    inner = folder.resolve().relative_to(top)
    is_set_up = any((folder / name).exists() for name in CONFIG_NAMES)
    conf = Project.load(folder).conf if is_set_up else None
    paths = ProjectPaths(folder, top / (conf.repo_subdir or "") if conf else folder)
    module, binding = _binding(options, paths)
    for word in paths.in_no_commit(options.cmd) if options.cmd else ():
        notes.append(f"No commit has {word}. Unless the build makes it, give its absolute path.")
    if conf:
        benchmarks, results = folder / conf.benchmark_dir, conf.results_dir
        if PLUGIN not in conf.plugins:
            indented = re.sub(r"(?m)^(?=.)", "    ", binding)
            module = f"perfpar_{module}"
            binding = f"from importlib.util import find_spec\n\n{_GUARD}{indented}"
            notes.append(f'For plain `asv run` to judge too, add "{PLUGIN}" to asv\'s "plugins".')
        if options.build:
            notes.append("--build was not used: the configuration has its own build_command.")
    else:
        config = _config_for(folder, options)
        if inner.parts:
            config |= {"repo": "/".join([".."] * len(inner.parts)), "repo_subdir": inner.as_posix()}
        # asv imports every module in its folder, so it cannot share one with other scripts.
        usual = folder / "benchmarks"
        if usual.is_file() or any(path.name != "__init__.py" for path in usual.glob("*.py")):
            config["benchmark_dir"] = "perfpar_benchmarks"
        if (folder / "results").exists():
            config["results_dir"] = "perfpar_results"
        benchmarks, results = folder / config["benchmark_dir"], config["results_dir"]
        files[folder / "asv.conf.json"] = json.dumps(config, indent=4) + "\n"
        files[folder / ".asv/.gitignore"] = "*\n"
        if steps := config["build_command"]:
            notes.append(f"Each commit is built with: {' && '.join(steps)}")
    files[benchmarks / "__init__.py"] = ""
    file = benchmarks / f"{module}.py"
    files[file] = binding
    if (options.cmd or options.impl) and file.is_file() and file.read_bytes() != binding.encode():
        notes.append(f"{'--cmd' if options.cmd else '--impl'} was not used: edit {file}.")
    if options.github:
        source = _own_source()
        workflow = _template("workflow.yml")
        for name, path in {"RESULTS": inner / results, "PROJECT": inner}.items():
            workflow = workflow.replace(f'"@{name}@"', json.dumps(path.as_posix()))
        files[top / WORKFLOW] = workflow.replace("@SOURCE@", source)
        if (top / WORKFLOW).is_file() and b"PERFPAR_HISTORY" not in (top / WORKFLOW).read_bytes():
            notes.append(f"{WORKFLOW} is an earlier perfpar's: delete it, and run this again.")
        if not source:
            notes.append("Set the repository variable PERFPAR_SOURCE to perfpar's git+https URL.")
    return files, notes
