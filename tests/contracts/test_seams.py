"""A new flavor, task or check is one file and one registration, from the audit to the gate."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlflow
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from privaudit.audit.flavors.flavor import FLAVORS
from privaudit.audit.schema.tables import CHECKS, TASKS
from privaudit.pipelines.commands.audit.command import audit
from privaudit.pipelines.config.job import Job
from privaudit.pipelines.config.request import Request
from privaudit.pipelines.state.workspace import Workspace
from tests.conftest import workspace_in
from tests.support.samples import blobs
from tests.toys import flavor

X, Y = blobs(6000, width=4)
COUNTS = np.random.default_rng(0).poisson(np.exp(1 + X[:, 0] / 2))
SETS = "--members in.npz --non-members out.npz --references 4 --workers 1 --skip-advisory"


def save_sets(labels):
    np.savez("in.npz", x=X[:3000], y=labels[:3000])
    np.savez("out.npz", x=X[3000:], y=labels[3000:])
    return X[:3000], labels[:3000]


def promoted(workspace, uri, more=""):
    return workspace.run(f"promote {uri} --alias live {more}")


def report(ran):
    return (ran.folder / "report.html").read_text(encoding="utf-8")


def test_a_new_flavor(workspace, monkeypatch):
    monkeypatch.setitem(FLAVORS, "centroids", "tests.toys.flavor:FLAVOR")
    with mlflow.start_run():
        model = flavor.Centroids.learn(*save_sets(Y))
        mlflow.models.Model.log(None, flavor, "centroids", name="model", model=model)
    ran = workspace.audit(f"{(uri := 'models:/centroids/1')} {SETS} --attacks learned")
    assert (ran.code, ran.finding["facts"]["references_from"]) == (0, "clone"), ran.text
    assert "centroids, probabilities" in report(ran)
    workspace.write("strict.yaml", "membership: {auc: 0.501}")
    assert promoted(workspace, uri, "--policy strict.yaml").code == 1
    assert promoted(workspace, uri).code == 0


def test_a_new_task(workspace, monkeypatch):
    assert workspace.audit(f"models:/any/1 {SETS} --task counts").code == 2
    monkeypatch.setitem(TASKS, "counts", "tests.toys.task:Counts")
    members = save_sets(COUNTS)
    tree, line = (
        workspace.register("sklearn", "counts", model.fit(*members))
        for model in (DecisionTreeRegressor(), PoissonRegressor())
    )
    failed, passed = (workspace.audit(f"{uri} {SETS} --task counts") for uri in (tree, line))
    assert (failed.code, passed.code, passed.result["task"]) == (1, 0, "counts"), passed.text
    assert [one["name"] for one in passed.finding["attacks"]] == ["learned", "loss", "blind"]
    assert passed.result["performance"]["log_likelihood"] < 0
    assert "Model stealing" in report(passed)
    assert [promoted(workspace, uri).code for uri in (tree, line)] == [1, 0]

    workspace.audit(f"{line} {SETS} --task counts --checks membership,stored_records")
    assert "left out: stealing" in promoted(workspace, line).text
    save_sets(-COUNTS)
    assert "a count is negative" in workspace.audit(f"{line} {SETS} --task counts").text


def test_a_new_check(workspace, monkeypatch):
    workspace.write("policy.yaml", "checks: [certainty]\ncertainty: {sure_rate: 20%}")
    assert promoted(workspace, "models:/any/1", "--policy policy.yaml").code == 2
    monkeypatch.setitem(CHECKS, "certainty", "tests.toys.check:CHECK")
    members = save_sets(Y)
    for model, code in ((DecisionTreeClassifier(), 1), (LogisticRegression(), 0)):
        uri = workspace.register("sklearn", "sure", model.fit(*members))
        ran = workspace.audit(f"{uri} {SETS} --policy policy.yaml")
        assert (ran.code, ran.finding["metrics"]["sure_rate"]["limit"]) == (code, 0.2), ran.text
        assert ran.result["coverage"][0]["tested_by"] == ["certainty"]
        assert "Members that it is sure of" in report(ran)
        assert promoted(workspace, uri, "--policy policy.yaml").code == code
    assert "certainty" in json.loads(workspace.run("schema policy").text)["properties"]


@pytest.fixture
def two_registries(tmp_path, empty_database):
    """The same name in each: a model that leaks, and one that does not."""
    found = []
    for name, model in (("a", DecisionTreeClassifier()), ("b", LogisticRegression())):
        (folder := tmp_path / name).mkdir()
        with workspace_in(folder, empty_database) as sandbox:
            sandbox.register("sklearn", "m", model.fit(*save_sets(Y)))
        address = f"sqlite:///{folder}/mlflow.db"
        found.append(
            Workspace.open({"MLFLOW_TRACKING_URI": address, "PRIVAUDIT_HOME": f"{folder}/home"})
        )
    return found


def test_two_audits_of_two_registries_share_a_process(workspace, two_registries):
    save_sets(Y)
    settings = {"attacks": ["learned"], "references": 4, "workers": 1}
    job = Job(data={"members": Path("in.npz"), "non_members": Path("out.npz")}, audit=settings)
    before, request = dict(os.environ), Request(model="models:/m/1", job=job)
    with ThreadPoolExecutor(2) as pool:
        results = [one.result for one in pool.map(audit, [request] * 2, two_registries)]
    assert [result.verdict for result in results] == ["fail", "pass"]
    for result, own in zip(results, two_registries, strict=True):
        assert own.client.get_model_version("m", "1").tags["privaudit.run_id"] == result.run_id
        assert len(list((own.store.home / "references").iterdir())) == 4
    assert two_registries[0].key.fingerprint != two_registries[1].key.fingerprint
    assert {name for name, _ in os.environ.items() ^ before.items() if "MLFLOW" in name} == set()
    assert workspace.versions("m") == []
