"""The size of the caches, and where temporary files go."""

import os
import tempfile
from multiprocessing.connection import Listener
from pathlib import Path

import joblib
import numpy as np
import pytest

from privaudit.audit.data.records import Records
from privaudit.audit.schema.errors import InputError
from privaudit.pipelines.cli.temporary import private_temporary_files
from privaudit.pipelines.state.store import Store
from tests.support.workers import in_a_helper

SEEN, MEGABYTE = Records(np.zeros((2, 1)), np.zeros(2)), {"signals": np.zeros(125_000)}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("PRIVAUDIT_HOME", str(home := tmp_path / ("long" * 30)))
    monkeypatch.setenv("PRIVAUDIT_CACHE_GB", "0.0035")
    return home


@pytest.mark.parametrize("folder", ["references", "features"])
def test_what_was_unused_for_longest_makes_room(home, folder):
    for name in "abc":
        Store().put(f"{folder}/{name}", MEGABYTE, SEEN)
        for path in (home / folder).iterdir():
            os.utime(path, (path.stat().st_mtime - 60,) * 2)
    assert Store().get(f"{folder}/a") is not None
    Store().put(f"{folder}/d", MEGABYTE, SEEN)
    assert [name for name in "abcd" if Store().has(f"{folder}/{name}")] == ["a", "c", "d"]


def test_a_command_keeps_what_it_uses_and_checkpoints_have_no_limit():
    keys, store = (
        [f"{kind}/{n}" for kind in ("references", "checkpoints") for n in range(5)],
        Store(),
    )
    for key in keys:
        store.put(key, MEGABYTE, SEEN)
    assert all(map(store.has, keys))
    Store().put("references/next", MEGABYTE, SEEN)
    assert sum(store.get(key) is not None for key in keys) == 2 + 5


@pytest.mark.parametrize("given", ["5 GB", "-1", "nan"])
def test_a_limit_that_is_no_size_is_refused(monkeypatch, given):
    monkeypatch.setenv("PRIVAUDIT_CACHE_GB", given)
    with pytest.raises(InputError, match="number of gigabytes"):
        Store()


def test_temporary_files_are_in_the_store_also_those_of_workers(home):
    before = tempfile.gettempdir(), dict(os.environ)
    with private_temporary_files(Store().home):
        mapped = joblib.delayed(lambda array: str(array.filename))(np.zeros(1_000_000))
        places = [tempfile.mkdtemp(), in_a_helper(tempfile.mkdtemp), *joblib.Parallel(2)([mapped])]
        Listener().close()  # its path would be too long there
    assert all(Path(place).is_relative_to(home / "scratch") for place in places)
    assert list((home / "scratch").iterdir()) == []
    assert (tempfile.gettempdir(), dict(os.environ)) == before
