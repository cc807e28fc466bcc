import io
import json
import pickle
from decimal import Decimal

import mlflow
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from privaudit.pipelines.registry import versions
from privaudit.pipelines.state.lineage import Lineage
from privaudit.pipelines.state.store import Store
from tests.support.samples import FEATURES, digits, people
from tests.support.sandbox import QUICK, client

TABLE = "{path: people.csv, label: outcome, id: id, holdout: 0.4}"
RECIPE = """
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier
from team_features import numbers

class Tree(DecisionTreeClassifier):
    pass

def fit(features, labels, seed):
    model = make_pipeline(FunctionTransformer(numbers), Tree(random_state=seed))
    return model.fit(features, labels)
"""
PLAIN_MLFLOW = """
import sys
sys.modules["privaudit"] = None
import mlflow, numpy, pandas
table = pandas.read_csv(sys.argv[1])[:7].drop(columns=["id", "outcome"])
images = numpy.load(sys.argv[2])["x"][:7]
for name in sys.argv[3:]:
    model = mlflow.pyfunc.load_model(f"models:/{name}/1")
    answers = model.predict(images if "images" in name else table)
    print(name, numpy.shape(answers))
"""
JOBS = {
    "logistic_regression": (TABLE, "{kind: logistic_regression, params: {C: 1e-1}}"),
    "decision_tree": (TABLE, "{kind: decision_tree, params: {max_depth: 4}}"),
    "random_forest": (TABLE, "{kind: random_forest, params: {n_estimators: 20}}"),
    "gradient_boosting": (TABLE, "{kind: gradient_boosting, params: {max_iter: 20}}"),
    "mlp": (TABLE, "{kind: mlp, params: {epochs: 6, keep_best: true}}"),
    "own": (TABLE, "{recipe: 'recipe.py:fit'}"),
    "images_lenet": ("{path: digits.npz}", "{kind: lenet, params: {epochs: 8, batch_size: 32}}"),
    "images_linear": ("{path: digits.npz}", "{kind: logistic_regression, params: {C: 0.01}}"),
}


@pytest.fixture(scope="module")
def trained(workspace):
    people(2000).to_csv("people.csv", index=False)
    images, labels = (array[:1200] for array in digits())
    np.savez("digits.npz", x=(images[:, 0] * 255).astype(np.uint8), y=labels)
    workspace.write("recipe.py", RECIPE)
    workspace.write(
        "team_features.py",
        "def numbers(table):\n    return table.select_dtypes('number').fillna(0)\n",
    )
    for name, job in JOBS.items():
        ran = workspace.train(name, *job)
        assert ran.code == 0, ran.text
    return workspace


def run_of(workspace, name):
    return workspace.client.get_run(workspace.client.get_model_version(name, 1).run_id)


def lineage_of(name):
    return versions.fetch_lineage(versions.resolve(client(), f"models:/{name}/1"))


@pytest.mark.parametrize("name", JOBS)
def test_each_kind_learns_and_logs_how_well(trained, name):
    run = run_of(trained, name)
    assert run.data.metrics["test_accuracy"] > 0.6
    assert {"loss", "accuracy", "seconds", "test_f1_macro", "test_recall_class_1"} <= set(
        run.data.metrics
    )
    pictures = {file.path for file in trained.client.list_artifacts(run.info.run_id, "performance")}
    assert {"performance/confusion_matrix.png", "performance/precision_recall_f1.png"} <= pictures


def test_plain_mlflow_loads_every_kind_without_privaudit(trained, tmp_path):
    files = [str(trained.folder / name) for name in ("people.csv", "digits.npz")]
    ran = trained.shell("python", "-c", PLAIN_MLFLOW, *files, *JOBS, cwd=tmp_path)
    shapes = {"mlp": (7, 2), "images_lenet": (7, 10)}
    assert all(f"{name} {shapes.get(name, (7,))}" in ran.text for name in JOBS), ran.text


def test_empty_cells_mean_the_same_through_mlflow(trained):
    table = pd.read_csv("people.csv")[FEATURES]
    uri = "models:/random_forest/1"
    assert (
        mlflow.pyfunc.load_model(uri).predict(table)
        == mlflow.sklearn.load_model(uri).predict(table)
    ).all()


def test_every_epoch_is_logged(trained):
    run_id = run_of(trained, "images_lenet").info.run_id
    for metric in ("loss", "accuracy", "seconds"):
        assert [point.step for point in trained.client.get_metric_history(run_id, metric)] == list(
            range(1, 9)
        )


def test_the_stored_input_example_is_nobody_s_record(trained):
    folder = mlflow.artifacts.download_artifacts("models:/images_lenet/1")
    assert not np.any(mlflow.models.Model.load(folder).load_input_example(folder))


def test_requirements_are_given_and_do_not_include_privaudit(trained, tmp_path):
    text = (
        versions.download(versions.resolve(client(), "models:/own/1"), tmp_path)
        / "requirements.txt"
    ).read_text()
    assert "scikit-learn==" in text
    assert "privaudit" not in text


def test_the_best_epoch_is_chosen_on_records_that_are_neither_members_nor_held_out(trained):
    kept_best, plain = lineage_of("mlp").pseudonyms, lineage_of("random_forest").pseudonyms
    assert len(kept_best["validation"]) > 50
    assert sorted([*kept_best["members"]["record"], *kept_best["validation"]["record"]]) == list(
        plain["members"]["record"]
    )
    assert (
        lineage_of("mlp").manifest.references.params["epochs"]
        == run_of(trained, "mlp").data.metrics["best_epoch"]
    )


