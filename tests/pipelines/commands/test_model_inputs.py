"""A model is given its records as it was trained on them, or is refused."""

import json

import lightgbm
import mlflow
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse, special
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from privaudit import InputError, audit_model
from privaudit.audit.data.records import Records
from privaudit.audit.flavors.flavor import adapt
from privaudit.audit.kinds.estimators import TableRecipe
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.training.recipe import Run
from privaudit.pipelines.config.job import Data
from privaudit.pipelines.data.columns import Expected
from privaudit.pipelines.data.preparation import expected_by, for_audit
from privaudit.pipelines.data.readers.data_file import DataFile
from privaudit.pipelines.registry.loading import load
from tests.support.samples import blobs, pair, people, pipeline

PLAIN = {"attacks": ["loss"], "checks": ["membership"], "workers": 1}
SEARCH = {"checks": ["stored_records"], "workers": 1}
RNG = np.random.default_rng(0)
TOWNS = ["Ulm", "Bonn", "Kiel", "Aalen"]


def answers(native, table, expected=None):
    """The probability of the second class, as an audit gets it."""
    files = {"members": DataFile("members", table)}
    target, prepared = for_audit(
        native, expected or expected_by(native, Expected()), files, Data(label="y")
    )
    return np.exp(target(prepared.records["members"].inputs)[:, 1])


@pytest.fixture(scope="module")
def before_3_1():
    """A booster without its lists of categories, its table, and its true answers."""
    table = pd.DataFrame({"town": pd.Categorical(RNG.choice(TOWNS[1:], 200), TOWNS)})
    data = xgboost.DMatrix(table, table.town == "Kiel", enable_categorical=True)
    booster = xgboost.train({"objective": "binary:logistic"}, data, 3)
    content = json.loads(booster.save_raw("json"))
    del content["learner"]["gradient_booster"]["model"]["cats"]
    old = xgboost.Booster(model_file=bytearray(json.dumps(content).encode()))
    return adapt(old), table.assign(y=table.town == "Kiel"), booster.predict(data)


def test_an_old_booster_gets_the_categories_of_its_training(before_3_1, tmp_path):
    native, table, truth = before_3_1
    table.to_parquet(tmp_path / "data.parquet")
    assert np.allclose(answers(native, pd.read_parquet(tmp_path / "data.parquet")), truth)
    codes = pd.concat([table.assign(town=table.town.cat.codes), table[:1].assign(town=0)])
    assert np.allclose(answers(native, codes)[:-1], truth)


def test_an_old_booster_is_refused_where_the_order_of_categories_is_a_guess(before_3_1):
    native, table, _ = before_3_1
    for column in (table.town.astype(str), table.town.cat.codes * 10):
        with pytest.raises(InputError, match="does not list the categories of the column 'town'"):
            answers(native, table.assign(town=column))


def sparse_pair(seed):
    x, _ = blobs(400, seed=seed)
    x = np.where(x > 0.3, x, 0)
    return sparse.csr_matrix(x), (x[:, 0] > 0).astype(int)


def test_a_model_and_a_recipe_get_sparse_records_if_they_are_given():
    members, others, given = sparse_pair(0), sparse_pair(1), []

    def fit(x, y, seed):
        given.append(sparse.issparse(x))
        return xgboost.XGBClassifier(n_estimators=3).fit(x, y)

    model = fit(*members, 0)
    assert model.score(others[0].toarray(), others[1]) < 0.7 < model.score(*others)
    options = PLAIN | {"attacks": ["learned"], "references": 2}
    result = audit_model(model, members, others, recipe=fit, **options).result
    assert result.performance["accuracy"] == pytest.approx(model.score(*others))
    assert (len(given) > 2, all(given)) == (True, True)


def test_stored_zeros_are_refused_and_a_model_for_dense_records_gets_those():
    (x, y), others = sparse_pair(0), sparse_pair(1)
    dense = HistGradientBoostingClassifier(max_iter=5).fit(x.toarray(), y)
    assert audit_model(dense, (x, y), others, **PLAIN).result.performance["accuracy"] > 0.9
    x.data[::3] = 0
    with pytest.raises(InputError, match="stores some zeros"):
        audit_model(xgboost.XGBClassifier(n_estimators=3).fit(x, y), (x, y), others, **PLAIN)


def logistic(labels, margin):
    chance = special.expit(margin)
    return chance - labels, chance * (1 - chance)


@pytest.mark.parametrize("form", ["estimator", "booster", "saved booster", "xgboost"])
def test_a_booster_with_its_own_objective_is_a_classifier(form):
    (x, y), others = blobs(300), blobs(300, seed=1)
    model = lightgbm.LGBMClassifier(objective=logistic, n_estimators=30, verbose=-1).fit(x, y)
    margin = model.booster_.predict(others[0])
    if form == "xgboost":
        model = xgboost.train({}, xgboost.DMatrix(x, y), 10, obj=lambda m, _: logistic(y, m))
        margin = model.predict(xgboost.DMatrix(others[0]))
    elif form != "estimator":
        saved = lightgbm.Booster(model_str=model.booster_.model_to_string())
        model = model.booster_ if form == "booster" else saved
    performance = audit_model(model, (x, y), others, **PLAIN).result.performance
    loss = np.logaddexp(0, np.where(others[1], -margin, margin)).mean()
    assert performance["loss"] == pytest.approx(loss, rel=1e-4)


