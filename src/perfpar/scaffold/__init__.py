"""Setting perfpar up in another repo."""

from collections.abc import Sequence
from typing import Any

PLUGIN = ".perfpar.measure.asv_plugin"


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
        "launch_method": "forkserver",
        "benchmark_dir": "benchmarks",
        "env_dir": ".asv/env",
        "results_dir": "results",
        "html_dir": ".asv/html",
    }
