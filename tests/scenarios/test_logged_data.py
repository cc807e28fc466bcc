"""Audits and scans that take their data from MLflow's dataset inputs."""

import json
import time
from pathlib import Path
from uuid import uuid4

import mlflow
import numpy as np
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from privaudit.pipelines.registry import dataset_sources
from tests.support.listener import listening
from tests.support.samples import FEATURES, blobs, people, pipeline

TRAIN, TEST, VALID = people(400), people(300, seed=1), people(350, seed=2)
TREE = pipeline(DecisionTreeClassifier(), TRAIN)
QUICK = "--attacks loss --skip-advisory --workers 1"
SEARCH = "--checks stored_records"


def dataset(table, source, **options):
    options.setdefault(
        "name", str(uuid4().int)[:9]
    )  # MLflow keeps one source for a name and a digest
    if "://" not in source:
        table.to_csv(source, index=False)
    return mlflow.data.from_pandas(table, source=source, **options)


def log_model(name, model=TREE):
    options = {"serialization_format": "cloudpickle", "pip_requirements": []}
    return mlflow.sklearn.log_model(model, name="model", registered_model_name=name, **options)


def logged(name, model=TREE, **datasets):
    with mlflow.start_run():
        for context, one in datasets.items():
            mlflow.log_input(one, context)
        log_model(name, model)
    return f"models:/{name}/1"


def sizes(ran):
    return tuple(ran.result["provenance"][side] for side in ("members", "non_members"))


def test_members_non_members_and_label_come_from_the_run(workspace):
    test = dataset(TEST.set_axis(TEST.index + 400), "b.csv", targets="outcome")
    model = logged(
        "tree",
        training=dataset(TRAIN, "a.csv", targets="outcome"),
        validation=dataset(VALID, "c.csv"),
        testing=test,
    )
    ran = workspace.audit(f"{model} {QUICK}")
    assert (ran.code, sizes(ran)) == (1, (400, 300))
    members, others, unused, label, *_ = ran.result["warnings"]
    assert "a.csv" in members
    assert "has the digest" in members
    assert "b.csv" in others
    assert "as declared" in others
    assert "c.csv" in unused
    assert "'outcome'" in label

    Path("b.csv").unlink()
    ran = workspace.audit(f"{model} {QUICK}")
    assert (ran.code, "--non-members" in ran.text) == (2, True)
    assert sizes(workspace.audit(f"{model} {SEARCH} --non-members c.csv")) == (400, 350)
    for changed in (TRAIN[:-1], TRAIN.drop(columns="hours"), TRAIN.assign(age=TRAIN.age / 7)):
        changed.to_csv("a.csv", index=False)
        ran = workspace.audit(f"{model} {QUICK}")
        assert (ran.code, "has changed" in ran.text, "--members" in ran.text) == (2, True, True)


def test_two_training_sets_are_not_chosen_between(workspace):
    model = logged("two", train=dataset(TRAIN, "d.csv"), training=dataset(VALID, "e.csv"))
    ran = workspace.audit(model)
    assert (ran.code, "d.csv" in ran.text, "e.csv" in ran.text) == (2, True, True)


def test_autologging_alone_names_the_option_and_else_checks_the_declared_set(workspace):
    mlflow.sklearn.autolog(log_models=False, log_post_training_metrics=False, silent=True)
    try:
        for name, table in (("auto", None), ("whole", TRAIN), ("part", TRAIN[:200])):
            with mlflow.start_run():
                if table is not None:
                    mlflow.log_input(dataset(table, f"{name}.csv"), "training")
                log_model(name, pipeline(LogisticRegression(), TRAIN))
    finally:
        mlflow.sklearn.autolog(disable=True)
    ran = workspace.audit("models:/auto/1")
    assert (ran.code, "only a digest" in ran.text, "--members" in ran.text) == (2, True, True)
    ran = workspace.audit(f"models:/whole/1 {SEARCH}")
    assert (ran.code, sizes(ran)) == (0, (400, 0))
    ran = workspace.audit(f"models:/part/1 {SEARCH}")
    assert (ran.code, "saw a fit on 400" in ran.finding["reason"]) == (3, True)


def test_the_label_is_the_column_that_the_model_predicts_or_else_is_asked_for(workspace):
    rng = np.random.default_rng(0)
    train, test = (
        one[["id", "age", "hours"]].assign(
            rent=rng.normal(size=len(one)), pay=one.age + one.hours + rng.normal(size=len(one))
        )
        for one in (TRAIN, TEST)
    )
    line = LinearRegression().fit(train[["age", "hours"]], train.pay)
    model = logged("pay", line, train=dataset(train, "f.csv"), val=dataset(test, "g.csv"))
    ran = workspace.audit(f"{model} {QUICK}")
    assert "the column 'pay'" in ran.text
    assert "early stopping" in ran.text

    wide = [one.drop(columns="rent").assign(gap=one.age - one.hours) for one in (train, test)]
    two = LinearRegression().fit(train[["age", "hours"]], wide[0][["gap", "pay"]])
    model = logged("gap", two, train=dataset(wide[0], "j.csv"), test=dataset(wide[1], "k.csv"))
    assert "'gap' and 'pay'" in workspace.audit(f"{model} {QUICK}").text

    train, test = (one.assign(bonus=one.pay + 1) for one in (train, test))
    model = logged("bonus", line, train=dataset(train, "f.csv"), val=dataset(test, "g.csv"))
    ran = workspace.audit(f"{model} {QUICK}")
    assert (ran.code, "--label" in ran.text) == (2, True)


