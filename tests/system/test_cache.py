import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfpar.system.cache import Cache


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFPAR_CACHE", str(tmp_path))
    return Cache("tried", most_bytes=25)


keys = st.tuples(st.text(), st.integers() | st.none())


@given(keys, keys)
def test_each_key_has_a_file_of_its_own_inside_the_folder(one, other):
    cache = Cache("tried")
    assert cache.path(one).parent == cache.folder
    assert (cache.path(one) == cache.path(other)) == (one == other)


def test_an_absent_or_damaged_entry_is_none(cache):
    assert cache.read("key", json.loads) is None
    cache.write("key", b"[1]")
    assert cache.read("key", json.loads) == [1]
    cache.write("key", b"[1")
    assert cache.read("key", json.loads) is None


def test_a_cache_that_cannot_be_written_is_done_without(cache):
    cache.folder.write_text("a file is in the way")
    cache.write("key", b"[1]")
    assert cache.read("key", json.loads) is None


def test_an_entry_is_made_once_for_all_who_ask_at_once(cache):
    made = []

    def make(path):
        made.append(path)
        path.write_text("whole")

    with ThreadPoolExecutor(4) as threads:
        texts = list(threads.map(lambda _: cache.entry("key", make).read_text(), range(8)))
    assert (texts, len(made)) == (["whole"] * 8, 1)


def test_half_an_entry_is_not_kept(cache):
    def fail(path):
        path.write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.entry("key", fail)
    assert cache.entry("key", lambda path: path.write_text("whole")).read_text() == "whole"


def test_the_entries_that_were_used_longest_ago_make_room(cache):
    def use(key):
        return cache.entry(key, lambda path: path.write_bytes(bytes(10)))

    for second, key in enumerate("abc"):
        os.utime(use(key), (second, second))
    use("a")
    use("d")
    assert [key for key in "abcd" if cache.path(key).exists()] == ["a", "c", "d"]
