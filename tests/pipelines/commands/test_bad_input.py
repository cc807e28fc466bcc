import json
import socket

import mlflow
import pytest
from sklearn.linear_model import LogisticRegression

from tests.support.samples import NUMBERS, people, pipeline
from tests.support.sandbox import FILES

TABLE = "{path: members.csv, label: outcome, id: id}"
MEMBERS = people(300)


@pytest.fixture(scope="module", autouse=True)
def registered(workspace):
    MEMBERS.to_csv("members.csv", index=False)
    people(300, seed=1).to_csv("others.csv", index=False)
    MEMBERS[:0].to_csv("empty.csv", index=False)
    workspace.write("typo.yaml", "membership: {auk: 0.7}")
    workspace.write("twice.yaml", "membership: {auc: 0.7}\nmembership: {auc: 0.9}")
    workspace.write("percent.yaml", "membership: {tpr_at_fpr_0.01: 3}")
    MEMBERS.assign(hours=["?", *MEMBERS.hours[1:]]).to_csv("gap.csv", index=False)
    workspace.write(
        "broken.py", "def fit(x, y, seed):\n    return float(x.region.dropna().iloc[0])"
    )
    workspace.write("broken.parquet", "not parquet")
    signature = mlflow.models.infer_signature(MEMBERS.drop(columns=["id", "outcome"]))
    workspace.register(
        "sklearn", "model", pipeline(LogisticRegression(), MEMBERS), signature=signature
    )
    workspace.register(
        "sklearn", "strict", LogisticRegression().fit(MEMBERS[NUMBERS].fillna(0), MEMBERS.outcome)
    )


def assert_refused(ran, *phrases):
    assert ran.code == 2, ran.text
    assert "Traceback" not in ran.text
    assert all(phrase in ran.text for phrase in phrases), ran.text


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        (f"audit models:/absent/1 {FILES}", "not in the registry"),
        (f"audit models:/model/7 {FILES}", "Its versions are 1."),
        (f"audit models:/model@live {FILES}", "not in the registry"),
        (f"audit no/such/folder {FILES}", "cannot be fetched"),
        (f"audit models:/strict/1 {FILES}", "empty cells"),
        ("audit models:/model/1", "--non-members FILE"),
        (f"audit models:/model/1 {FILES} --members absent.csv", "absent.csv does not exist"),
        (f"audit models:/model/1 {FILES} --members broken.parquet", "cannot be read"),
        (f"audit models:/model/1 {FILES} --non-members empty.csv", "no records"),
        (f"audit models:/model/1 {FILES} --label outcom", "Did you mean 'outcome'?"),
        (f"audit models:/model/1 {FILES.replace('outcome', 'region')}", "does not know the label"),
        (f"audit models:/model/1 {FILES} --sensitive sex", "no column 'sex'"),
        (f"audit models:/model/1 {FILES} --attacks psychic", "no attack 'psychic'"),
        (f"audit models:/model/1 {FILES} --checks vibes", "no check 'vibes'"),
        (f"audit models:/model/1 {FILES} --references -1", "references"),
        (f"audit models:/model/1 {FILES} --recipe absent.py:fit", "absent.py does not exist"),
        (f"audit models:/model/1 {FILES} --policy typo.yaml", "Did you mean auc?"),
        (f"audit models:/model/1 {FILES} --policy twice.yaml", "duplicate key"),
        (f"audit models:/model/1 {FILES} --policy percent.yaml", "as 3%"),
        (f"audit models:/model/1 {FILES} --scores", "--out"),
        (f"audit models:/model/1 {FILES} --out members.csv", "Nothing can be written"),
        ("promote models:/model/1 --alias latest", "reserved"),
        ("report members.csv", "not a result"),
    ],
)
def test_bad_input_names_its_cause_and_changes_no_version(workspace, line, phrase):
    assert_refused(workspace.run(line), phrase)
    assert workspace.tags("model") == {}


@pytest.mark.parametrize(
    ("data", "model", "phrase"),
    [
        ("{path: members.csv, lable: outcome}", "{kind: mlp}", "Did you mean label?"),
        (TABLE, "{kind: crystal_ball}", "random_forest"),
        (TABLE, "{kind: random_forest, params: {trees: 5}}", "no parameter trees"),
        (TABLE, "{kind: random_forest, params: {n_estimators: -5}}", "n_estimators"),
        (TABLE, "{kind: mlp, params: {epoch: 5}}", "Did you mean epochs?"),
        (TABLE, "{kind: lenet}", "lenet needs images"),
        (
            TABLE,
            "{recipe: 'broken.py:fit'}",
            "failed at line 2 (ValueError: could not convert string to float: …)",
        ),
        (
            "{path: gap.csv, label: hours, id: id}",
            "{kind: decision_tree}",
            "numbers, except in data row 1",
        ),
        (
            "{path: members.csv, members: members.csv}",
            "{kind: mlp}",
            "both data.path and data.members",
        ),
        ("{path: members.csv, label: outcome}", "{kind: decision_tree}", "like an id or a name"),
        (
            "{path: members.csv, label: outcome, id: age, drop: id}",
            "{kind: decision_tree}",
            "ids repeat",
        ),
    ],
)
def test_a_bad_job_registers_nothing(workspace, data, model, phrase):
    assert_refused(workspace.train("never", data, model), phrase)
    assert workspace.client.search_registered_models("name = 'never'") == []
    assert mlflow.search_runs(search_all_experiments=True, filter_string="status = 'RUNNING'").empty


def test_all_problems_are_listed_at_once_and_logged_without_values(workspace):
    bad = MEMBERS.drop(columns="region").astype({"age": object})
    bad.loc[1, "id"], bad.loc[2, "outcome"], bad.loc[3, "outcome"], bad.loc[4, "age"] = (
        bad.id[0],
        "SECRET",
        None,
        "SECRET",
    )
    bad.to_csv("bad.csv", index=False)
    ran = workspace.run(f"audit models:/model/1 {FILES} --members bad.csv")
    assert_refused(
        ran,
        "5 problems",
        "no column 'region'",
        "ids repeat in 2 data rows (1, 2)",
        "label in data row 3",
        "empty in data row 4",
        "text in data row 5",
    )
    run = mlflow.search_runs(
        search_all_experiments=True, output_format="list", order_by=["start_time DESC"]
    )[0]
    logged = mlflow.artifacts.load_text(f"{run.info.artifact_uri}/validation.json")
    assert run.info.status == "FAILED"
    assert sum(not rule["success"] for rule in json.loads(logged)["expectations"]) >= 5
    assert not any(value in logged + ran.text for value in ("SECRET", "person-"))


def test_an_unreachable_server_exits_4_and_keeps_the_password(workspace, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and never listening
        monkeypatch.setenv(
            "MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}"
        )
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        for ran in (
            workspace.run(f"audit models:/model/1 {FILES}"),
            workspace.train("away", TABLE, "{kind: decision_tree}"),
        ):
            assert ran.code == 4
            assert "MLFLOW_TRACKING_URI" in ran.text
            assert "hunter2" not in ran.text
            assert "Traceback" not in ran.text