def test_arrays_from_a_parent_run_whose_file_is_left_only_among_its_artifacts(workspace):
    x, y = blobs(300)
    np.savez("fit.npz", x=x, y=y)
    with mlflow.start_run():
        mlflow.log_input(mlflow.data.from_numpy(x, source="fit.npz", targets=y), "training")
        mlflow.log_artifact("fit.npz", "data")
        with mlflow.start_run(nested=True):
            uri = log_model("child", LogisticRegression().fit(x, y)).model_uri
    Path("fit.npz").unlink()
    ran = workspace.audit(f"{uri} {SEARCH}")
    assert (ran.code, sizes(ran), "has the digest" in ran.text) == (0, (300, 0), True)


def test_the_copy_with_the_digest_goes_before_a_source_that_was_overwritten(workspace):
    keeper = pipeline(KNeighborsClassifier(), TRAIN)
    with mlflow.start_run():
        mlflow.log_input(dataset(TRAIN, "split.csv"), "training")
        mlflow.log_artifact("split.csv")
        log_model("overwritten", keeper)
    people(400, seed=3).to_csv("split.csv", index=False)
    ran = workspace.audit(f"models:/overwritten/1 {SEARCH}")
    assert ("has the digest" in ran.text, "holds 400 training" in ran.text) == (True, True)


def test_a_silent_host_is_given_up_on(workspace, monkeypatch):
    monkeypatch.setattr(dataset_sources, "SECONDS", 0.1)
    monkeypatch.setattr(dataset_sources, "RETRIES", 0)
    content = TRAIN.to_csv(index=False).encode()
    with listening(lambda _: time.sleep(1) or (200, {}, content)) as (host, _):
        model = logged("silent", training=dataset(TRAIN, f"http://{host}/train.csv"))
        ran = workspace.audit(f"{model} {SEARCH} --fetch-from {host}")
    assert (ran.code, "cannot be fetched" in ran.text, "--members" in ran.text) == (2, True, True)


def test_a_host_is_reached_only_if_it_is_allowed_and_its_secrets_stay_out(workspace):
    content = TRAIN.to_csv(index=False).encode()
    with listening(lambda _: (200, {}, content)) as (host, seen):
        address = f"http://ann:hunter2@{host}/train.csv?key=hunter2"
        model = logged("web", training=dataset(TRAIN, address))
        ran = workspace.audit(f"{model} {SEARCH}")
        assert (ran.code, seen, "--fetch-from 127.0.0.1" in ran.text) == (2, [], True)
        assert "hunter2" not in ran.text
        ran = workspace.audit(f"{model} {SEARCH} --fetch-from {host}")
        assert (ran.code, sizes(ran), len(seen)) == (0, (400, 0), 1)
        assert "hunter2" not in ran.text + json.dumps(ran.result)

        with listening(lambda _: (302, {"Location": f"http://{host}/train.csv"}, b"")) as (
            other,
            _,
        ):
            model = logged("moved", training=dataset(TRAIN, f"http://{other}/train.csv"))
            assert workspace.audit(f"{model} {SEARCH} --fetch-from {other}").code == 2
        assert len(seen) == 1


def test_a_scan_needs_no_mapping_and_notices_new_or_changed_data(workspace):
    def scan():
        workspace.run(f"scan scanned {SEARCH} --out index")
        (row,) = json.loads(Path("index/scan.json").read_text())["rows"]
        return row["status"], row["is_new"]

    with mlflow.start_run():
        mlflow.log_input(dataset(TRAIN[[*FEATURES, "outcome"]], "h.csv"), "training")
        model_id = log_model("scanned", pipeline(LogisticRegression(), TRAIN)).model_id
    assert [scan(), scan()] == [("pass", True), ("pass", False)]
    (stamp,) = Path("index").rglob("stamp.json")  # as release 0.2.0 wrote it, with the checks
    stamp.write_text(json.dumps(json.loads(stamp.read_text()) | {"checks": ["stored_records"]}))
    assert scan() == ("pass", True)
    with mlflow.start_run():
        later = dataset(TEST[[*FEATURES, "outcome"]], "i.csv", name="holdout")
        mlflow.log_metric("accuracy", 0.7, model_id=model_id, dataset=later)
    assert scan() == ("pass", True)
    TEST[:10].to_csv("i.csv", index=False)
    assert scan() == ("not_tested", False)
