"""The files of registered models: what is reached in them, and what vouches for the members."""

import sys

import joblib
import mlflow
import pandas as pd
import pytest
from mlflow.models import infer_signature
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from privaudit.audit.compute.remote import Environment
from privaudit.audit.flavors.flavor import FLAVORS
from privaudit.audit.flavors.reach import reach
from privaudit.audit.readings.reading import Attacker
from privaudit.audit.tasks.classification import Classification
from privaudit.pipelines.registry import loading
from tests.support.samples import FEATURES, pair, people, pipeline, records
from tests.support.sandbox import FILES, QUICK

EVERYONE = people(8000)
MEMBERS, OTHERS = EVERYONE[:4000], EVERYONE[4000:]
ALONE = f"{FILES} --checks model_file --workers 1"
BOTH = f"{FILES} --checks membership,model_file {QUICK}"


@pytest.fixture(scope="module", autouse=True)
def files(workspace):
    MEMBERS.to_csv("members.csv", index=False)
    MEMBERS[:3880].to_csv("most.csv", index=False)
    OTHERS.to_csv("others.csv", index=False)


def files_of(ran):
    assert ran.code in (0, 1, 3), ran.text
    return next(one for one in ran.result["findings"] if one["check"] == "model_file")


def wrapper_options(estimator, **more):
    class Wrapper(mlflow.pyfunc.PythonModel):
        def load_context(self, context):
            self.model = joblib.load(context.artifacts["model"])

        def predict(self, context, model_input, params=None):
            return self.model.predict_proba(model_input.assign(hours=model_input.hours / 40))

    joblib.dump(pipeline(estimator, MEMBERS.assign(hours=MEMBERS.hours / 40)), "inner.joblib", 3)
    example = MEMBERS[FEATURES].dropna()[:20]
    return {
        "python_model": Wrapper(),
        "artifacts": {"model": "inner.joblib", **more},
        "signature": infer_signature(example),
        "input_example": example,
    }


def in_folds():
    """No stored count tells its training set."""
    columns = make_column_transformer(("passthrough", ["age", "hours"]))
    folds = CalibratedClassifierCV(LogisticRegression(), cv=2)
    return make_pipeline(columns, folds).fit(*pair(MEMBERS))


def test_a_wrapper_passes_unless_a_second_model_ships_with_it(workspace):
    safe = workspace.register("pyfunc", "wrapped", **wrapper_options(LogisticRegression()))
    assert files_of(workspace.audit(f"{safe} {BOTH}"))["status"] == "pass"
    joblib.dump(pipeline(RandomForestClassifier(3, random_state=0), MEMBERS), "old.joblib")
    options = wrapper_options(LogisticRegression(), old="old.joblib")
    found = files_of(
        workspace.audit(f"{workspace.register('pyfunc', 'wrapped', **options)} {ALONE}")
    )
    assert found["status"] == "inconclusive"
    assert "further models" in found["reason"]


@pytest.mark.parametrize("flavor", ["function", "sklearn"])
def test_a_model_in_its_own_environment_is_read_there(tmp_path, flavor):
    forest, folder = RandomForestClassifier(10, random_state=0), tmp_path / "model"
    if flavor == "function":
        mlflow.pyfunc.save_model(folder, pip_requirements=[], **wrapper_options(forest))
    else:
        model = pipeline(forest, MEMBERS)
        mlflow.sklearn.save_model(
            model, folder, pip_requirements=[], serialization_format="cloudpickle"
        )
    worker = Environment(sys.executable, "digest", str(folder)).worker
    content = worker.module(FLAVORS[flavor].module).load_model(str(folder))
    stored = mlflow.models.Model.load(folder)
    native = loading.adapted(content, folder, stored, FLAVORS[flavor], None, True).native
    some, member = records(EVERYONE), EVERYONE.index < len(MEMBERS)
    reached = reach(Classification(("no", "yes")).bind(native, some.inputs), some)
    trees = reached.readings[0]
    scores = trees.columns(Attacker(EVERYONE.index.to_numpy(), 0.5))[:, 0]
    assert (reached.unread, trees.unread) == ([], ())
    assert scores[member].mean() > scores[~member].mean() + scores.std() / 2
    assert trees.share_held(member) == pytest.approx(1, abs=0.01)
    worker.stop()


def test_a_refit_vouches_for_all_the_members_and_not_for_most(workspace):
    model = workspace.register("sklearn", "folds", in_folds())
    alone = workspace.audit(f"{model} {ALONE}")
    assert files_of(alone)["status"] == "inconclusive"
    assert not alone.result["cost"]["references_trained"]
    whole = files_of(workspace.audit(f"{model} {BOTH}"))
    assert whole["status"] == "pass"
    assert "reproduces" in whole["facts"]["share_known_from"]
    most = files_of(workspace.audit(f"{model} {BOTH.replace('members.csv', 'most.csv')}"))
    assert most["status"] == "inconclusive"
    assert "privaudit lineage" in most["next_step"]

    assert workspace.run(f"lineage {model} --members members.csv --label outcome --id id").code == 0
    declared = files_of(workspace.audit(f"{model} {BOTH}"))
    assert (declared["status"], declared["facts"]["share_known_from"]) == (
        "pass",
        "the record of the training",
    )


def test_a_logged_dataset_vouches_only_for_the_file_with_its_digest(workspace):
    with mlflow.start_run():
        mlflow.log_input(mlflow.data.from_pandas(pd.read_csv("members.csv")), "training")
        mlflow.sklearn.log_model(
            in_folds(),
            name="model",
            registered_model_name="logged",
            pip_requirements=[],
            serialization_format="cloudpickle",
        )
    people(4000, seed=1).to_csv("strangers.csv", index=False)
    for name, source in (("members.csv", "the record"), ("strangers.csv", "nothing")):
        ran = workspace.audit(f"models:/logged/1 {ALONE.replace('members.csv', name)}")
        assert files_of(ran)["facts"]["share_known_from"].startswith(source)
