"""Requests that are not the plain case."""

from pathlib import Path

import mlflow
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from tests.support.office import (
    DATA,
    QUICK,
    TABLE,
    TREE,
    delete_rows,
    held,
    histories,
    loads,
    numbers,
    request,
    start,
)
from tests.support.samples import FEATURES, pipeline
from tests.support.sandbox import FILES


@pytest.fixture
def workspace(own_workspace):
    return own_workspace


def test_requests_share_one_retraining_and_see_nothing_of_each_other(workspace):
    ids = start(workspace, more="shards: 3\naudit: {workers: 1}")
    for case, some in (("first", ids[:2]), ("second/2", ids[2:5])):
        ran = request(workspace, some, case, "--open-only")
        assert (ran.code, ran.result["verdict"], numbers(workspace)) == (0, "inconclusive", [1]), (
            ran.text
        )
    assert workspace.run("purge --case first --yes").code == 1
    assert workspace.run(f"erase --pending {QUICK} --out all").code == 0
    assert (numbers(workspace), workspace.tags("m", 2)["privaudit.method"]) == ([1, 2], "sisa")
    assert held("m", 2, ids) == ids[5:]
    first, second = (
        (folder / "report.html").read_text() for folder in sorted(Path("all").iterdir())
    )
    assert "the 2 matched records" in first
    assert "the 3 matched records" in second
    assert "second" not in first
    assert "No case is waiting" in workspace.run("erase --pending").text

    request(workspace, ids[5:6], "third", "--open-only")
    ran = workspace.run("purge --case first --yes")
    assert (ran.code, "Another request still needs it" in ran.text, loads("models:/m/1")) == (
        1,
        True,
        True,
    )
    delete_rows(ids[:6])
    ran = workspace.with_result("erase --case third")
    assert (ran.code, ran.result["model"]["version"]) == (0, "3"), ran.text
    assert "rules out the attack" in ran.finding["reason"]
    for case in ("first", "second/2", "third"):
        assert (
            workspace.with_result(f"purge --case {case} --yes").result["erasure"]["state"]
            == "closed"
        )
    assert numbers(workspace) == [3]


def test_a_subjects_records_and_their_copies_go_and_chance_duplicates_stay(workspace):
    table = TABLE.assign(patient=[f"{n // 2:05d}" for n in range(500)])
    common = table[[*FEATURES, "outcome"]].iloc[[1]]
    for row in (100, 110, 120, 130, 140):  # alike by chance
        table.loc[row, common.columns] = common.iloc[0]
    table.loc[200, common.columns] = table.loc[0, common.columns]  # a copy
    start(
        workspace,
        table,
        data="{path: people.csv, label: outcome, id: id, subject: patient, holdout: 0}",
    )
    almost = request(workspace, ["0"]).result["erasure"]
    assert (almost["state"], almost["matched_records"]) == ("open", 0)
    ran = request(workspace, ["00000"])
    assert (
        ran.code,
        ran.result["erasure"]["matched_records"],
        ran.result["erasure"]["duplicates"],
    ) == (0, 3, 1), ran.text
    assert set(table.id) - set(held("m", 2, table.id)) == set(table.id[[0, 1, 200]])