def test_lineage_holds_keyed_pseudonyms_and_survives_a_round_trip(trained, tmp_path):
    lineage, key = lineage_of("random_forest"), Store().key
    assert np.isin(
        key.of_ids(people(2000).id), lineage.pseudonyms["members"]["subject"]
    ).sum() == len(lineage.pseudonyms["members"])
    assert (lineage.manifest.key_fingerprint, lineage.manifest.columns.id) == (
        key.fingerprint,
        "id",
    )
    lineage.save(tmp_path)
    assert Lineage.load(tmp_path).manifest == lineage.manifest
    assert json.loads((tmp_path / "lineage.json").read_text())["schema"] == 1


@pytest.mark.parametrize("name", ["random_forest", "own", "mlp", "images_lenet"])
def test_our_own_version_is_audited_with_no_files_named(trained, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ran = trained.audit(f"models:/{name}/1 {QUICK}")
    assert ran.result["provenance"]["facts"]["Members"] == "checked against lineage"
    assert "recipe" in ran.finding["facts"]["references_were"]
    assert (ran.code == 1) == (name in ("random_forest", "own")), ran.text


def test_a_members_file_is_checked_against_the_lineage(trained):
    assert trained.train("safe", TABLE, "{kind: logistic_regression}").code == 0
    people(1500, seed=5).to_csv("strangers.csv", index=False)
    ran = trained.audit(f"models:/safe/1 --members strangers.csv {QUICK}")
    assert ran.code == 3
    assert "not in this version's lineage" in ran.finding["reason"]
    ran = trained.audit(f"models:/random_forest/1 --non-members people.csv {QUICK}")
    assert ran.code == 1
    assert any("training saw them" in warning for warning in ran.result["warnings"])


def test_another_key_makes_the_lineage_unknown(trained, monkeypatch):
    monkeypatch.setenv("PRIVAUDIT_KEY", "the key of another team")
    ran = trained.audit("models:/random_forest/1 --attacks loss --skip-advisory")
    assert ran.result["provenance"]["facts"]["Members"] == "declared"
    assert "unknown" in ran.result["warnings"][0]
    assert ran.finding["facts"]["members_scored"] > 1000


def test_awkward_columns_train_and_no_rare_value_enters_the_model(workspace):
    table = people(300).assign(
        mail=[f"someone{number // 3}@example.org" for number in range(300)],
        insured=[True, False, None] * 100,
        price=[Decimal("1.10")] * 300,
        outcome=["007", "010"] * 150,
    )
    table.astype({"mail": "category"}).to_parquet("awkward.parquet")
    ran = workspace.train(
        "awkward", "{path: awkward.parquet, label: outcome, id: id}", "{kind: decision_tree}"
    )
    assert ran.code == 0, ran.text
    model = mlflow.sklearn.load_model("models:/awkward/1")
    assert model.classes_.tolist() == ["007", "010"]
    assert b"north" in pickle.dumps(model)
    assert b"example.org" not in pickle.dumps(model)


def test_parquet_images_train_and_audit(workspace):
    def encoded(image):
        content = io.BytesIO()
        Image.fromarray((image[0] * 255).astype(np.uint8)).save(content, "PNG")
        return {"bytes": content.getvalue(), "path": None}

    images, labels = (array[:600] for array in digits())
    table = pd.DataFrame(
        {"image": map(encoded, images), "label": [f"digit {label}" for label in labels]}
    )
    table.to_parquet("digits.parquet")
    assert (
        workspace.train(
            "pictures", "{path: digits.parquet}", "{kind: mlp, params: {epochs: 10}}"
        ).code
        == 0
    )
    ran = workspace.audit("models:/pictures/1 --attacks loss --skip-advisory")
    assert ran.result["performance"]["accuracy"] > 0.7
    table.at[4, "image"] = {"bytes": b"not a picture", "path": None}
    table.to_parquet("digits.parquet")
    assert "image in row 5 cannot be decoded" in workspace.run("train pictures.yaml").text


@pytest.mark.parametrize("kind", ["gradient_boosting", "mlp"])
def test_a_numeric_label_trains_a_regression(workspace, kind):
    table = people(1500).assign(outcome=lambda t: 1000 + 20 * t.age + t.hours)
    table.to_csv("pay.csv", index=False)
    assert (
        workspace.train(
            f"pay_{kind}", "{path: pay.csv, label: outcome, id: id}", f"{{kind: {kind}}}"
        ).code
        == 0
    )
    assert (
        workspace.audit(f"models:/pay_{kind}/1 --attacks loss --skip-advisory").result[
            "performance"
        ]["r2"]
        > 0.9
    )


def test_canaries_bound_epsilon_from_below_and_private_training_keeps_its_claim(trained):
    assert trained.train("canaries", TABLE, "{kind: decision_tree}", "canaries: 300").code == 0
    facts = trained.audit("models:/canaries/1 --attacks loss --skip-advisory").finding["facts"]
    assert facts["epsilon_from_canaries"] > 0.5
    assert "epsilon_claimed" not in facts

    private = (
        "{kind: mlp, params: {epochs: 3, hidden: [16], learning_rate: 0.02, dp: {epsilon: 2}}}"
    )
    assert trained.train("private", TABLE, private, "canaries: 300").code == 0
    ran = trained.audit("models:/private/1 --attacks loss --skip-advisory")
    assert (
        ran.finding["facts"]["epsilon_from_canaries"] < ran.finding["facts"]["epsilon_claimed"] == 2
    )
    assert "Claimed by DP-SGD" in (ran.folder / "report.html").read_text()
