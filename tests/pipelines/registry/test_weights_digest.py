"""The second digest: shared by a model that is logged again, and by no other."""

import os
import pickle
import shutil

import cloudpickle
import lightgbm
import mlflow
import pytest
import skops.io
import torch
import xgboost
from sklearn.base import clone
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from privaudit.pipelines.registry.digests import files_digest, weights_digest
from privaudit.pipelines.registry.learned import learned_digest
from tests.support.samples import FEATURES, blobs, people, pipeline

pytestmark = pytest.mark.filterwarnings("ignore")
TABLE, (X, Y) = people(200), blobs(200)
ESTIMATORS = [
    LogisticRegression(),
    RandomForestClassifier(3, random_state=0),
    GradientBoostingClassifier(n_estimators=3, random_state=0),
    HistGradientBoostingClassifier(max_iter=3),
    MLPClassifier((4,), max_iter=3, random_state=0),
    SVC(),
    KNeighborsClassifier(algorithm="brute"),
    lightgbm.LGBMClassifier(n_estimators=3, verbose=-1),
]


def in_each_format(model, folder):
    loaded = pickle.loads(pickle.dumps(model))
    written = {
        "a.pkl": cloudpickle.dumps(model),
        "b.pkl": pickle.dumps(loaded, protocol=4),
        "c.skops": skops.io.dumps(model),
        "d.skops": skops.io.dumps(loaded),
    }
    for name, content in written.items():
        (folder / name).write_bytes(content)
    return {learned_digest(folder / name) for name in written}


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda one: type(one).__name__)
def test_a_pipeline_has_one_digest_and_another_with_one_person_less(estimator, tmp_path):
    [whole], [less] = (
        in_each_format(pipeline(clone(estimator), table), tmp_path) for table in (TABLE, TABLE[1:])
    )
    assert whole != less


def test_a_vocabulary_and_a_setting_count(tmp_path):
    def model(texts, neighbours):
        steps = TfidfVectorizer(), KNeighborsClassifier(neighbours)
        return in_each_format(make_pipeline(*steps).fit(texts, TABLE.outcome), tmp_path)

    found = [model(TABLE.id, 5), model(TABLE.id, 9), model(TABLE.id + "x", 5)]
    assert (list(map(len, found)), len(set.union(*found))) == ([1, 1, 1], 3)


def test_a_search_is_not_its_best_estimator(tmp_path):
    search = GridSearchCV(LogisticRegression(), {"C": [1, 2]}, cv=2).fit(X, Y)
    assert in_each_format(search, tmp_path).isdisjoint(
        in_each_format(search.best_estimator_, tmp_path)
    )


def test_a_pickle_is_not_run_and_a_broken_one_goes_by_its_bytes(tmp_path):
    class Busy:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    contents = [pickle.dumps(Busy()), b"no pickle", b"none either", pickle.dumps(1) + b"more"]
    for number, content in enumerate([*contents, pickle.dumps(1)]):
        (tmp_path / f"{number}.pkl").write_bytes(content)
    assert len({learned_digest(path) for path in tmp_path.glob("*.pkl")}) == 5
    assert not (tmp_path / "ran").exists()


def saved(flavor, folder, *model, **options):
    getattr(mlflow, flavor).save_model(*model, path=folder, pip_requirements=[], **options)
    return folder


def test_an_example_and_attachments_change_only_the_first_digest(tmp_path):
    model = pipeline(LogisticRegression(), TABLE)
    plain = saved("sklearn", tmp_path / "a", model, serialization_format="cloudpickle")
    example = TABLE[FEATURES].dropna().head()
    again = mlflow.sklearn.load_model(str(plain))
    more = saved(
        "sklearn", tmp_path / "b", again, input_example=example, serialization_format="pickle"
    )
    TABLE.to_csv(more / "train.csv")
    assert weights_digest(plain) == weights_digest(more)
    assert files_digest(plain) != files_digest(more)


def test_boosters_and_networks_keep_their_digest_when_logged_again(tmp_path):
    network = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.Linear(4, 2))
    models = [
        ("xgboost", xgboost.XGBClassifier(n_estimators=2).fit(X, Y), {}),
        ("lightgbm", lightgbm.train({"verbose": -1}, lightgbm.Dataset(X, Y), 2), {}),
        ("pytorch", network, {"input_example": X[:2]}),
    ]
    for flavor, model, options in models:
        first = saved(flavor, tmp_path / flavor, model, **options)
        loaded = getattr(mlflow, flavor).load_model(str(first))
        again = saved(flavor, tmp_path / f"{flavor}-again", loaded, **options)
        assert weights_digest(first) == weights_digest(again) is not None
    pickled = saved("pytorch", tmp_path / "pickled", network, serialization_format="pickle")
    assert weights_digest(pickled) == weights_digest(first)
    network[1].bias.data += 1
    tuned = saved("pytorch", tmp_path / "tuned", network, serialization_format="pickle")
    assert weights_digest(tuned) != weights_digest(first)


def test_one_shared_file_does_not_make_two_wrappers_the_same(tmp_path):
    class Wrapper(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return model_input

    for name in ("backbone", "head", "other"):
        (tmp_path / name).write_text(name)

    def wrapped(name, head, **options):
        files = {part: str(tmp_path / part) for part in ("backbone", head)}
        return saved("pyfunc", tmp_path / name, python_model=Wrapper(), artifacts=files, **options)

    first, copy = wrapped("a", "head"), tmp_path / "copy"
    shutil.copytree(first, copy)
    assert weights_digest(first) == weights_digest(wrapped("b", "head")) == weights_digest(copy)
    others = wrapped("c", "other"), wrapped("d", "head", model_config={"threshold": 0.3})
    assert len({weights_digest(folder) for folder in (first, *others)}) == 3
