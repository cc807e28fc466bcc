"""Models that cannot be loaded: behind `mlflow models serve`, and as scores in columns."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import urllib3
from mlflow.models import infer_signature
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from privaudit.audit.schema.errors import InputError, ServiceError
from privaudit.pipelines.registry import endpoint
from privaudit.pipelines.registry.endpoint import Endpoint
from tests.services.servers import HOST, Server, free_port
from tests.support.listener import listening
from tests.support.samples import FEATURES, people, pipeline
from tests.support.sandbox import FILES, QUICK

MEMBERS, OTHERS = people(2500), people(2500, seed=1)
SMOOTH = pipeline(LogisticRegression(), MEMBERS)
TREE = pipeline(DecisionTreeClassifier(min_samples_leaf=2), MEMBERS[:500])
RECIPE = """
from sklearn.linear_model import LogisticRegression
from tests.support.samples import FEATURES, pipeline

def fit(features, labels, seed):
    assert list(features) == FEATURES
    return pipeline(LogisticRegression(), features.assign(outcome=labels))
"""


def write(scores=lambda table: {}, rows=None, columns=("id", *FEATURES, "outcome")):
    for name, table in (("members", MEMBERS[:rows]), ("others", OTHERS[:rows])):
        table[list(columns)].assign(**scores(table)).to_csv(f"{name}.csv", index=False)


def both(model):
    return lambda table: dict(zip(("p_no", "p_yes"), model.predict_proba(table).T, strict=True))


def statuses(ran):
    return {one["check"]: one["status"] for one in ran.result["findings"]}


@pytest.fixture(scope="module")
def served(workspace):
    """Passes a request on to MLflow's own server."""
    signature = infer_signature(MEMBERS[FEATURES], SMOOTH.predict_proba(MEMBERS))
    options = {"signature": signature, "pyfunc_predict_fn": "predict_proba"}
    uri, port = workspace.register("sklearn", "smooth", SMOOTH, **options), free_port()
    words = f"mlflow models serve -m {uri} --env-manager local -h {HOST} -p {port}".split()
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def forward(body):
        headers = {"Content-Type": "application/json"}
        answer = urllib3.request("POST", address, body=body, headers=headers, timeout=60)
        return answer.status, {}, answer.data

    forward.address = address = f"http://{HOST}:{port}/invocations"
    with Server(words, port, workspace.folder / "server.log", env=env):
        yield forward


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr(endpoint, "WAITS", (0.01,) * 4)


def test_a_harmless_endpoint_passes_on_its_answers_and_opens_no_gate(workspace, served):
    write(lambda table: {"email": table.id + "@example.org"})
    workspace.write("recipe.py", RECIPE)
    with listening(served) as (host, seen):
        address = f"http://ann:hunter2@{host}/invocations?key=hunter2"
        ran = workspace.audit(f"{address} {FILES} {QUICK} --recipe recipe.py:fit --batch-size 700")
    assert (ran.code, statuses(ran)) == (0, {"membership": "pass", "stored_records": "not_tested"})
    assert ran.text.index(f"sent to http://{host}/invocations") < ran.text.index("Querying")
    assert "hunter2" not in ran.text + (ran.folder / "report.html").read_text()
    _, *sent = (json.loads(body)["dataframe_split"] for _, body in seen)
    assert {tuple(one["columns"]) for one in sent} == {tuple(FEATURES)}
    assert max(len(one["data"]) for one in sent) == 700
    assert workspace.run("promote models:/smooth/1 --alias production").code == 1
    assert "privaudit.verdict" not in workspace.tags("smooth")


def test_a_busy_server_is_waited_for_and_gets_smaller_batches(served, waits):
    troubles = [(429, {"Retry-After": "1"}, b""), (503, {}, b"")]

    def answer(body):
        too_large = len(json.loads(body)["dataframe_split"]["data"]) > 100
        return troubles.pop() if troubles else (413, {}, b"") if too_large else served(body)

    with listening(answer) as (host, _):
        started, answers = time.monotonic(), Endpoint(f"http://{host}/invocations")(OTHERS[:333])
    assert time.monotonic() - started > 1
    assert np.allclose(answers, SMOOTH.predict_proba(OTHERS[:333]), rtol=1e-12)


def test_a_refusal_does_not_repeat_the_records_that_mlflow_quotes(served):
    with pytest.raises(InputError, match="HTTP 400") as refused:
        Endpoint(served.address)(pd.DataFrame({"name": ["Ann Example"] * 2}))
    assert "Ann" not in str(refused.value)


