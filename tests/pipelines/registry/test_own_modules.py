"""Versions and recipes whose modules have the same names."""

import importlib
import os
import shutil
import sys
import time
from functools import partial

import mlflow
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from privaudit.audit.compute.executor import Executor
from privaudit.audit.compute.imports import importing_from, path_with, use_path
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.pipelines.config.recipes import files_of_recipe, load_recipe
from privaudit.pipelines.registry.loading import load

X = np.random.default_rng(0).normal(size=(200, 2))
STEP = """
from sklearn.base import BaseEstimator, TransformerMixin

class Pick(TransformerMixin, BaseEstimator):
    def fit(self, x, y=None):
        self.fitted_ = True
        return self

    def transform(self, x):
        from house_rules.columns import COLUMN
        return x[:, [COLUMN]]
"""


@pytest.fixture(autouse=True)
def no_modules_left_over():
    yield
    use_path(path_with())


def write_code(folder, column):
    """A module, and a folder without __init__.py that it imports only when it runs."""
    (folder / "house_rules").mkdir(parents=True)
    (folder / "house_rules/columns.py").write_text(f"COLUMN = {column}")
    (folder / "house_steps.py").write_text(STEP)
    return folder


def saved(folder, column, flavor="sklearn"):
    code = write_code(folder / f"code{column}", column)

    class Wrapper(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input: np.ndarray, params=None):
            from house_rules.columns import COLUMN

            return np.eye(2)[(model_input[:, COLUMN] > 0).astype(int)]

    options = {"code_paths": list(map(str, code.iterdir())), "pip_requirements": []}
    with importing_from([str(code)]):
        if flavor == "pyfunc":
            mlflow.pyfunc.save_model(folder / f"model{column}", python_model=Wrapper(), **options)
        else:
            model = make_pipeline(
                importlib.import_module("house_steps").Pick(), LogisticRegression()
            )
            model.fit(X, X[:, column] > 0)
            options["serialization_format"] = "cloudpickle"
            mlflow.sklearn.save_model(model, folder / f"model{column}", **options)
    return folder / f"model{column}"


def column_read(answer):
    """Which column the answers follow, if they follow one."""
    right = (answer(X).argmax(axis=1)[:, None] == (X > 0)).mean(axis=0)
    return right.argmax() if right.max() > 0.95 else None


@pytest.mark.parametrize("flavor", ["sklearn", "pyfunc"])
def test_two_versions_that_are_loaded_at_once_each_run_their_own_code(tmp_path, flavor):
    first, second = (load(saved(tmp_path, column, flavor), "cpu").native for column in (0, 1))
    assert [column_read(one.call) for one in (first, second, first, second)] == [0, 1, 0, 1]


def test_a_version_does_not_run_the_code_of_one_whose_folder_is_gone(tmp_path):
    folders, prints = [saved(tmp_path, column) for column in (0, 1)], set()
    for column, folder in enumerate(folders):
        native = load(folder, "cpu").native
        assert column_read(native.call) == column
        prints.add(fingerprint(native.model))
        shutil.rmtree(folder)
    assert len(prints) == 2  # or they would share references
    use_path(path_with())
    assert not [name for name in sys.modules if name.startswith("house_")]


def test_a_recipe_has_its_own_modules_beside_those_of_the_model(tmp_path):
    loaded, folder = load(saved(tmp_path, 0), "cpu"), write_code(tmp_path / "recipe", 1)
    (folder / "train.py").write_text(
        "from house_steps import Pick\ndef fit(x, y, seed):\n    return Pick().transform(x)"
    )
    fit = load_recipe(f"{folder}/train.py:fit", loaded.imports_from).function
    assert column_read(loaded.native.call) == 0
    assert (fit(X, None, 0) == X[:, [1]]).all()
    names = [file.name for file in files_of_recipe(folder / "train.py")]
    assert names == ["train.py", "house_steps.py", "columns.py"]


def refit(template, other):
    time.sleep(0.05)  # so that the helper gets a job too
    return os.getpid(), clone(template)[0].transform(X)[0, 0], column_read(other)


def test_a_worker_runs_the_code_of_the_version_that_its_job_is_of(tmp_path):
    versions = [load(saved(tmp_path, column), "cpu") for column in (0, 1)]
    with Executor(2) as executor:
        for column in (0, 1, 0):
            use_path(path_with(versions[column].imports_from))
            job = partial(refit, versions[column].native.model, versions[1 - column].native.call)
            results, deadline = [], time.monotonic() + 120
            while len({pid for pid, *_ in results}) < 2 and time.monotonic() < deadline:
                executor.run([job] * 4, lambda _, result, to=results: to.append(result))
            assert len({pid for pid, *_ in results}) == 2
            assert {tuple(found) for _, *found in results} == {(X[0, column], 1 - column)}
