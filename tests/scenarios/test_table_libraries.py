"""Models of the table libraries, logged with plain MLflow and audited from CSV files."""

import sys

import catboost
import cloudpickle
import mlflow
import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import xgboost
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from privaudit.audit.compute.remote import Environment
from privaudit.audit.inference.jobs import stand_in
from privaudit.audit.training.recipe import Run
from tests.audit.flavors.test_clones import CASES, read
from tests.support.samples import FEATURES, NUMBERS, people, pipeline
from tests.support.sandbox import FILES, QUICK

pytestmark = pytest.mark.filterwarnings("ignore")


def table(count, seed):
    found = people(count, seed).fillna({"savings": 5.0, "region": "west"})
    return found.assign(outcome=(found.outcome == "yes") * 1, w=np.where(found.age > 50, 4.0, 0.5))


MEMBERS, OTHERS, CHECKED = table(4000, 0), table(4000, 1), table(800, 2)
X, Y = MEMBERS[FEATURES], MEMBERS.outcome


@pytest.fixture(scope="module", autouse=True)
def files(workspace):
    MEMBERS.to_csv("members.csv", index=False)
    OTHERS.to_csv("others.csv", index=False)


def cat(**given):
    return catboost.CatBoostClassifier(
        cat_features=["region"], silent=True, thread_count=1, allow_writing_files=False, **given
    )


def stopped_xgboost():
    ours, theirs = (one[FEATURES].astype({"region": "category"}) for one in (MEMBERS, CHECKED))
    model = xgboost.XGBClassifier(
        max_depth=2, learning_rate=0.1, early_stopping_rounds=3, enable_categorical=True, n_jobs=1
    )
    checked = [(theirs, CHECKED.outcome)]
    return model.fit(ours, Y, sample_weight=MEMBERS.w, eval_set=checked, verbose=False)


def calibrated(estimator):
    frozen = FrozenEstimator(pipeline(estimator, MEMBERS))
    return CalibratedClassifierCV(frozen).fit(CHECKED[FEATURES], CHECKED.outcome)


def logit():
    return sm.Logit(Y, sm.add_constant(MEMBERS[NUMBERS])).fit(disp=0)


def statuses(ran):
    assert ran.code in (0, 1, 3), ran.text
    return tuple(finding["status"] for finding in ran.result["findings"][:2])


@pytest.mark.parametrize(
    ("flavor", "make", "options", "membership"),
    [
        ("catboost", lambda: cat(iterations=40, depth=2).fit(X, Y), "", "pass"),
        (
            "catboost",
            lambda: cat(iterations=60, depth=10, learning_rate=0.8, l2_leaf_reg=0.1).fit(X, Y),
            "",
            "fail",
        ),
        ("xgboost", stopped_xgboost, "--weight w", "pass"),
        ("sklearn", lambda: calibrated(LogisticRegression()), "", "pass"),
        ("sklearn", lambda: calibrated(RandomForestClassifier(10)), "", "fail"),
    ],
)
def test_the_verdict_is_right(workspace, flavor, make, options, membership):
    ran = workspace.audit(f"{workspace.register(flavor, flavor, make())} {FILES} {QUICK} {options}")
    assert statuses(ran) == (membership, "pass"), ran.text


def test_statsmodels_fails_while_it_keeps_its_data(workspace):
    formula = smf.logit("outcome ~ np.log(age) + hours + C(region)", MEMBERS).fit(disp=0)
    for model, removed in ((formula, False), (logit(), False), (logit(), True)):
        uri = workspace.register("statsmodels", "logit", model, remove_data=removed)
        ran = workspace.audit(f"{uri} {FILES} {QUICK} --drop w --drop region")
        assert statuses(ran) == ("pass", "pass" if removed else "fail"), ran.text
        assert ran.finding["facts"]["references_from"] == "clone"


def test_a_sampler_s_neighbours_are_found(workspace):
    model = make_pipeline(SMOTE(), LogisticRegression()).fit(MEMBERS[NUMBERS], Y)
    ran = workspace.audit(f"{workspace.register('sklearn', 'smote', model)} {FILES} {QUICK}")
    assert statuses(ran) == ("pass", "fail"), ran.text


def test_a_weighted_model_is_retrained_only_with_its_weights(workspace):
    def fitted(rows):
        model = cat(
            iterations=10, depth=2, random_strength=0, bootstrap_type="No", one_hot_max_size=5
        )
        return model.fit(rows[FEATURES], rows.outcome, sample_weight=rows.w)

    workspace.write("ids.txt", "\n".join(MEMBERS.id[:50]))
    uri = workspace.register("catboost", "weighted", fitted(MEMBERS))
    line = f"unlearn {uri} --ids ids.txt --method retrain {FILES} --workers 1 --exit-zero"
    assert workspace.run(line).code == 2
    ran = workspace.run(f"{line} --weight w")
    assert ran.code == 0, ran.text
    new = mlflow.catboost.load_model("models:/weighted/2").predict_proba(X)
    assert np.abs(new - fitted(MEMBERS[50:]).predict_proba(X)).mean() < 0.02


def test_train_hands_the_weights_to_a_recipe_or_refuses_it(workspace):
    workspace.write(
        "own.py",
        "from sklearn.dummy import DummyClassifier\n"
        "def fit(features, labels, seed, sample_weight=None):\n"
        "    return DummyClassifier().fit(features, labels, sample_weight)\n"
        "def without(features, labels, seed):\n"
        "    return fit(features, labels, seed)\n",
    )
    data = "{path: members.csv, label: outcome, id: id, weight: w, holdout: 0}"
    refused = workspace.train("own", data, "{recipe: 'own.py:without'}")
    assert (refused.code, "sample_weight" in refused.text) == (2, True)
    assert workspace.train("own", data, "{recipe: 'own.py:fit'}").code == 0
    share = mlflow.sklearn.load_model("models:/own/1").class_prior_[1]
    assert share == pytest.approx(np.average(Y, weights=MEMBERS.w))


@pytest.mark.parametrize("case", CASES)
def test_a_model_in_its_own_environment_is_trained_again_there(workspace, case):
    model, *given = CASES[case]()
    worker = Environment(sys.executable, "ours", str(workspace.folder)).worker
    there = worker.request("pickle", "loads", (cloudpickle.dumps(model),), {})
    _, recipe, records = read(there, *given)
    again = stand_in(recipe, records, Run(0), records.inputs)
    here = read(model, *given)[0]
    assert again.native.model.remote_worker is worker
    assert again(records.inputs) == pytest.approx(here(records.inputs), abs=1e-3)


@pytest.mark.parametrize("by_formula", [False, True])
def test_statsmodels_is_retrained_and_served_as_before(workspace, by_formula):
    def fitted(rows):
        if by_formula:
            return smf.logit("outcome ~ age + region", rows).fit(disp=0)
        return sm.Logit(rows.outcome, sm.add_constant(rows[NUMBERS])).fit(disp=0)

    workspace.write("ids.txt", "\n".join(MEMBERS.id[:50]))
    uri = workspace.register("statsmodels", name := f"again{by_formula}", fitted(MEMBERS))
    options = f"--ids ids.txt --method retrain {FILES} --workers 1 --exit-zero"
    ran = workspace.run(f"unlearn {uri} {options}")
    assert ran.code == 0, ran.text
    asked = X if by_formula else sm.add_constant(X[NUMBERS])
    served = mlflow.pyfunc.load_model(f"models:/{name}/2").predict(asked)
    assert np.asarray(served) == pytest.approx(np.asarray(fitted(MEMBERS[50:]).predict(asked)))
