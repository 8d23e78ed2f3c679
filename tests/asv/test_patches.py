"""perfpar replaces functions of asv, so each is held to the source that was read."""

import hashlib
import inspect

import pytest
from asv_runner.benchmarks.time import TimeBenchmark

from perfpar.asv.plugin import PATCHES

READ = {
    "asv.util.write_json": "8d9e867b4b6f",
    "MachineCollection.save": "e93ce43c0b64",
    "Find.run": "90c1a1717f87",
    "Run.run": "7251f8f3e656",
    "Benchmarks.discover": "05f4f1a5bed9",
    "asv.commands.run.iter_results_for_machine_and_hash": "0a06e8e35efc",
    "asv.runner.get_spawner": "297f58877f8c",
    "Spawner.run": "a2766a947ddc",
    "ForkServer.run": "5f9804d74018",
    "ForkServer.close": "b8009abfc13a",
    "Spawner.close": "19de1dc4a8a4",
    "ForkServer.__init__": "8bd7075f9887",
    "Environment.__init__": "e8dd7de7d6b0",
    "Environment._get_install_checksum": "bce15f90be30",
    "Environment._interpolate_and_run_commands": "982a9b2f3f57",
    "Environment.install_project": "0fd1b7486872",
    "Git.checkout": "aca686ca0a41",
    "Results.load_data": "b0bd39991505",
    "Results.add_result": "dc928ee1fcc5",
    "Results.save": "381167150bf9",
    "TimeBenchmark.benchmark_timing": "7c235e6c0509",
}
# The paired worker, which cannot import the plugin, replaces this one on a single benchmark.
PATCHED = {
    f"{owner.__name__}.{name}": getattr(owner, name)
    for owner, name in [*PATCHES, (TimeBenchmark, "benchmark_timing")]
}


def digest(function):
    return hashlib.sha256(inspect.getsource(function).encode()).hexdigest()[:12]


@pytest.mark.parametrize("name", sorted(PATCHED.keys() | READ.keys()))
def test_a_patched_function_of_asv_is_the_one_that_was_read(name):
    assert digest(PATCHED[name]) == READ.get(name), (
        f"asv's {name} has changed: check that its patch still fits, then update its digest here"
    )
