"""Models of plain MLflow that hold records, and hold none once they are repaired."""

import json
from dataclasses import replace
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder

from privaudit.audit.checks.stored.check import check_stored_records
from privaudit.audit.flavors.keras_backend import choose_backend
from privaudit.audit.flavors.reproduction import own_recipe
from privaudit.audit.inference.context import Context
from privaudit.audit.repairs.edits import edited
from privaudit.audit.repairs.plan import plan_repairs
from privaudit.audit.repairs.recipe import repaired
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.policy import Policy
from privaudit.audit.schema.repairs import Repair
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.training.recipe import Run
from privaudit.pipelines.registry.bundled import bundled_data
from privaudit.pipelines.registry.loading import load
from privaudit.pipelines.registry.repairing import repair_files
from tests.support.customers import FEATURES, MEMBERS, NUMBERS, OTHERS, fitted, records

LINE, TASK = fitted(), Classification((0, 1))


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(model, flavor="sklearn", name="old", **options):
    if flavor == "sklearn":
        options["serialization_format"] = "cloudpickle"
    given, options = (
        ([], {"python_model": model, **options}) if flavor == "pyfunc" else ([model], options)
    )
    getattr(mlflow, flavor).save_model(*given, path=name, pip_requirements=[], **options)
    return Path(name).resolve()


def opened(folder, features=FEATURES, tables=(MEMBERS, OTHERS)):
    members, others = (records(one, features) for one in tables)
    target = TASK.bind(load(folder, "cpu").native, members.inputs)
    return Context(target, members, others, bundled=bundled_data(folder))


def planned(context, *kinds):
    """The repairs of a model that fails, as they come back from a lineage."""
    assert check_stored_records(context).status == "fail"
    plan = plan_repairs(context)
    assert (sorted({one.kind.value for one in plan.repairs}), plan.obstacles) == ([*kinds], []), (
        plan
    )
    told = [(one.model_dump_json(), one.sentence, one.lines) for one in plan.repairs]
    assert not any(value in repr(told) for value in (*MEMBERS.name, *MEMBERS.id))
    return [Repair.model_validate_json(one[0]) for one in told]


def passes_alike(old, folder, alike=True):
    new = replace(old, target=TASK.bind(load(folder, "cpu").native, old.members.inputs))
    assert check_stored_records(replace(new, bundled=bundled_data(folder))).status == "pass"
    asked = old.non_members.inputs
    assert not alike or np.allclose(new.target(asked), old.target(asked))


def wrapper(**held):
    class Wrapper(mlflow.pyfunc.PythonModel):
        def __init__(self):
            vars(self).update(line=LINE, **held)

        def predict(self, context, model_input, params=None):
            return self.line.predict_proba(model_input)

    return Wrapper()


def test_a_stray_attribute_is_removed_from_a_copy():
    model = fitted()
    model[-1].background = MEMBERS[FEATURES]
    old = opened(saved(model))
    new = edited(old.target, planned(old, "removed"), old.members.inputs)
    passes_alike(old, saved(new.native.model, name="new"))
    assert len(old.target.native.model[-1].background) == len(MEMBERS)
    assert edited(new, plan_repairs(old).repairs, old.members.inputs) is None


def test_a_wrapper_loses_only_the_tables_that_it_does_not_answer_with():
    table = MEMBERS

    class Keeper(mlflow.pyfunc.PythonModel):
        def __init__(self):
            self.names, self.state = list(table.name), {"line": LINE, "seen": table[FEATURES]}

        def predict(self, context, model_input, params=None):
            return self.state["line"].predict_proba(model_input)

    old = opened(folder := saved(Keeper(), "pyfunc"))
    repair_files(folder, planned(old, "removed"), old.members)
    passes_alike(old, folder)


