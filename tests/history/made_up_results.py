"""Results folders with chosen figures, for the tests of comparisons and changes."""

import hashlib
import json

import numpy as np

from perfpar.history.loading import open_history


def commit(number):
    return hashlib.sha1(str(number).encode()).hexdigest()


def noisy(levels, noise=0.01, seed=0):
    return (
        np.array(levels) * np.exp(np.random.default_rng(seed).normal(0, noise, len(levels)))
    ).tolist()


def write(folder, series, *, machine="box", env="py", version="1", first=0, params=None):
    """`series` has a list of values for each benchmark; `...` leaves a result out."""
    (folder / machine).mkdir(parents=True, exist_ok=True)
    (folder / "benchmarks.json").write_text('{"version": 2}')
    for number, values in enumerate(zip(*series.values(), strict=True), first):
        pairs = zip(series, values, strict=True)
        result = {
            "version": 2,
            "commit_hash": commit(number),
            "date": 1_700_000_000_000 + number * 86_400_000,
            "env_name": env,
            "params": {"machine": machine, **(params or {})},
            "result_columns": ["result", "params", "version"],
            "results": {name: [[v], [], version] for name, v in pairs if v is not ...},
        }
        (folder / machine / f"{commit(number)[:8]}-{env}.json").write_text(json.dumps(result))


def variant(times, parities, backend="numpy", case="main"):
    name = f"softmax.{case}/{backend}/float32/cpu"
    return {f"{name}.track_time": times, f"{name}.track_parity": parities}


def table_of(folder):
    return open_history(folder).table
