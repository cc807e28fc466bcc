"""What a team's own training runs leave in MLflow keeps a case open, and nothing else does."""

import shutil
from pathlib import Path

import joblib
import mlflow
import pytest
from sklearn.model_selection import GridSearchCV

from privaudit.pipelines.registry import locations
from tests.support.office import (
    MEMBERS,
    OTHERS,
    delete_rows,
    fitted,
    loads,
    log,
    purge,
    request,
    request_from_files,
    start,
    states,
)
from tests.support.samples import FEATURES, pair

HER = MEMBERS.id[0]


@pytest.fixture
def workspace(own_workspace):
    return own_workspace


@pytest.fixture
def autologging():
    mlflow.sklearn.autolog(silent=True, log_post_training_metrics=False)
    yield
    mlflow.sklearn.autolog(disable=True)


def about(case, words):
    [found] = [copy for copy in case["copies"] if words in copy["what"]]
    return found


def test_a_run_with_plots_notes_and_other_peoples_rows_needs_no_extra_step(workspace):
    from matplotlib.figure import Figure

    with mlflow.start_run():
        log(fitted(), "m")
        mlflow.log_figure(Figure(), "curve.png")
        mlflow.log_dict({"accuracy": 0.7, "records": 300}, "metrics.json")
        mlflow.log_table(OTHERS, "held_out.json")
    with mlflow.start_run():
        trial = log(fitted(C=0.01))
    request_from_files(workspace)
    ran, case = purge(workspace)
    assert (case["state"], case["searched"]["untraced"]) == ("closed", 1), ran.text
    assert "look" not in workspace.run("cases --all").text

    for name in ("elsewhere", "m"):
        version = mlflow.register_model(trial.model_uri, name).version
        ran = workspace.run("cases")
        assert "something to look at in case R-1" in ran.text
        assert f"{name} version {version}" in ran.text
    assert (purge(workspace)[1]["state"], loads(trial.model_uri)) == ("open", True)


def test_files_and_models_of_related_runs_stay_listed_until_gone_or_declared(workspace):
    MEMBERS.to_csv("train.csv", index=False)
    joblib.dump(fitted(C=3), "checkpoint.joblib")
    with mlflow.start_run():
        old = log(fitted(C=5), "m")
    workspace.client.delete_model_version("m", 1)
    with mlflow.start_run():
        near = log(fitted(C=7), input_example=MEMBERS[FEATURES].head())
    with mlflow.start_run() as parent:
        mlflow.log_artifact("train.csv")
        mlflow.log_text("approved", f"decisions/{HER}.txt")
        with mlflow.start_run(nested=True) as sibling:
            trial = log(fitted(C=0.01))
            mlflow.log_artifact("checkpoint.joblib")
        with mlflow.start_run(nested=True) as own:
            log(fitted(), "m")
            mlflow.log_table(MEMBERS.head(), f"rows_of_{HER}.json")
    request_from_files(workspace)
    ran, case = purge(workspace)
    assert (ran.code, case["state"]) == (0, "open"), ran.text
    assert states(case, "artifacts") == ["unknown", "yours", "yours"]
    assert "train.csv" in about(case, parent.info.run_id)["note"]
    assert "deleted version of m" in about(case, old.model_id)["note"]
    assert [about(case, one.model_id)["state"] for one in (trial, near)] == ["unknown", "yours"]
    assert all(loads(one.model_uri) for one in (old, trial, near))
    assert "destroyed the earlier versions" not in case["answer"]
    kept = [*ran.folder.iterdir(), *Path("home/cases").glob("*/*")]
    assert [path for path in kept if HER.encode() in path.read_bytes()] == []

    workspace.client.delete_logged_model(trial.model_id)  # which leaves its files
    assert workspace.run("purge --case R-1 --yes --declare-gone").code == 2
    for uri in (parent.info.artifact_uri, own.info.artifact_uri, old.artifact_path):
        shutil.rmtree(locations.plain(uri))
    shutil.rmtree(locations.plain(near.artifact_path))
    ran, case = purge(
        workspace, f"--yes --declare-gone {about(case, sibling.info.run_id)['label']}"
    )
    assert [copy["what"] for copy in case["copies"]] == [about(case, trial.model_id)["what"]]
    ran, case = purge(workspace, "--yes --declare-gone")
    assert (case["state"], "For 2 copies we rely on" in case["answer"]) == ("closed", True)