def test_a_table_that_only_rare_inputs_need_is_an_obstacle():
    class Filling(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            if model_input.isna().any(axis=None):
                model_input = model_input.fillna(MEMBERS[NUMBERS].median())
            return LINE.predict_proba(model_input)

    plan = plan_repairs(opened(saved(Filling(), "pyfunc")))
    assert (plan.repairs, len(plan.obstacles)) == ([], 1)
    assert "the variable MEMBERS of Filling.predict" in plan.obstacles[0]


def test_neighbours_are_an_obstacle_unless_the_policy_allows_them():
    old = opened(saved(fitted(last=KNeighborsClassifier())))
    [obstacle] = plan_repairs(old).obstacles
    assert "a kind of model that keeps no rows" in obstacle
    lenient = Policy.model_validate({"stored_records": {"stored_records": 1000}})
    assert not plan_repairs(replace(old, policy=lenient)).obstacles


def test_a_sampler_stays_unfitted_and_its_clones_train_alike():
    from imblearn.over_sampling import SMOTE
    from imblearn.pipeline import make_pipeline

    model = make_pipeline(SMOTE(random_state=0), StandardScaler(), LogisticRegression())
    old = opened(saved(model.fit(MEMBERS[NUMBERS], MEMBERS.outcome)), NUMBERS)
    repairs = planned(old, "unfitted")
    new = edited(old.target, repairs, old.members.inputs)
    passes_alike(old, saved(new.native.model, name="new"))
    again = repaired(own_recipe(new, old.members), repairs).fit(old.members, Run(0))
    passes_alike(old, saved(again.model, name="again"))


@pytest.mark.parametrize("formula", [None, "outcome ~ age + np.log(income) + city + C(children)"])
def test_statsmodels_loses_its_data(formula):
    import statsmodels.api as sm

    model = sm.Logit(MEMBERS.outcome, sm.add_constant(MEMBERS[NUMBERS]))
    model = sm.Logit.from_formula(formula, MEMBERS) if formula else model
    features = ["age", "income", "children", "city"] if formula else NUMBERS
    old = opened(saved(model.fit(disp=0), "statsmodels"), features)
    repairs = [*planned(old, "emptied"), *plan_repairs(old).strips]
    new = edited(old.target, repairs, old.members.inputs)
    assert new.native.model._results.normalized_cov_params is None
    passes_alike(old, saved(new.native.model, "statsmodels", "new"))
    again = repaired(own_recipe(new, old.members), repairs).fit(old.members, Run(0))
    passes_alike(old, saved(again.model, "statsmodels", "again"))


def test_a_formula_that_is_made_from_its_table_is_an_obstacle():
    import statsmodels.formula.api as smf

    model = smf.logit("outcome ~ center(age) + income + hours", MEMBERS).fit(disp=0)
    [obstacle] = plan_repairs(opened(saved(model, "statsmodels"), NUMBERS[:3])).obstacles
    assert "fit it on arrays" in obstacle


def test_the_example_and_the_metadata_lose_their_rows():
    features = [*FEATURES, "joined"]
    model = fitted(("drop", ["joined"]), (OneHotEncoder(), ["city"]))
    metadata = {"team": "risk", "hardest": MEMBERS[FEATURES][:1].to_dict("records")}
    old = opened(
        folder := saved(model, input_example=MEMBERS[features][:5], metadata=metadata), features
    )
    signature = mlflow.models.Model.load(folder).signature
    repair_files(folder, planned(old, "made_up", "removed"), old.members)
    passes_alike(old, folder)
    served = mlflow.pyfunc.load_model(folder)
    assert (served.metadata.signature, served.metadata.metadata) == (signature, {"team": "risk"})
    assert len(served.predict(served.input_example)) == 5
    request = (folder / "serving_input_example.json").read_text()
    assert len(mlflow.models.validate_serving_input(str(folder), request)) == 5


def test_a_made_up_example_has_no_value_of_one_person_with_many_records():
    table = MEMBERS.copy()
    table.loc[:30, ["id", "city"]] = "c0", "Own Town"
    table.loc[31:, "city"] = table.name[31:]
    folder = saved(LINE, input_example=MEMBERS[FEATURES][:1])
    members = replace(records(table), subjects=table.id.to_numpy(dtype=object))
    repair_files(folder, [Repair(place="the example", kind="made_up")], members)
    assert "Own Town" not in (folder / "input_example.json").read_text()


def test_the_example_of_a_wrapper_is_one_repair():
    old = opened(folder := saved(wrapper(), "pyfunc", input_example=MEMBERS[FEATURES][:3]))
    repair_files(folder, planned(old, "made_up"), old.members)
    passes_alike(old, folder)


def test_an_exported_network_loses_its_example():
    import torch

    rows = MEMBERS[NUMBERS].to_numpy(np.float32)
    torch.manual_seed(0)
    folder = saved(torch.nn.Linear(5, 2), "pytorch", input_example=rows[:4])
    old = opened(folder, NUMBERS)
    repair_files(folder, planned(old, "made_up"), old.members)
    passes_alike(old, folder)
    assert np.shape(json.loads((folder / "input_example.json").read_text())) == (4, 5)


def test_data_among_the_artifacts_the_code_and_the_extra_files_is_removed():
    MEMBERS.to_csv("reference.csv")
    Path("people.py").write_text(f"NAMES = {list(MEMBERS.name)}", "utf-8")
    Path("blob.bin").write_bytes(np.random.default_rng(0).bytes(50_000))
    artifacts = {"reference": "reference.csv", "blob": "blob.bin"}
    folders = [
        saved(wrapper(), "pyfunc", artifacts=artifacts, code_paths=["people.py"]),
        saved(LINE, name="extra", extra_files=["reference.csv"]),
    ]
    for folder in folders:
        old = opened(folder)
        repair_files(folder, planned(old, "removed"), old.members)
        passes_alike(old, folder)
        assert "reference" not in (folder / "MLmodel").read_text()


@pytest.mark.parametrize("is_named", [True, False])
def test_a_file_that_the_wrapper_loads_is_never_just_deleted(is_named):
    class Named(mlflow.pyfunc.PythonModel):
        def load_context(self, context):
            self.usual = pd.read_csv(context.artifacts["reference"]).age.median()

        def predict(self, context, model_input, params=None):
            return LINE.predict_proba(model_input.assign(age=self.usual))

    class Unnamed(mlflow.pyfunc.PythonModel):
        def load_context(self, context):
            tables = [pd.read_csv(one) for one in context.artifacts.values()]
            self.usual = tables[0].age.median() if tables else 0

        predict = Named.predict

    MEMBERS.to_csv("table.csv")
    model = Named() if is_named else Unnamed()
    old = opened(folder := saved(model, "pyfunc", artifacts={"reference": "table.csv"}))
    plan = plan_repairs(old)
    if is_named:
        assert (plan.repairs, "artifacts/table.csv" in plan.obstacles[0]) == ([], True)
    else:
        with pytest.raises(InputError, match=r"without artifacts/table\.csv"):
            repair_files(folder, plan.repairs, old.members)


def with_names(kind):
    features = [*FEATURES, "name"]
    if kind == "shared":
        steps = make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), ["city", "name"]), remainder=StandardScaler()
        )
        model = make_pipeline(steps, BernoulliNB())
    elif kind == "bare":
        features, model = (
            ["city", "name"],
            make_pipeline(OneHotEncoder(handle_unknown="ignore"), BernoulliNB()),
        )
    elif kind == "numbers":
        return fitted((TargetEncoder(), ["customer"])), [*FEATURES, "customer"]
    else:
        codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
        return fitted((codes, ["name"]), last=BernoulliNB()), features
    return model.fit(MEMBERS[features], MEMBERS.outcome), features


