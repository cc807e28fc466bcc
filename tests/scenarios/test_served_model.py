"""Whole commands on models as teams log them: what is audited is what is served."""

import importlib
from importlib.metadata import version
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from privaudit.audit.compute.imports import importing_from, path_with, use_path
from privaudit.pipelines.data.readers.digests import source_digest
from tests.pipelines.commands.test_model_inputs import awkward, in_numbers
from tests.pipelines.registry.test_own_modules import write_code
from tests.support.samples import people, pipeline
from tests.support.sandbox import FILES, QUICK

MEMBERS, OTHERS = (people(2500, seed) for seed in (0, 1))
HERE = version("scikit-learn")


@pytest.fixture(scope="module", autouse=True)
def files(workspace):
    MEMBERS.to_csv("members.csv", index=False)
    OTHERS.to_csv("others.csv", index=False)
    yield
    use_path(path_with())


def logged_under(workspace, release, name="safe", rows=MEMBERS):
    uri = workspace.register("sklearn", name, pipeline(LogisticRegression(), rows))
    path = Path(mlflow.artifacts.download_artifacts(uri)) / "MLmodel"
    path.write_text(path.read_text().replace(HERE, release))
    return uri


def test_no_pass_under_another_release_but_for_a_patch(workspace):
    ran = workspace.audit(f"{logged_under(workspace, '1.5.2')} {FILES} {QUICK} --env-manager local")
    assert (ran.code, ran.finding["causes"]) == (3, ["environment"]), ran.text
    assert f"scikit-learn 1.5.2 (here {HERE})" in ran.result["warnings"][0]
    patch = f"{HERE.rpartition('.')[0]}.99"
    ran = workspace.audit(f"{logged_under(workspace, patch)} {FILES} {QUICK}")
    assert ran.code == 0, ran.text
    assert (
        ran.result["provenance"]["facts"]["Logged under"] == f"scikit-learn {patch} (here {HERE})"
    )