def test_a_lineage_clears_neither_a_trial_that_holds_her_nor_a_version_with_her_row(workspace):
    with mlflow.start_run():
        log(fitted(), "m")
        with mlflow.start_run(nested=True):
            trial = log(fitted(C=0.01), "challenger")
    request_from_files(workspace)
    with mlflow.start_run():
        later = log(fitted(MEMBERS[1:], C=9), "m", input_example=MEMBERS[FEATURES].head())
    MEMBERS.to_csv("before.csv", index=False)
    for model, file in (("challenger/1", "before.csv"), ("m/3", "members.csv")):
        ran = workspace.run(f"lineage models:/{model} --members {file} --label outcome --id id")
        assert ran.code == 0, ran.text
    ran, case = purge(workspace)
    assert (case["state"], states(case, "model")) == ("open", ["yours", "yours"]), ran.text
    assert "input_example.json" in about(case, "m version 3")["note"]
    for name, number, model in (("challenger", 1, trial), ("m", 3, later)):
        workspace.client.delete_model_version(name, number)
        shutil.rmtree(locations.plain(model.artifact_path))
    ran, case = purge(workspace)
    assert case["state"] == "closed", ran.text


def test_a_later_case_searches_the_run_and_the_file_of_a_destroyed_version(workspace):
    with mlflow.start_run() as run:
        log(fitted(MEMBERS[:200]), "m")
        mlflow.log_table(MEMBERS[10:20], "sample.json")
    MEMBERS[:200].to_csv("january.csv", index=False)
    workspace.run("lineage models:/m/1 --members january.csv --label outcome --id id")
    with mlflow.start_run():
        log(fitted(), "m")
    request_from_files(workspace)
    MEMBERS[1:200].to_csv("january.csv", index=False)
    assert (purge(workspace)[1]["state"], loads("models:/m/1")) == ("closed", False)
    request(workspace, [MEMBERS.id[12]], "R-2")
    MEMBERS.drop(index=[0, 12]).to_csv("members.csv", index=False)
    ran, case = purge(workspace, case="R-2")
    assert (case["state"], about(case, "january.csv")["state"]) == ("open", "yours"), ran.text
    assert "sample.json" in about(case, run.info.run_id)["note"]


def test_the_search_around_an_autologged_estimator_is_named(workspace, autologging):
    with mlflow.start_run():
        GridSearchCV(fitted(), {"logisticregression__C": [0.1, 1]}, cv=2).fit(*pair(MEMBERS))
    logged = {one.name: one for one in mlflow.search_logged_models(output_format="list")}
    mlflow.register_model(logged["best_estimator"].model_uri, "m")
    request_from_files(workspace)
    ran, case = purge(workspace)
    assert (case["state"], loads(logged["best_estimator"].model_uri)) == ("open", False), ran.text
    assert about(case, logged["model"].model_id)["declarable"]


def test_a_wrapper_around_the_weights_is_listed_and_not_taken_apart(workspace):
    ids = start(workspace, model="{kind: logistic_regression}")[:1]
    wrapper = Path(mlflow.artifacts.download_artifacts("models:/m/1", dst_path="wrapper/inner"))
    workspace.write(
        "wrapper/MLmodel", "flavors: {python_function: {artifacts: {a: {path: inner}}}}"
    )
    workspace.write("wrapper/code.py", "")
    with mlflow.start_run() as run:
        mlflow.log_artifacts(str(wrapper.parent), "wrapper")
    inner = locations.plain(f"{run.info.artifact_uri}/wrapper/inner")
    request(workspace, ids)
    delete_rows(ids)
    _, case = purge(workspace)
    assert (case["state"], states(case, "weights"), loads(inner)) == ("open", ["yours"], True)


def test_weights_outside_the_models_folder_keep_the_case_open(workspace):
    flavor = "transformers: {source_model_name: team/tuned, source_model_revision: c0ffee}"
    workspace.write("pointer/MLmodel", f"flavors: {{{flavor}}}")
    workspace.write("quick.yaml", "seed: 0")
    with mlflow.start_run() as run:
        mlflow.log_artifacts("pointer", "model")
    workspace.client.create_registered_model("m")
    workspace.client.create_model_version("m", f"{run.info.artifact_uri}/model")
    request(workspace, [HER])
    workspace.client.delete_model_version("m", 1)
    workspace.run("erase --case R-1")
    ran, case = purge(workspace)
    assert (case["state"], states(case, "weights")) == ("open", []), ran.text
    assert about(case, "team/tuned@c0ffee")["kind"] == "outside_weights"
    assert purge(workspace, "--yes --declare-gone")[1]["state"] == "closed"
