"""The gate weighs every audit of the same weights."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import mlflow
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from tests.support.samples import FEATURES, people, pipeline
from tests.support.sandbox import QUICK

MEMBERS, OTHERS = people(2500), people(2500, seed=1)
COLUMNS = f"--label outcome --id id {QUICK}"
FILES = f"--members members.csv --non-members others.csv {COLUMNS}"
OFF = "membership: {auc: null, tpr_at_fpr_0.01: null, tpr_at_fpr_0.001: null, group_auc: null}"


@pytest.fixture(scope="module", autouse=True)
def files(workspace):
    MEMBERS.to_csv("members.csv", index=False)
    OTHERS.to_csv("others.csv", index=False)
    MEMBERS[100:].to_csv("most.csv", index=False)
    OTHERS[:300].to_csv("few.csv", index=False)
    workspace.write("off.yaml", OFF)


def safe(strength):
    """Each test has weights of its own."""
    return pipeline(LogisticRegression(C=strength), MEMBERS)


def promote(workspace, uri, more=""):
    return workspace.run(f"promote {uri} --alias live {more}")


def with_a_fail_and_then_a_pass(workspace, name, model):
    uri = workspace.register("sklearn", name, model, input_example=MEMBERS[FEATURES][:5])
    failed = workspace.audit(f"{uri} {FILES}")
    passed = workspace.audit(f"{uri} --members most.csv --non-members others.csv {COLUMNS}")
    assert (failed.code, passed.code) == (1, 0)
    return uri, failed.result["run_id"]


def test_a_fail_stands_until_it_is_withdrawn_on_the_record(workspace):
    uri, failed = with_a_fail_and_then_a_pass(workspace, "withdrawn", safe(1))
    refused = promote(workspace, uri)
    assert (refused.code, f"--audit {failed}" in refused.text) == (1, True)
    assert workspace.run("scan withdrawn --out index").code == 1
    assert workspace.run(f"withdraw {uri} --reason ' '").code == 2
    assert workspace.run(f"withdraw {uri} --audit {'0' * 32} --reason why").code == 2
    assert workspace.run(f"withdraw {uri} --reason 'the wrong files'").code == 0
    record = json.loads(workspace.tags("withdrawn")[f"privaudit.withdrawn.{failed}"])
    assert (record["reason"], record["verdict"]) == ("the wrong files", "fail")
    assert "already" in workspace.run(f"withdraw {uri} --audit {failed} --reason why").text
    assert promote(workspace, uri).code == 0

    passed = workspace.tags("withdrawn")["privaudit.run_id"]
    assert workspace.run(f"withdraw {uri} --audit {passed} --reason 'so was this'").code == 0
    assert "privaudit.verdict" not in workspace.tags("withdrawn")
    assert "has no audit" in promote(workspace, uri).text


def test_stored_records_follow_the_files_and_deleting_a_run_hides_nothing(workspace, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "audits")
    uri, failed = with_a_fail_and_then_a_pass(workspace, "example", model := safe(2))
    again = workspace.register("sklearn", "example", model)
    assert workspace.audit(f"{again} {FILES}").code == 0
    assert promote(workspace, again).code == 0
    workspace.client.delete_run(failed)
    assert "that stands" in promote(workspace, uri).text
    shutil.rmtree(workspace.client.get_run(failed).info.artifact_uri.removeprefix("file://"))
    assert "has been deleted" in promote(workspace, uri).text
    with closing(sqlite3.connect("mlflow.db")) as database, database:  # as `mlflow gc` does
        database.execute("DELETE FROM runs WHERE run_uuid = ?", [failed])
    assert "has been deleted" in promote(workspace, uri).text
    assert workspace.run(f"withdraw {uri} --reason 'the wrong files'").code == 0
    assert promote(workspace, uri).code == 0


def test_deleting_the_newest_audits_experiment_revives_no_pass(workspace, monkeypatch):
    uri = workspace.register("sklearn", "revived", safe(3))
    assert workspace.audit(f"{uri} {FILES}").code == 0
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_EXPERIMENT_NAME", "doomed")
        run_id = workspace.audit(f"{uri} {FILES} --attacks loss").result["run_id"]
    workspace.client.delete_experiment(workspace.client.get_run(run_id).info.experiment_id)
    assert promote(workspace, uri).code == 1
    assert workspace.audit(f"{uri} {FILES}").code == 0
    assert promote(workspace, uri).code == 0


def test_a_fail_follows_the_weights_and_is_judged_by_the_gates_limits(workspace):
    model = pipeline(DecisionTreeClassifier(random_state=0), MEMBERS)
    with mlflow.start_run():
        trial = mlflow.sklearn.log_model(
            model, name="trial", serialization_format="cloudpickle", pip_requirements=[]
        ).model_uri
    failed = workspace.audit(f"{trial} {FILES}")
    uri = workspace.register("sklearn", "renamed", mlflow.sklearn.load_model(trial))
    passed = workspace.audit(f"{uri} {FILES} --policy off.yaml")
    assert (failed.code, passed.code) == (1, 0)
    assert failed.result["model"]["weights_digest"] == passed.result["model"]["weights_digest"]
    assert failed.result["model"]["digest"] != passed.result["model"]["digest"]
    assert failed.result["run_id"] in promote(workspace, uri).text
    assert promote(workspace, uri, "--policy off.yaml").code == 0
    assert promote(workspace, uri, f"--accept-risk {'x' * 2000}").code == 0
    records = [v for k, v in workspace.tags("renamed").items() if "accepted_risk." in k]
    assert any(failed.result["run_id"] in str(json.loads(one)["objections"]) for one in records)


def test_only_new_evidence_settles_an_inconclusive_audit(workspace):
    uri = workspace.register("sklearn", "open", safe(4))
    few = f"{uri} --members members.csv --non-members few.csv {COLUMNS}"
    assert workspace.audit(few).code == 3
    assert "Another seed does not settle that" in promote(workspace, uri).text
    assert workspace.audit(f"{uri} {FILES}").code == 0
    assert promote(workspace, uri).code == 0


def test_the_omitted_default_checks_are_named(workspace):
    uri = workspace.register("sklearn", "partial", safe(5))
    workspace.write("partial.yaml", "checks: [stored_records]")
    for ran in (
        workspace.audit(f"{uri} {FILES} --policy partial.yaml"),
        promote(workspace, uri, "--policy partial.yaml"),
    ):
        assert (ran.code, "leaves out membership" in ran.text) == (0, True)


def test_a_stage_names_its_newest_version(workspace):
    for strength in (6, 7):
        workspace.register("sklearn", "staged", safe(strength))
    with pytest.warns(FutureWarning):
        workspace.client.transition_model_version_stage("staged", "1", "Production")
    ran = workspace.audit(f"models:/staged/production {FILES} --checks stored_records")
    assert ran.result["model"]["version"] == "1"
    assert workspace.audit(f"models:/staged/Staging {FILES}").code == 2


def test_a_change_in_a_recipes_module_makes_an_audit_stale(workspace):
    workspace.register("sklearn", "modular", safe(8))
    workspace.write("strength.py", "C = 8")
    workspace.write("recipe.py", "import strength\n\ndef fit(features, labels, seed): ...")
    data = "{members: members.csv, non_members: others.csv, label: outcome, id: id}"
    workspace.write("job.yaml", f"data: {data}\nmodel: {{recipe: 'recipe.py:fit'}}")
    workspace.write("jobs.yaml", "modular: job.yaml")

    def audited():
        workspace.run("scan modular --jobs jobs.yaml --checks stored_records --out index")
        return json.loads(Path("index/scan.json").read_text())["rows"][0]["is_new"]

    assert [audited(), audited()] == [True, False]
    workspace.write("strength.py", "C = 0.01")
    assert audited()


def test_a_few_of_the_members_give_no_pass_under_another_key(workspace, monkeypatch):
    table = "{path: members.csv, label: outcome, id: id, holdout: 0}"
    assert workspace.train("sampled", table, "{kind: logistic_regression}").code == 0
    MEMBERS[:500].to_csv("some.csv", index=False)
    monkeypatch.setenv("PRIVAUDIT_KEY", "the key of another team")
    files = "--members some.csv --non-members others.csv"
    ran = workspace.audit(f"models:/sampled/1 {files} --checks stored_records --workers 1")
    assert (ran.code, ran.finding["causes"]) == (3, ["records"]), ran.text
