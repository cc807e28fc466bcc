"""A full disk, Ctrl-C, and two audits at once. A server that goes away is in tests/services."""

import os
import signal
from pathlib import Path

import mlflow
import pytest
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

from privaudit.pipelines.registry import versions
from privaudit.pipelines.registry.latest import latest_result
from privaudit.pipelines.registry.versions import VersionRef
from tests.support.samples import people, pipeline
from tests.support.sandbox import FILES, client

TABLE, QUICK = people(400), f"{FILES} --attacks learned --references 2 --workers 1 --skip-advisory"


@pytest.fixture(scope="module", autouse=True)
def files(workspace):
    TABLE.to_csv("members.csv", index=False)
    people(400, seed=1).to_csv("others.csv", index=False)


def running():
    return len(mlflow.search_runs(search_all_experiments=True, filter_string="status = 'RUNNING'"))


def tree(workspace, name):
    return workspace.register("sklearn", name, pipeline(DecisionTreeClassifier(), TABLE))


@pytest.mark.parametrize("where", ["os.fsync", "mlflow.MlflowClient.log_artifacts"])
def test_a_full_disk_is_named_and_leaves_nothing_half_done(workspace, monkeypatch, where):
    def full(*given):
        Path("/dev/full").write_bytes(b"0")

    uri = tree(workspace, where)
    with monkeypatch.context() as patch:
        patch.setattr(where, full)
        ran = workspace.audit(f"{uri} {QUICK} --fresh")
    assert (ran.code, "disk is full" in ran.text, "Traceback" in ran.text) == (4, True, False)
    assert (running(), workspace.tags(where), list(Path("home").rglob("*.part"))) == (0, {}, [])
    assert workspace.audit(f"{uri} {QUICK}").code == 1


class Interrupted(MLPClassifier):
    """Its parent takes Ctrl-C as the end of training."""

    def _backprop(self, *given):
        if "PRESS" in os.environ:
            signal.raise_signal(signal.SIGINT)
        return super()._backprop(*given)


@pytest.mark.filterwarnings("ignore")
def test_ctrl_c_stops_an_audit_and_caches_no_half_trained_reference(workspace, monkeypatch):
    uri = workspace.register("sklearn", "net", pipeline(Interrupted(max_iter=5), TABLE))
    before = sorted(Path("home/references").iterdir())
    monkeypatch.setenv("PRESS", "1")
    assert workspace.audit(f"{uri} {QUICK}").code == 130
    assert (running(), workspace.tags("net")) == (0, {})
    assert sorted(Path("home/references").iterdir()) == before


def test_an_audit_that_is_overtaken_leaves_the_newer_one_s_tags(workspace, monkeypatch):
    uri, real, later = tree(workspace, "both"), VersionRef.set_tag, []

    def overtaken(self, key, value):
        real(self, key, value)
        if not later:  # between the run's id and its verdict
            words = f"privaudit audit {uri} {FILES} --checks stored_records".split()
            later.append(workspace.shell(*words))

    monkeypatch.setattr(VersionRef, "set_tag", overtaken)
    first = workspace.audit(f"{uri} {QUICK}")
    tags, newest = workspace.tags("both"), latest_result(versions.resolve(client(), uri))
    assert (first.code, later[0].code, running()) == (1, 0, 0)
    assert (tags["privaudit.run_id"], tags["privaudit.verdict"]) == (newest.run_id, "pass")