def test_a_slow_server_is_given_up_on_and_then_left_alone(waits):
    with listening(lambda _: time.sleep(0.5) or (200, {}, b"[]")) as (host, seen):
        slow = Endpoint(f"http://{host}/invocations", seconds=0.1)
        for _ in range(2):
            with pytest.raises(ServiceError, match="--request-timeout"):
                slow(OTHERS[:5])
        assert len(seen) == 3


@pytest.mark.parametrize("status", [302, 307])
def test_records_follow_no_redirect(workspace, served, status):
    write(rows=100)
    with listening(served) as (elsewhere, followed):
        moved = status, {"Location": f"http://{elsewhere}/invocations"}, b""
        with listening(lambda body: moved if b"north" in body else served(body)) as (host, _):
            ran = workspace.audit(f"http://{host}/invocations {FILES}")
    assert (ran.code, "redirect" in ran.text, followed) == (4, True, [])


def test_a_leaky_endpoint_fails_and_gets_its_own_token_alone(workspace, monkeypatch):
    def answer(body):
        table = pd.DataFrame(**json.loads(body)["dataframe_split"]).reindex(columns=FEATURES)
        scores = pd.DataFrame(both(TREE)(table.astype({"region": object}))).to_dict("records")
        return 200, {}, json.dumps({"predictions": scores}).encode()

    write(rows=500)
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "of-mlflow")
    monkeypatch.setenv(endpoint.TOKEN, "ours")
    with listening(answer) as (host, seen):
        ran = workspace.audit(f"http://{host}/invocations {FILES} --attacks loss --workers 1")
    assert ran.code == 1
    assert {headers["Authorization"] for headers, _ in seen} == {"Bearer ours"}


def test_harmless_scores_pass_and_never_reach_the_recipe(workspace):
    write(lambda table: both(SMOOTH)(table) | {"decision": SMOOTH.predict(table)})
    workspace.write("recipe.py", RECIPE)
    line = f"columns:p_yes {FILES} {QUICK} --recipe recipe.py:fit"
    ran = workspace.audit(line)
    assert (ran.code, statuses(ran)["stored_records"]) == (0, "not_tested")
    assert "no features: p_no, decision" in ran.text
    assert workspace.audit(f"{line} --checks membership,stored_records").code == 3


def test_leaky_scores_fail_and_are_not_asked_about_changed_records(workspace):
    write(both(TREE), rows=500)
    more = "--attacks learned,noise,ml_leaks_3 --checks membership,attribute --sensitive region"
    ran = workspace.audit(f"columns:p_no,p_yes {FILES} {QUICK} {more}")
    assert statuses(ran) == {"membership": "fail", "attribute": "not_tested"}
    attacks = {one["name"]: one for one in ran.finding["attacks"]}
    assert {name for name in attacks if attacks[name].get("not_tested")} == {"noise", "ml_leaks_3"}
    assert attacks["blind"]["metrics"]["auc"]["low"] < 0.5


def test_a_further_column_is_attacked_and_decisions_or_bare_scores_only_fail(workspace):
    def with_distance(table):
        distance = np.random.default_rng(len(table.id[0]) + table.age[0]).random(len(table))
        return both(SMOOTH)(table) | {"distance": distance * ~table.id.isin(MEMBERS.id)}

    line = f"{FILES} --attacks loss --workers 1"
    write(with_distance, rows=500)
    ran = workspace.audit(f"columns:p_no,p_yes,distance {line}")
    assert (ran.code, "distance" in ran.finding["reason"]) == (1, True)
    write(both(TREE), rows=500, columns=["id", "outcome"])
    assert workspace.audit(f"columns:p_no,p_yes {line}").code == 1
    write(lambda table: {"decision": SMOOTH.predict(table)}, rows=500)
    ran = workspace.audit(f"columns:decision {line}")
    assert (ran.code, "only decisions" in ran.finding["reason"]) == (3, True)


def test_every_problem_with_the_columns_is_listed(workspace):
    write(rows=100)
    ran = workspace.audit(f"columns:savings,outcome,score {FILES}")
    assert (ran.code, "5 problems" in ran.text) == (2, True)


def test_erased_people_are_not_sent(workspace, served):
    write(lambda table: {"hours": table.hours.mask(table.id == MEMBERS.id[0], 123.456)}, rows=200)
    data = "{path: members.csv, label: outcome, id: id}"
    assert workspace.train("own", data, "{kind: logistic_regression}").code == 0
    workspace.write("ids.txt", "\n".join(MEMBERS.id[:5]))
    workspace.run("erase own --ids ids.txt --case A-1 --received 2024-01-01 --open-only")
    with listening(served) as (host, seen):
        ran = workspace.audit(f"http://{host}/invocations {FILES} --attacks loss --workers 1")
    assert "5 records of erased people" in ran.text
    assert len(seen) > 1
    assert not any(b"123.456" in body for _, body in seen)
