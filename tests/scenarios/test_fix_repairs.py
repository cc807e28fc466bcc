"""Versions that `privaudit fix` repairs, through the command line."""

import joblib
import mlflow
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from tests.support.customers import NUMBERS, customers
from tests.support.sandbox import FILES, QUICK

EVERYONE = customers(6000)
MEMBERS, OTHERS = EVERYONE[:3000], EVERYONE[3000:]


@pytest.fixture(scope="module", autouse=True)
def files(workspace):
    MEMBERS.to_csv("members.csv", index=False)
    OTHERS.to_csv("others.csv", index=False)


def fixed(workspace, name, options=""):
    """What was changed, and the two versions as MLflow serves them."""
    ran = workspace.with_result(f"fix models:/{name}/1 {FILES} {QUICK} {options}")
    assert ran.code == 0, ran.text
    old, new = (mlflow.pyfunc.load_model(f"models:/{name}/{number}") for number in (1, 2))
    assert new.metadata.signature == old.metadata.signature
    return list(ran.result["fix"]["changes"].values()), old, new


def test_a_wrapper_with_rows_in_four_places_answers_as_before(workspace):
    from imblearn.over_sampling import SMOTE
    from imblearn.pipeline import make_pipeline

    class Wrapper(mlflow.pyfunc.PythonModel):
        def load_context(self, context):
            self.line = joblib.load(context.artifacts["line"])

        def predict(self, context, model_input, params=None):
            return self.line.predict_proba(model_input)

    line = make_pipeline(StandardScaler(), SMOTE(random_state=0), LogisticRegression())
    joblib.dump(line.fit(MEMBERS[NUMBERS], MEMBERS.outcome), "line.joblib")
    (wrapper := Wrapper()).background = MEMBERS[NUMBERS][:100]
    artifacts = {"line": "line.joblib", "data": "members.csv"}
    example = MEMBERS[NUMBERS][:3]
    workspace.register(
        "pyfunc", "four", python_model=wrapper, artifacts=artifacts, input_example=example
    )
    changes, old, new = fixed(workspace, "four")
    assert {*changes} == {"made_up", "removed", "unfitted"}
    assert np.allclose(new.predict(OTHERS[NUMBERS]), old.predict(OTHERS[NUMBERS]))


def test_a_booster_whose_files_go_out_is_stripped(workspace):
    import xgboost

    model = xgboost.XGBClassifier(n_estimators=30, random_state=0, n_jobs=1)
    workspace.register("xgboost", "boost", model.fit(MEMBERS[NUMBERS], MEMBERS.outcome))
    changes, _, _ = fixed(workspace, "boost", "--release files --trials 8 --max-loss 0.05")
    assert "stripped" in changes
    new = mlflow.xgboost.load_model("models:/boost/2").get_booster()
    assert not new.trees_to_dataframe().Cover.any()