def test_where_records_are_often_alike_only_the_id_counts(workspace):
    table = TABLE.assign(age=TABLE.age // 3, hours=TABLE.hours // 20, savings=1)
    ids = start(workspace, table)
    assert (
        request(workspace, ids[:20], more="--open-only").result["erasure"]["matched_records"] == 20
    )


def test_bad_requests_change_nothing(workspace, monkeypatch):
    ids = start(workspace)
    for given, case, more, message in (
        ([ids[0], f"{ids[1]};{ids[2]}"], "R", "", "several cells on line 2 of the ids file"),
        (["1.23457E+11"], "R", "", "rounded the number on line 1"),
        (ids[:1], f"gdpr-{ids[0]}", "", "holds one of the request's ids"),
        (ids[:1], "R", "--received 2999-01-01", "future"),
        (ids[:1], "R", "--method magic", "no method"),
    ):
        ran = request(workspace, given, case, more)
        assert (ran.code, message in ran.text, ids[0] in ran.text) == (2, True, False), ran.text
    assert "no model of that name" in request(workspace, ids[:1], name="n").text
    with monkeypatch.context() as patch:
        patch.setenv("PRIVAUDIT_KEY", "some-other-key-entirely")
        ran = request(workspace, ids[:1])
    assert (ran.code, "another key" in ran.text) == (2, True)
    assert (histories(workspace), [one.name for one in mlflow.search_registered_models()]) == (
        [],
        ["m"],
    )

    ran = request(workspace, ["nobody"])
    assert (ran.code, ran.result["verdict"], ran.result["erasure"]["state"]) == (
        3,
        "inconclusive",
        "no_match",
    )
    assert request(workspace, ids[:1], more="--open-only").code == 0  # corrected
    assert "other ids" in request(workspace, ids[1:2]).text
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{workspace.folder}/other.db")
    assert "another registry" in workspace.run("purge --case R-1 --yes").text


def test_a_model_from_elsewhere_is_unknown_until_declared_and_needs_its_owners_replacement(
    workspace,
):
    members, ids = TABLE[:300], list(TABLE.id[:3])
    members.to_csv("members.csv", index=False)
    TABLE[300:].to_csv("others.csv", index=False)
    workspace.write(
        "quick.yaml", "audit: {attacks: [loss], references: 2, workers: 1, skip_advisory: true}"
    )

    def register(table, name="m"):
        model = pipeline(LogisticRegression(), table)
        model.fit(
            table[FEATURES],
            table.outcome,
            logisticregression__sample_weight=1 + 3 * (table.outcome == "no"),
        )
        return workspace.register("sklearn", name, model)

    register(members)
    ran = request(workspace, ids)
    assert (
        ran.code,
        ran.result["erasure"]["state"],
        ran.result["erasure"]["unknown_versions"],
    ) == (3, "open", ["1"])
    assert "no lineage by their ids" in workspace.run("promote models:/m/1 --alias live").text
    assert workspace.run(f"lineage models:/m/1 {FILES}").code == 0
    TABLE[300:400].to_csv("tuning.csv", index=False)
    tuned = register(TABLE[300:400], "tuned")
    assert (
        workspace.run(
            f"lineage {tuned} --members tuning.csv --label outcome --id id --parent models:/m/1"
        ).code
        == 0
    )

    ran = workspace.run("erase --pending")
    assert (ran.code, "--replacement" in ran.text, numbers(workspace)) == (2, True, [1])
    ran = workspace.with_result(f"erase --case R-1 --replacement {register(members, 'same')}")
    assert (ran.code, "was not retrained" in ran.text) == (1, True), ran.text
    assert workspace.run("purge --case R-1 --yes").code == 1

    ran = workspace.with_result(f"erase --case R-1 --replacement {register(members[3:])}")
    case = ran.result["erasure"]
    assert (ran.code, case["affected_versions"], case["unknown_versions"]) == (
        3,
        ["1", "tuned/1", "same/1"],
        [],
    ), ran.text
    assert "No record has" not in ran.text
    assert "Its owner declares" in ran.finding["reason"]
    assert "Declared lineage" in (ran.folder / "report.html").read_text()
    members[3:].to_csv("members.csv", index=False)
    assert workspace.with_result("purge --case R-1 --yes").result["erasure"]["state"] == "closed"
    assert (numbers(workspace), numbers(workspace, "tuned")) == ([2], [])


def test_all_models_and_a_stage_and_a_folder_of_the_users_own(workspace):
    ids = start(workspace)[:2]
    workspace.train("other", DATA, TREE)
    mlflow.artifacts.download_artifacts(
        "models:/m/1", dst_path=str(own := workspace.folder / "own")
    )
    workspace.client.create_model_version("m", str(own), tags=workspace.tags("m"))
    with pytest.warns(FutureWarning):
        workspace.client.transition_model_version_stage("other", 1, "Production")
    ran = request(workspace, ids, more="--open-only")
    assert "outside this case: other" in ran.text
    ran = request(workspace, ids, "R-2", name="--all")
    assert ran.result["erasure"]["affected_versions"] == ["m/1", "other/1", "m/2"], ran.text
    assert (numbers(workspace), numbers(workspace, "other")) == ([1, 2, 3], [1, 2])
    workspace.run("erase --pending")
    ran = workspace.run("purge --case R-2 --yes")
    assert "Archive it first" in ran.text
    assert f"Delete it yourself: {own}" in ran.text
    assert (numbers(workspace), loads("models:/other/1"), loads(str(own))) == ([2, 3], True, True)


def test_an_approximate_method_is_named_as_such_and_proves_nothing_for_a_few_records(workspace):
    ids = start(workspace, model="{kind: mlp, params: {epochs: 6}}")[:2]
    for _ in range(2):
        ran = request(workspace, ids, more="--method finetune --param epochs=1")
        assert (ran.code, numbers(workspace)) == (3, [1, 2]), ran.text
    page = (ran.folder / "report.html").read_text()
    assert "<b>approximate</b>" in page
    assert "Our tests cannot confirm that this worked" in page
    assert workspace.run("promote models:/m/2 --alias live --accept-risk tested").code == 0
    ran = workspace.with_result("erase --case R-1 --method retrain")
    assert (ran.code, numbers(workspace)) == (0, [1, 2, 3]), ran.text
    assert ran.result["erasure"]["affected_versions"] == ["1", "2"]


def test_weights_that_live_on_under_another_name_or_without_our_tags_are_found(workspace):
    ids = start(workspace)[:2]
    mlflow.register_model(workspace.versions("m")[0].source, "twin")
    workspace.client.delete_model_version("m", 1)
    ran = request(workspace, ids, more="--open-only")
    assert ran.result["erasure"]["affected_versions"] == ["twin/1"]
    assert workspace.run("promote models:/twin/1 --alias live --accept-risk urgent").code == 1
    workspace.client.rename_registered_model("twin", "renamed")
    assert workspace.run("erase --case R-1").code == 0
    assert set(held("renamed", 1, ids)) - set(held("renamed", 2, ids)) == set(ids)


def test_no_case_closes_on_a_soft_deletion_a_renamed_file_or_an_unsearchable_replacement(workspace):
    ids = start(workspace)[:2]
    TABLE.rename(columns={"id": "code"}).to_csv("coded.csv", index=False)
    workspace.train("coded", "{path: coded.csv, label: outcome, id: code, drop: [age]}", TREE)
    ran = request(workspace, ids, more="--replacement models:/coded/1")
    assert (ran.code, "other ids than the request's" in ran.text) == (2, True)
    Path("coded.csv").unlink()

    workspace.register("sklearn", "m", pipeline(LogisticRegression(), TABLE))
    source = workspace.client.get_model_version("m", 2).source
    assert workspace.run("erase --case R-1 --method retrain").code == 3
    workspace.client.delete_model_version("m", 2)
    Path("people.csv").rename("people-2025.csv")
    ran = workspace.with_result("purge --case R-1 --yes")
    assert (ran.result["erasure"]["state"], loads(source)) == ("open", False)
    assert "people-2025.csv beside it has 2 matching records" in ran.text
    Path("people-2025.csv").unlink()
    assert workspace.with_result("purge --case R-1 --yes").result["erasure"]["state"] == "closed"
    TABLE.to_csv("people.csv", index=False)  # from a backup
    assert workspace.with_result("purge --case R-1").result["erasure"]["state"] == "open"


def test_a_record_whose_own_id_is_the_persons_number_is_someone_elses(workspace):
    table = TABLE.assign(id=np.arange(500).astype(str), customer=np.arange(500) // 2)
    start(
        workspace,
        table,
        data="{path: people.csv, label: outcome, id: id, subject: customer, holdout: 0}",
    )
    table[:90].assign(age=40).drop(columns="customer").to_csv("other.csv", index=False)
    workspace.train("other", "{path: other.csv, label: outcome, id: id}", TREE)
    request(workspace, ["100"], more="--open-only", name="--all")
    ran = workspace.with_result("cases decide --case R-1 --same m")  # both are numbered from 0
    assert ran.result["erasure"]["matched_records"] == 2
    assert "Data rows, from 1: 201, 202\n" in workspace.run("purge --case R-1").text