def test_a_bare_booster_on_measurements_is_still_a_regression():
    (x, _), (other, _) = blobs(300), blobs(300, seed=1)
    model = xgboost.train({}, xgboost.DMatrix(x, x[:, 0]), 10)
    result = audit_model(model, (x, x[:, 0]), (other, other[:, 0]), **PLAIN).result
    assert result.performance["r2"] > 0.9


def awkward(count):
    """Dates, and whole numbers and yes-or-no cells of which some are empty."""
    gaps = np.arange(count) % 10 == 7
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(0, 999, count), "D")
    return pd.DataFrame(
        {
            "joined": days,
            "visits": pd.Series(RNG.integers(0, 9, count), dtype="Int64").mask(gaps),
            "member": pd.Series(RNG.random(count) < 0.5, dtype="boolean").mask(gaps),
        }
    )


def in_numbers(table):
    return table.assign(joined=table.joined.dt.year - 2021).astype(float).fillna(0)


class Box(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input: pd.DataFrame, params=None):
        return special.expit(in_numbers(model_input).sum(axis=1).to_numpy() / 9)


@pytest.mark.filterwarnings("ignore:Hint")
@pytest.mark.parametrize("inferred_from", [5, 100])
@pytest.mark.parametrize("saved_as", ["csv", "parquet"])
def test_a_signature_with_dates_and_empty_integers_is_met(tmp_path, inferred_from, saved_as):
    table = awkward(100)
    signature = mlflow.models.infer_signature(table[:inferred_from])
    mlflow.pyfunc.save_model(
        tmp_path / "m", python_model=Box(), signature=signature, pip_requirements=[]
    )
    getattr(table.assign(y=np.arange(100) % 2), f"to_{saved_as}")(tmp_path / "data", index=False)
    read, loaded = getattr(pd, f"read_{saved_as}")(tmp_path / "data"), load(tmp_path / "m", "cpu")
    assert np.allclose(answers(loaded.native, read, loaded.expected), Box().predict(None, table))


@pytest.mark.filterwarnings("ignore:Hint")
def test_a_pyfunc_in_memory_is_given_what_its_signature_asks_for(tmp_path):
    table, y = awkward(200), np.arange(200) % 2
    options = {"signature": mlflow.models.infer_signature(table), "pip_requirements": []}
    mlflow.pyfunc.save_model(tmp_path, python_model=Box(), **options)
    model = mlflow.pyfunc.load_model(tmp_path)
    result = audit_model(model, (table[:100], y[:100]), (table[100:], y[100:]), **PLAIN).result
    right = (Box().predict(None, table) > 0.5) == y
    assert result.performance["accuracy"] == pytest.approx(right[100:].mean())


def test_a_surrogate_learns_from_dates_and_takes_empty_cells():
    table, task = awkward(300), Classification((False, True))
    table = table.assign(day=table.joined.dt.date, span=table.joined - table.joined.min())
    late = (table.joined.dt.year > 2020).to_numpy()
    table.loc[0, "joined"] = None
    recipe = TableRecipe("logistic_regression", {}, task, is_guess=True)
    model = task.bind(recipe.fit(Records(table[:200], late[:200]), Run(0)), table)
    assert (model(table[200:]).argmax(axis=1) == late[200:]).mean() > 0.9


def test_a_pipeline_without_a_signature_gets_the_dates_of_a_csv_file_as_dates():
    table, y = awkward(100), np.arange(100) % 2
    model = make_pipeline(FunctionTransformer(in_numbers), LogisticRegression()).fit(table, y)
    as_text = table.assign(joined=table.joined.astype(str), y=y)
    assert np.allclose(answers(adapt(model), as_text), model.predict_proba(table)[:, 1])


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ([{"role": "user", "content": "Hello"}], "messages"),
        ('[{"role": "user", "content": "Hello"}]', "messages"),
        ([{"role": "user", "content": "Hello"}], None),
        ({"street": "High Street"}, None),
        (np.ones(3), None),
    ],
)
def test_a_column_of_lists_is_refused_with_the_cause(cell, text):
    files = {
        "members": DataFile("members", pd.DataFrame({"messages": [cell] * 4, "y": [0, 1] * 2}))
    }
    with pytest.raises(InputError, match="chat messages"):
        for_audit(
            adapt(lambda x: np.full(len(x), 0.5)), Expected(), files, Data(label="y", text=text)
        )


def test_a_model_without_labels_or_answers_can_be_searched():
    (members, _), (others, _) = blobs(300), blobs(300, seed=1)
    assert audit_model(NearestNeighbors().fit(members), members, others, **SEARCH).verdict == "fail"
    clean = FunctionTransformer().fit(members)
    assert audit_model(clean, (members, None), (others, None), **SEARCH).verdict == "pass"
    with pytest.raises(InputError, match="stored_records"):
        audit_model(clean, members, others, workers=1)
    with pytest.raises(InputError, match="is not a model"):
        audit_model("models:/income/1", members, others, **SEARCH)


def test_an_audit_in_memory_saves_no_digest_of_its_data_and_names_omitted_checks(tmp_path):
    members, others = people(200), people(200, 1)
    model, policy = pipeline(LogisticRegression(), members), {"checks": ["stored_records"]}
    audit_model(model, pair(members), pair(others), policy=policy).save(tmp_path)
    result = json.loads((tmp_path / "result.json").read_text())
    assert "data_digest" not in result["provenance"]
    assert "The policy leaves out membership" in result["warnings"][0]