def test_a_failed_build_is_named_and_lets_a_model_fail_but_never_pass(workspace, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    for estimator, code in ((LogisticRegression(), 3), (RandomForestClassifier(20), 1)):
        uri = workspace.register("sklearn", "unbuilt", pipeline(estimator, MEMBERS))
        folder = Path(mlflow.artifacts.download_artifacts(uri))
        (folder / "requirements.txt").write_text("scikit-learn==1.5.99")
        ran = workspace.audit(f"{uri} {FILES} {QUICK}")
        assert ran.code == code, ran.text
        assert "scikit-learn==1.5.99 cannot be installed" in ran.result["warnings"][0]


def test_verify_and_audits_in_one_process_run_each_version_s_own_code(workspace):
    x = np.random.default_rng(0).normal(size=(1200, 2))
    x[:, 1] = -x[:, 0]  # so the other version's column gives the opposite answers
    y, ids = x[:, 0] > 0, np.arange(1200)
    for name, rows in (("seen", slice(600)), ("unseen", slice(600, None))):
        np.savez(name, x=x[rows], y=y[rows], id=ids[rows])
    workspace.write("ids.txt", "\n".join(map(str, ids[:100])))
    for column, rows in enumerate([slice(600), slice(100, 600)]):
        code = write_code(workspace.folder / f"code{column}", column)
        with importing_from([str(code)]):
            step = importlib.import_module("house_steps").Pick()
            model = make_pipeline(step, LogisticRegression()).fit(x[rows], y[rows])
            workspace.register("sklearn", "own", model, code_paths=list(map(str, code.iterdir())))
    ran = workspace.with_result(
        "verify models:/own/2 --original models:/own/1 --ids ids.txt --members seen.npz "
        "--non-members unseen.npz --references 2 --workers 1"
    )
    figures = ran.result["unlearning"]["attempts"][0]["figures"]
    assert min(figures[name] for name in ("original_test", "test", "retrained_test")) > 0.95
    for number in (1, 2):
        ran = workspace.audit(
            f"models:/own/{number} --members seen.npz --non-members unseen.npz {QUICK}"
        )
        assert ran.result["performance"]["accuracy"] > 0.95


class Box(mlflow.pyfunc.PythonModel):
    def __init__(self, model):
        self.model = model

    def predict(self, context, model_input: pd.DataFrame, params=None):
        return self.model.predict_proba(in_numbers(model_input))


@pytest.mark.parametrize("saved_as", ["csv", "parquet"])
def test_dates_and_empty_integers_get_a_verdict_from_every_check(workspace, saved_as):
    table = awkward(1200)
    y = in_numbers(table).joined + np.random.default_rng(0).logistic(size=1200) > 0
    for name, rows in (("seen", slice(600)), ("unseen", slice(600, None))):
        getattr(table.assign(y=y)[rows], f"to_{saved_as}")(f"{name}.{saved_as}", index=False)
    box = Box(LogisticRegression().fit(in_numbers(table[:600]), y[:600]))
    uri = workspace.register(
        "pyfunc", "dated", python_model=box, signature=mlflow.models.infer_signature(table)
    )
    ran = workspace.audit(
        f"{uri} --members seen.{saved_as} --non-members unseen.{saved_as} --sensitive member "
        "--checks all --attacks default,noise --references 2 --workers 1"
    )
    assert ran.code in (0, 3), ran.text
    measured = {one["check"] for one in ran.result["findings"] if one["metrics"]}
    assert measured >= {"membership", "stored_records", "attribute", "stealing"}


class Novelty(mlflow.pyfunc.PythonModel):
    def __init__(self, known):
        self.known = set(known)

    def predict(self, context, model_input: pd.DataFrame, params=None):
        return [{"seen": line in self.known} for line in model_input.iloc[:, 0]]


@pytest.mark.parametrize("suffix", ["csv", "txt"])
def test_a_model_without_labels_is_searched_for_its_input_lines(workspace, suffix):
    lines = {
        name: "login failed for " + table.id + " from the " + table.region.fillna("west")
        for name, table in (("seen", MEMBERS), ("unseen", OTHERS))
    }
    for name, column in lines.items():
        column.rename("line").to_csv(f"{name}.{suffix}", index=False, header=suffix == "csv")
    files = f"--members seen.{suffix} --non-members unseen.{suffix}"
    for known, code in ((["login failed"], 0), (lines["seen"], 1)):
        uri = workspace.register("pyfunc", "novelty", python_model=Novelty(known))
        ran = workspace.audit(f"{uri} {files} --checks stored_records")
        assert ran.code == code, ran.text
    assert ran.finding["metrics"]["stored_records"]["value"] == len(MEMBERS)


def test_weights_outside_the_folder_are_named_and_never_pass(workspace):
    uri = workspace.register("sklearn", "outside", pipeline(LogisticRegression(), MEMBERS))
    path = Path(mlflow.artifacts.download_artifacts(uri)) / "MLmodel"
    model = mlflow.models.Model.load(path)
    model.add_flavor("transformers", source_model_name="team/tuned", source_model_revision="abc1")
    model.save(path)
    ran = workspace.audit(f"{uri} {FILES} --checks stored_records")
    assert (ran.code, ran.finding["causes"]) == (3, ["unexamined"]), ran.text
    assert "team/tuned@abc1" in ran.text


def in_mlflow(workspace, word):
    paths = [workspace.folder / "mlflow.db", *(workspace.folder / "mlruns").rglob("*")]
    return [path.name for path in paths if path.is_file() and word.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    "options", ["--label outcome", "--label no", "--label yes", "", "--checks stored_records"]
)
def test_the_first_record_of_a_file_without_a_header_is_not_logged(workspace, options):
    for name, table in (("seen", MEMBERS), ("unseen", OTHERS)):
        table[["id", "age", "hours", "outcome"]].to_csv(f"{name}.csv", index=False, header=False)
    uri = workspace.register("pyfunc", "novelty", python_model=Novelty([]))
    ran = workspace.audit(f"{uri} --members seen.csv --non-members unseen.csv {options}")
    assert (ran.code, MEMBERS.id[0] in ran.text) == (2, False), ran.text
    label = options.removeprefix("--label ") if "label" in options else "outcome"
    trained = workspace.train(
        "bare", f"{{path: seen.csv, label: '{label}'}}", "{kind: decision_tree}"
    )
    assert (trained.code, MEMBERS.id[0] in trained.text) == (2, False), trained.text
    assert not {"validation.json", "mlflow.db"} & {*in_mlflow(workspace, MEMBERS.id[0])}


def test_a_name_that_may_be_a_person_s_is_not_logged(workspace):
    MEMBERS[:1].assign(savings=None).to_csv("anna-berg.csv", index=False)
    uri = workspace.register("sklearn", "asked", pipeline(LogisticRegression(), MEMBERS))
    workspace.write("policy.yaml", "checks: [membership]")
    ran = workspace.run(
        f"audit {uri} {FILES} {QUICK} --ask=anna-berg.csv --out anna-berg --policy policy.yaml "
        "--update-records anna-berg.csv"
    )
    assert Path("anna-berg/answers.csv").exists(), ran.text
    assert "The policy leaves out stored_records" in ran.text
    assert in_mlflow(workspace, "--ask=FILE")
    assert not in_mlflow(workspace, "anna-berg")
    assert not in_mlflow(workspace, source_digest(Path("anna-berg.csv")))
    assert not in_mlflow(workspace, "Asked: ")
