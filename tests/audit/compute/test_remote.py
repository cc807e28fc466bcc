"""Objects in another process. Real old environments are in the scenarios."""

import os
import pickle
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from privaudit.audit.checks.stored.search import search
from privaudit.audit.compute.remote import Environment, WorkerError, is_instance
from privaudit.audit.data.pieces import Bundle
from privaudit.audit.data.records import Records
from privaudit.audit.flavors.flavor import adapt, flavor_of
from privaudit.audit.inference.jobs import stand_in
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.training.recipe import Run
from privaudit.pipelines.config.recipes import RecipeFile
from tests.support.samples import blobs

HOLDERS = """
import collections, dataclasses
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

@dataclasses.dataclass
class Row:
    a: float
    b: float
    c: float
    d: float

class Rows(collections.UserList): pass
class ByName(dict): pass

class Keeper:
    def fit(self, x, y=None):
        self.rows = x
        return self

def nothing(x): return make_pipeline(StandardScaler(), "passthrough").fit(x)
def scaled(x): return make_pipeline(StandardScaler(), Keeper()).fit(x)
def closure(x): return lambda: x
def objects(x): return Rows(Row(*row) for row in x.tolist())
def mapping(x): return ByName(rows=collections.deque(x))
"""


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    (folder / "holders.py").write_text(HOLDERS)
    yield (made := Environment(sys.executable, "digest", str(folder), (str(folder),)))
    made.worker.stop()


def test_data_comes_back_in_the_types_that_it_went_in(environment):
    days = pd.to_datetime(["2020-01-01", None])
    table = pd.DataFrame(
        {
            "small": np.array([1, 2], "int8"),
            "text": ["x", None],
            "grade": pd.Categorical(["u", None], ["v", "u"], ordered=True),
            "count": pd.array([1, None], "Int64"),
            "flag": pd.array([True, None], "boolean"),
            "day": days,
            "moment": days.tz_localize("Europe/Paris"),
            "nested": [[1], {"a": 2}],
        }
    )
    copy = environment.worker.module("copy").copy
    for some in (table, table[::-1], table[["small", "small"]], table[[]]):
        pd.testing.assert_frame_equal(copy(some), some)
    assert (copy(sparse.eye(3, format="csc")).toarray() == np.eye(3)).all()
    assert copy(np.ones((2, 0, 3), "float16")).shape == (2, 0, 3)


def test_an_error_there_is_caught_here_as_its_kind(environment):
    scaler = environment.worker.module("sklearn.preprocessing").StandardScaler()
    assert is_instance(scaler, "sklearn.base", "BaseEstimator")
    assert not hasattr(scaler, "mean_")
    with pytest.raises(ValueError, match="not fitted"):
        scaler.transform(np.ones((2, 2)))
    assert pickle.loads(pickle.dumps(scaler.fit(np.ones((2, 2))))).mean_.tolist() == [1, 1]


@pytest.mark.parametrize("holder", ["nothing", "scaled", "closure", "objects", "mapping"])
def test_the_search_finds_rows_there(environment, holder):
    x = np.random.default_rng(0).normal(3, 2, (200, 4))
    members, others = (Records(part, np.zeros(100)) for part in (x[:100], x[100:]))
    model = getattr(environment.worker.module("holders"), holder)(members.inputs)
    outcome = search(model, Bundle(), members, others)
    most = max((hit.records for hit in outcome.found.values()), default=0)
    assert (most, outcome.unread) == (0 if holder == "nothing" else 100, [])


def test_a_worker_ends_with_its_model_s_folder_and_its_end_is_an_error(environment, tmp_path):
    (folder := tmp_path / "model").mkdir()
    worker = replace(environment, folder=str(folder)).worker
    assert worker.call(os.getpid) != os.getpid()
    folder.rmdir()
    with pytest.raises(WorkerError, match="own environment ended"):
        worker.call(time.sleep, 30)


def test_a_recipe_there_shares_no_references_with_the_same_recipe_here(environment):
    file = Path(environment.folder, "holders.py")
    functions = (environment.worker.module("holders").scaled, blobs)
    recipes = [RecipeFile(one, "fit", {file: file}) for one in functions]
    there, here = (one.recipe(Classification((0, 1))) for one in recipes)
    assert there.sources[-1] == environment.digest.encode() != here.sources[-1]


def test_a_network_there_is_retrained_from_new_weights(environment):
    x, y = blobs(200)
    layers = environment.worker.module("torch.nn")
    layers.init.zeros_((module := layers.Linear(8, 2)).weight)
    target = Classification(tuple(np.unique(y).tolist())).bind(adapt(module), x)
    members = Records(x, y)
    recipe = replace(flavor_of(target.native).recipe(target, members), loss=0)
    reference = stand_in(recipe, members, Run(0), x)
    right = [(model(x).argmax(axis=1) == y).mean() for model in (reference, target)]
    assert right[0] >= LogisticRegression().fit(x, y).score(x, y) - 0.03 > right[1]
