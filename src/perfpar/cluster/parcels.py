"""What a worker is sent, so that it needs no shared disk and no network."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from perfpar.asv.config_file import read_config
from perfpar.asv.project import Project
from perfpar.cluster.sent_files import files_to_send
from perfpar.errors import UsageError
from perfpar.system import git
from perfpar.system.checkouts import check_out, submodules

_LARGEST_TREE = 2 * 2**30


class Pack(NamedTuple):
    """One commit of a repo or of a submodule, without its past."""

    store: str  # relative to the top repo's git folder
    commit: str
    objects: bytes


class ProjectParcel(NamedTuple):
    """The working tree, from which the benchmarks come, as they do on one machine."""

    files: dict[str, tuple[bytes, int]]  # content and permissions
    links: dict[str, str]  # what each leads to, which travels under its own name
    root: str  # of the project, within those files
    settings: dict[str, object]  # of asv.conf.json
    fallbacks: list[list[Pack]]  # in which to find the benchmarks, if a commit does not build


def pack_commit(project: Project, commit: str) -> list[Pack]:
    """Checking it out first gets the submodules, and the files that a partial clone lacks."""
    folder = project.root / str(project.conf.env_dir) / "cluster" / "checkout"
    check_out(project.repo, folder, commit)
    return _packs(folder, ".", commit)


def _packs(folder: Path, store: str, commit: str) -> list[Pack]:
    listed = git.run(folder, "rev-list", "--objects", "--no-walk", commit, "--")
    packs = [Pack(store, commit, git.run(folder, "pack-objects", "--stdout", "-q", given=listed))]
    for name, path, own in submodules(folder):
        packs += _packs(folder / path, f"{store}/modules/{name}", own)
    return packs


def unpack_commit(packs: list[Pack], repo: Path) -> None:
    for store, commit, objects in packs:
        folder = repo / store
        folder.mkdir(parents=True, exist_ok=True)
        git.init(folder, commit, "--bare")
        git.run(folder, "unpack-objects", "-q", given=objects)
        with (folder / "shallow").open("a") as file:
            file.write(f"{commit}\n")


def pack_project(
    project: Project, fallbacks: list[str], tell: Callable[[str], None]
) -> ProjectParcel:
    conf, root = project.conf, project.root
    top = git.top_folder(root)
    benchmarks = (root / str(conf.benchmark_dir)).resolve()
    if not benchmarks.is_relative_to(top):
        raise UsageError(
            f"workers are sent {top}, and the benchmarks lie outside it, in {benchmarks}"
        )
    paths = files_to_send(project, top, benchmarks, tell)
    if (size := sum(path.lstat().st_size for path in paths)) > _LARGEST_TREE:
        raise UsageError(
            f"{top} holds {size / 2**30:.1f} GiB that git tracks, past the limit of "
            f"{_LARGEST_TREE // 2**30} GiB for what each worker is sent"
        )
    files, links = {}, {}
    for path in paths:
        name = path.relative_to(top).as_posix()
        if path.is_symlink():
            links[name] = os.path.relpath(path.resolve(), path.parent)
        else:
            files[name] = path.read_bytes(), 0o755 if path.stat().st_mode & 0o100 else 0o644
    settings = {**read_config(project.config_file)}
    settings.pop("repo", None)  # an address may hold a token, and workers have their own repo
    settings["benchmark_dir"] = os.path.relpath(benchmarks, root)
    packs = [pack_commit(project, commit) for commit in dict.fromkeys(fallbacks)]
    return ProjectParcel(files, links, str(root.relative_to(top)), settings, packs)


def unpack_project(parcel: ProjectParcel, home: Path) -> None:
    """Lay out `home`: the project, and beside it "repo", "env" and "results"."""
    tree = home / "tree"
    for name in (*parcel.files, *parcel.links):
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
    for name, (content, permissions) in parcel.files.items():
        (tree / name).write_bytes(content)
        (tree / name).chmod(permissions)
    for name, target in parcel.links.items():
        (tree / name).symlink_to(target)
    branches = [f"fallback-{number}" for number in range(len(parcel.fallbacks))]
    for branch, packs in zip(branches, parcel.fallbacks, strict=True):
        unpack_commit(packs, home / "repo")
        git.run(home / "repo", "update-ref", f"refs/heads/{branch}", packs[0].commit)
    places = {"repo": home / "repo", "env_dir": home / "env", "results_dir": home / "results"}
    settings = parcel.settings | {key: str(path) for key, path in places.items()}
    config = tree / parcel.root / "asv.conf.json"
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text(json.dumps(settings | {"branches": branches}))