@pytest.mark.parametrize("kind", ["shared", "bare", "numbers", "ordinal"])
def test_an_encoder_is_refitted_without_the_column_that_names_people(kind):
    model, features = with_names(kind)
    old = opened(saved(model), features)
    repairs = planned(old, "left_out")
    assert repairs[0].columns == features[-1:]
    new = repaired(own_recipe(old.target, old.members), repairs).fit(old.members, Run(0))
    passes_alike(old, saved(new.model, name="new"), alike=False)
    asked = old.non_members.inputs
    blank = asked.assign(**{features[-1]: 0 if kind == "numbers" else "unknown"})
    assert np.allclose(new.call(asked), new.call(blank))
    assert list(new.model.feature_names_in_) == features
    again = repaired(own_recipe(TASK.bind(new, asked), old.members), repairs)
    assert np.allclose(again.fit(old.members, Run(0)).call(asked), new.call(asked))


def test_lightgbm_is_trained_without_its_category_of_names():
    import lightgbm

    features = [*NUMBERS, "name"]
    data = lightgbm.Dataset(MEMBERS[features].astype({"name": "category"}), MEMBERS.outcome)
    model = lightgbm.train({"objective": "binary", "verbose": -1}, data, 5)
    old = opened(saved(model, "lightgbm"), features)
    new = repaired(own_recipe(old.target, old.members), planned(old, "left_out")).fit(
        old.members, Run(0)
    )
    passes_alike(old, saved(new.model, "lightgbm", "new"), alike=False)


