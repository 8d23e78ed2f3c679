"""A `solution.json`, unpacked so that it can be imported."""

import sys
from pathlib import Path, PurePosixPath

from perfpar.core.implementation import Implementation
from perfpar.core.naming import as_word
from perfpar.errors import UsageError
from perfpar.suites.problems.definition_files import read_json
from perfpar.system.cache import Cache
from perfpar.system.files import reading, write_atomically


def read_solution(path: Path, device: str) -> Implementation:
    with reading(path):
        data = read_json(path)
        entry, _, function = data["spec"]["entry_point"].partition("::")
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

    # Real files, since Triton reads its kernels' source. They may import each other by their
    # plain names, or as the modules of one package.
    def unpack(folder: Path) -> None:
        for source, content in sources.items():
            write_atomically(folder / source, content.encode())

    folder = Cache("solutions").entry(sources, unpack)
    sys.path[:0] = map(str, [folder / main.parent, folder, folder.parent])
    target = f"{'.'.join([folder.name, *main.with_suffix('').parts])}:{function}"
    return Implementation(as_word(data.get("name") or path.stem), target, devices=[device])
