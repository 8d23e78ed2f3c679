"""A `solution.json`, unpacked so that it can be imported."""

import sys
from pathlib import Path, PurePosixPath

from perfpar.core.implementation import Implementation
from perfpar.core.naming import as_word
from perfpar.errors import UsageError
from perfpar.suites.problems.definition_files import read_json
from perfpar.system.cache import Cache
from perfpar.system.files import reading, write_atomically

# The target is this module, so that the solution is imported only in the process that runs it.
_ENTRY_MODULE = "_perfpar_entry"
_ENTRY_SOURCE = """\
from perfpar.suites.problems.calling import entry_point

run = entry_point(__package__ + {!r}, {!r}, {!r}, {!r})
"""


def read_solution(path: Path, device: str, inputs: list[str], outputs: list[str]) -> Implementation:
    """`inputs` and `outputs` are the names of the definition's arguments."""
    with reading(path):
        data = read_json(path)
        entry, _, function = data["spec"]["entry_point"].partition("::")
        style = data["spec"].get("destination_passing_style")
        if not isinstance(style, bool | None):
            raise ValueError(f"its destination_passing_style is {style!r}, not true or false")
        sources = {}
        for source in data["sources"]:
            name = PurePosixPath(source["path"])
            if name.is_absolute() or ".." in name.parts:
                raise ValueError(f"the source {name} lies outside the solution's folder")
            # A solution that is still being written keeps its sources beside it.
            content = source.get("content")
            sources[str(name)] = content or (path.parent / name).read_text(encoding="utf-8-sig")
        main = PurePosixPath(entry)
        if not function or str(main) not in sources:
            raise ValueError("its entry_point is not FILE::FUNCTION, with a file of its sources")
    if main.suffix != ".py":
        raise UsageError(
            f"{path} is not in Python, and perfpar compiles nothing: give --impl a function that "
            "calls the built kernel, or give --cmd"
        )
    within = f".{'.'.join(main.with_suffix('').parts)}:{function}"
    sources[f"{_ENTRY_MODULE}.py"] = _ENTRY_SOURCE.format(within, inputs, outputs, style)

    # Real files, since Triton reads its kernels' source. They may import each other by their
    # plain names, or as the modules of one package.
    def unpack(folder: Path) -> None:
        for source, content in sources.items():
            write_atomically(folder / source, content.encode())

    folder = Cache("solutions").entry(sources, unpack)
    sys.path[:0] = map(str, [folder / main.parent, folder, folder.parent])
    target = f"{folder.name}.{_ENTRY_MODULE}:run"
    return Implementation(as_word(data.get("name") or path.stem), target, devices=[device])