@pytest.mark.parametrize("options", [{"token_pattern": r"\S+"}, {"ngram_range": (1, 2)}])
def test_a_vocabulary_is_pruned_and_keeps_what_predicts(options):
    def noted(table):
        mood = np.where(table.outcome, "paid", "late")
        return table.assign(
            note=mood
            + " loan of "
            + table.name
            + ", write to "
            + table.email
            + " about "
            + table.customer.astype(str)
        )

    tables = noted(MEMBERS), noted(OTHERS)
    model = make_pipeline(TfidfVectorizer(**options), LogisticRegression())
    old = opened(saved(model.fit(tables[0].note, MEMBERS.outcome)), ["note"], tables)
    new = repaired(own_recipe(old.target, old.members), planned(old, "pruned")).fit(
        old.members, Run(0)
    )
    passes_alike(old, saved(new.model, name="new"), alike=False)
    assert new.model.score(tables[1].note, OTHERS.outcome) > 0.95


def test_a_clean_model_needs_nothing():
    old = opened(saved(LINE))
    plan, recipe = plan_repairs(old), own_recipe(old.target, old.members)
    assert (plan.repairs, plan.strips, plan.obstacles) == ([], [], [])
    assert repaired(recipe, [Repair(place="a", kind="removed", file="a")]) is recipe


def test_keras_loses_its_momentum():
    choose_backend("torch")
    import keras

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(2, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(MEMBERS[NUMBERS] / MEMBERS[NUMBERS].max(), MEMBERS.outcome, verbose=0)
    old = opened(saved(model, "keras"), NUMBERS)
    new = edited(old.target, plan_repairs(old).strips, old.members.inputs)
    sums = [one.native.model.optimizer._momentums[0].numpy().any() for one in (old.target, new)]
    assert sums == [True, False]


def test_a_transformer_of_ones_own_and_the_names_of_features_go_with_the_column():
    class Counting(TransformerMixin, BaseEstimator):
        def fit(self, table, labels=None):
            self.counts_ = table.email.value_counts()
            return self

        def transform(self, table):
            return table.email.map(self.counts_).fillna(0).to_frame()

    features = [*NUMBERS, "name", "email"]
    names = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    steps = make_column_transformer((names, ["name"]), remainder="passthrough")
    named = make_pipeline(steps.set_output(transform="pandas"), StandardScaler(), BernoulliNB())
    named.fit(MEMBERS[features[:-1]], MEMBERS.outcome)
    for model, own in (
        (named, features[:-1]),
        (fitted((Counting(), ["email"])), [*FEATURES, "email"]),
    ):
        old = opened(saved(model, name=own[-1]), own)
        recipe = repaired(own_recipe(old.target, old.members), planned(old, "left_out"))
        passes_alike(
            old, saved(recipe.fit(old.members, Run(0)).model, name=f"no {own[-1]}"), alike=False
        )
