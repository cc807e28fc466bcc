"""Models that were really logged under old libraries. It needs a package index."""

import json
import shutil
import subprocess
from pathlib import Path

import mlflow
import pytest

from privaudit.pipelines.state.environments import Environments, Specification
from tests.support.samples import people
from tests.support.sandbox import FILES, QUICK

OLD = ["mlflow==2.3.2", "scikit-learn==1.1.3", "pandas==1.5.3", "xgboost==1.6.2", "lightgbm==3.3.5"]
RECIPE = """
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import OneHotEncoder

def fit(features, labels, seed):
    steps = (OneHotEncoder(sparse=False), ["region"]), ("passthrough", ["age", "hours"])
    model = make_pipeline(make_column_transformer(*steps), LogisticRegression())
    return model.fit(features, labels)
"""


@pytest.fixture(scope="module", autouse=True)
def models(workspace):
    people(2500, 0).to_csv("members.csv", index=False)
    people(2500, 1).to_csv("others.csv", index=False)
    wanted = Specification(workspace.folder, 8, [*OLD, "setuptools<81"])
    python = Environments(workspace.folder / "then").python_for(wanted)
    subprocess.run([python, Path(__file__).with_name("log_old_models.py"), *OLD], check=True)


def findings(ran):
    assert ran.code in (0, 1, 3), ran.text
    return {one["check"]: one for one in ran.result["findings"]}


@pytest.mark.parametrize(
    ("model", "code", "references"),
    [
        ("stumps", 0, "clones of the estimator"),  # its pickle does not load under today's
        ("forest", 1, "clones of the estimator"),
        ("xgboost", 1, "clones of the estimator"),
        ("lightgbm", 0, "LightGBM models"),
        ("wrapper", 0, "like the model in the wrapper"),
    ],
)
def test_an_old_model_gets_its_verdict_under_its_own_releases(workspace, model, code, references):
    ran = workspace.audit(f"{model} {FILES} {QUICK}")
    assert ran.code == code, ran.text
    assert references in str(ran.finding)
    assert "scikit-learn 1.1.3" in ran.result["provenance"]["facts"]["Model ran under"]
    assert len(list(Path("home/environments").glob("*/"))) == 1


def test_rows_that_a_step_keeps_are_found_as_it_sees_them(workspace):
    for model, found in (("keeper", 2500), ("linear", 0)):
        ran = workspace.audit(f"{model} {FILES} --checks stored_records")
        stored = findings(ran)["stored_records"]
        assert stored["metrics"]["stored_records"]["value"] == found
        assert ("Keeper.rows_" in stored["reason"], ran.code) == (bool(found), bool(found))


def test_a_recipe_trains_there(workspace):
    workspace.write("then.py", RECIPE)  # today's encoder has no `sparse`
    ran = workspace.audit(f"forest {FILES} {QUICK} --recipe then.py:fit --checks membership")
    assert "your recipe fit" in str(findings(ran)["membership"])


def test_what_the_requirements_leave_open_is_pinned_from_the_model(workspace):
    shutil.copytree("linear", "bare")
    workspace.write("bare/requirements.txt", "mlflow")
    ran = workspace.audit(f"bare {FILES} {QUICK}")
    assert ran.code == 0, ran.text
    ran_under = ran.result["provenance"]["facts"]["Model ran under"]
    assert all(one in ran_under for one in ("scikit-learn 1.1.3", "mlflow 2.3.2", "numpy 1."))


def test_a_model_that_loads_nowhere_is_refused_with_the_requirement(workspace):
    shutil.copytree("stumps", "broken")
    workspace.write("broken/requirements.txt", "scikit-learn==1.1.99")
    ran = workspace.audit(f"broken {FILES} {QUICK}")
    assert (ran.code, "scikit-learn==1.1.99 cannot be" in " ".join(ran.text.split())) == (2, True)


def test_a_scan_goes_on_after_a_model_that_crashes_there(workspace):
    workspace.client.create_registered_model("old")
    for folder in ("crasher", "forest"):
        workspace.client.create_model_version("old", str(Path(folder).resolve()))
    data = "{members: members.csv, non_members: others.csv, label: outcome, id: id}"
    workspace.write("job.yaml", f"data: {data}\naudit: {{attacks: [loss], workers: 1}}")
    workspace.write("jobs.yaml", "old: job.yaml")
    workspace.run("scan old --jobs jobs.yaml --checks membership --out index")
    rows = json.loads(Path("index/scan.json").read_text())["rows"]
    assert {one["version"]: one["status"] for one in rows} == {"1": "error", "2": "fail"}


def test_verify_asks_both_versions_there(workspace):
    workspace.write("ids.txt", "\n".join(people(500).id))
    ran = workspace.with_result(
        f"verify forest --original forest --ids ids.txt {FILES} --references 2 --workers 1"
    )
    assert ran.code == 1, ran.text


@pytest.mark.parametrize("model", ["forest", "xgboost", "wrapped_forest"])
def test_a_fix_is_trained_and_written_there(workspace, model):
    workspace.client.create_registered_model(model)
    workspace.client.create_model_version(model, str(Path(model).resolve()))
    ran = workspace.with_result(f"fix models:/{model}/1 {FILES} {QUICK} --trials 5 --max-loss 0.2")
    assert ran.code == 0, ran.text
    new = Path(mlflow.artifacts.download_artifacts(f"models:/{model}/2", dst_path=f"{model}2"))
    assert (new / "requirements.txt").read_text() == Path(model, "requirements.txt").read_text()
    script = (
        "import sys, mlflow, pandas; x = pandas.read_csv('others.csv').dropna();"
        "load = mlflow.pyfunc.load_model; old, new = map(load, sys.argv[1:]);"
        "x = x.drop(columns=['id', 'outcome']); a, b = old.predict(x), new.predict(x);"
        "assert type(a) is type(b) and a.shape == b.shape"
    )
    then = next(Path("then").glob("*/bin/python"))
    subprocess.run([then, "-W", "error::UserWarning:sklearn", "-c", script, model, new], check=True)
