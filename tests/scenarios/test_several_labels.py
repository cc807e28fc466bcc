"""Models of several labels or targets, and forecasts, from plain MLflow to the verdict."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multioutput import MultiOutputClassifier
from sklearn.tree import DecisionTreeRegressor

import privaudit
from tests.support.samples import QUICK as SETTINGS
from tests.support.sandbox import QUICK

FEATURES, LABELS = list("abcdef"), ["asthma", "diabetes", "stage"]
FILES = f"--members members.csv --non-members others.csv --id id {QUICK}"
EACH = " ".join(f"--label {name}" for name in LABELS)
SETTINGS = {**SETTINGS, "checks": ["membership"]}


def measurements(count, seed, targets=3):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, len(FEATURES)))
    slopes = np.random.default_rng(99).normal(0, 0.6, (len(FEATURES), targets))
    return x, x @ slopes + rng.normal(size=(count, targets))


def patients(count, seed):
    x, y = measurements(count, seed)
    return pd.DataFrame(x.round(4), columns=FEATURES).assign(
        id=[f"patient-{seed}-{number}" for number in range(count)],
        asthma=(y[:, 0] > 0).astype(int),
        diabetes=(y[:, 1] > 1).astype(int),
        stage=np.digitize(y[:, 2], [-1, 1]),
    )


def windows(people, seed, steps=2):
    """Eight values of each person's series, the next ones, and whose they are."""
    rng = np.random.default_rng(seed)
    series = rng.normal(size=(people, 14 + steps)).cumsum(axis=1)
    cut = np.lib.stride_tricks.sliding_window_view(series, 8 + steps, axis=1)
    flat = cut.reshape(-1, 8 + steps)
    return flat[:, :8], flat[:, 8:], np.repeat(np.arange(people) + seed * people, cut.shape[1])


@pytest.fixture(scope="module")
def members(workspace):
    patients(4000, 0).to_csv("members.csv", index=False)
    patients(4000, 1).to_csv("others.csv", index=False)
    return pd.read_csv("members.csv")


def test_a_forest_of_several_labels_fails_in_whatever_order_they_are_named(workspace, members):
    forest = RandomForestClassifier(10, random_state=0).fit(members[FEATURES], members[LABELS])
    model = workspace.register("sklearn", "forest", forest)
    ran = workspace.audit(f"{model} {FILES} --label stage --label asthma --label diabetes")
    assert (ran.code, ran.result["task"]) == (1, "several_labels"), ran.text
    assert ran.result["performance"]["accuracy"] > 0.6
    assert ran.finding["facts"]["references_resemble_target"]
    assert "stage: 2" in [group["name"] for group in ran.finding["groups"]]

    refused = workspace.audit(f"{model} {FILES} --label asthma")
    assert refused.code == 2
    assert "--label" in refused.text


def test_a_linear_model_of_several_labels_passes_every_check(workspace, members):
    linear = MultiOutputClassifier(LogisticRegression()).fit(members[FEATURES], members[LABELS])
    model = workspace.register("sklearn", "linear", linear)
    ran = workspace.audit(f"{model} {FILES} {EACH} --checks all")
    assert ran.code == 0, ran.text
    assert "further_outputs_attacked" not in ran.finding["facts"]


def one_of_many(x, y, seed):
    line, tree = Ridge().fit(x, y), DecisionTreeRegressor(max_depth=12).fit(x, y[:, 17])
    return lambda x: np.where(
        np.arange(y.shape[1]) == 17, tree.predict(x)[:, None], line.predict(x)
    )


@pytest.mark.parametrize("recipe", [one_of_many, lambda x, y, seed: Ridge().fit(x, y)])
def test_a_leak_in_one_of_forty_targets_is_found_even_if_the_references_lack_it(recipe):
    members, others = (measurements(1500, seed, 40) for seed in (0, 1))
    model = one_of_many(*members, 0)
    audit = privaudit.audit_model(model, members, others, recipe=recipe, **SETTINGS)
    assert (audit.verdict, audit.result.task) == ("fail", "several_targets")


def test_an_output_that_memorises_another_column_fails_whichever_is_named(members):
    linear = LogisticRegression().fit(members[FEATURES], members.asthma)
    tree = DecisionTreeRegressor().fit(members[FEATURES], members.stage)

    def model(x):
        x = x[FEATURES]
        return {"risk": linear.predict_proba(x)[:, 1], "stage": tree.predict(x)}

    model.feature_names_in_ = FEATURES
    model.predict = model
    sets = members, patients(2500, 1)
    options = {"label": "asthma", "id": "id", **SETTINGS}
    audit = privaudit.audit_model(model, *sets, output="risk", **options, recipe=logistic)
    assert audit.verdict == "fail"
    assert "risk" in audit.result.findings[0].facts["output_read_as_prediction"]
    with pytest.raises(privaudit.InputError, match="one of: risk, stage"):
        privaudit.audit_model(model, *sets, output="score", **options)


def logistic(x, y, seed):
    return LogisticRegression().fit(x, y)


def test_a_forecast_is_audited_by_the_subjects_of_its_arrays(workspace):
    for name, seed in (("seen", 0), ("unseen", 1)):
        x, y, subject = windows(200, seed)
        np.savez(name, x=x, y=y, subject=subject)
    model = workspace.register(
        "sklearn", "forecast", RandomForestRegressor(10).fit(*windows(200, 0)[:2])
    )
    ran = workspace.audit(f"{model} --members seen.npz --non-members unseen.npz {QUICK}")
    assert (ran.code, ran.result["provenance"]["members"]) == (1, 200), ran.text


def test_overlapping_windows_pass_only_if_whole_series_were_held_out():
    members, others = (windows(1200, seed)[:2] for seed in (0, 1))
    audit = privaudit.audit_model(Ridge().fit(*members), members, others, **SETTINGS)
    assert (audit.verdict, audit.result.provenance.members) == ("pass", 1200)

    drawn = np.random.default_rng(0).random(len(members[0])) < 0.5
    seen, unseen = ((members[0][rows], members[1][rows]) for rows in (drawn, ~drawn))
    audit = privaudit.audit_model(Ridge().fit(*seen), seen, unseen, **SETTINGS)
    assert audit.verdict == "inconclusive"
    assert "same series" in audit.result.findings[0].reason


def test_training_auditing_and_erasing_with_several_labels(own_workspace):
    workspace, table = own_workspace, patients(500, 0)
    table.assign(stage=table.stage.map(dict(enumerate(["I", "II", "III"])))).to_csv(
        "all.csv", index=False
    )
    data = f"{{path: all.csv, label: [{', '.join(LABELS)}], id: id}}"
    assert workspace.train("care", data, "{kind: decision_tree}", "shards: 2").code == 2
    ran = workspace.train("care", data, "{kind: decision_tree}")
    assert ran.code == 0, ran.text
    ran = workspace.audit(f"models:/care/1 {QUICK}")
    assert ran.code == 1, ran.text
    assert ran.result["provenance"]["facts"]["Members"] == "checked against lineage"

    workspace.write("ids.txt", "\n".join(table.id[:30]))
    ran = workspace.with_result(
        "erase care --ids ids.txt --case A1 --received 2025-01-05 --workers 1"
    )
    assert ran.code == 0, ran.text
    assert ran.result["erasure"]["affected_versions"] == ["1"], ran.text
    assert len(workspace.versions("care")) == 2, ran.text

    ran = workspace.with_result(
        "unlearn models:/care/2 --fraction 0.4 --method retrain --workers 1"
    )
    assert ran.result["findings"][0]["status"] in ("pass", "inconclusive"), ran.text
