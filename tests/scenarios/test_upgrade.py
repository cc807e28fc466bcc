"""A workspace that release 0.2.0 wrote is carried on by today's code.

A case's history is signed and names absolute paths, so no stored copy could be moved here. The
release is taken from the repository's history instead, and writes the workspace anew.
"""

import json
import shlex
import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path

import mlflow
import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from tests.support.office import held, loads, numbers
from tests.support.samples import FEATURES, digits, people, pipeline
from tests.support.sandbox import FILES, PROJECT

RELEASE = "5e83feb"
MEMBERS, OTHERS = people(2500), people(2500, seed=1)
FIRST, SECOND = MEMBERS.id[3], MEMBERS.id[4]
QUICK = "audit: {attacks: [learned], references: 4, workers: 1}"
REQUEST = "--received 2025-03-05 --job quick.yaml"
KINDS = {
    "table": ("third.csv, label: outcome, id: id", "{kind: mlp, params: {epochs: 2}}"),
    "shards": ("third.csv, label: outcome, id: id", "{kind: decision_tree}\nshards: 2"),
    "images": ("digits.npz", "{kind: lenet, params: {epochs: 2}}"),
}
DRIVER = """
import json, sys
from privaudit.audit import __version__
from privaudit.pipelines.cli import main

assert __version__ == "0.2.0"
codes = []
for words in json.loads(sys.argv[1]):
    try:
        main(words)
    except SystemExit as end:
        codes.append(end.code)
print(json.dumps(codes))
"""


@pytest.fixture(scope="module")
def old(workspace, tmp_path_factory):
    """Case A has its replacement, version 2 of `m`. Case B is only opened."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=PROJECT, capture_output=True)
    if archive.returncode:
        pytest.skip("It needs the repository's history.")
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extractall(release := tmp_path_factory.mktemp("release"), filter="data")
    MEMBERS.to_csv("members.csv", index=False)
    OTHERS.to_csv("others.csv", index=False)
    data = "{path: members.csv, non_members: others.csv, label: outcome, id: id}"
    for name in ("m", "kept"):
        own = data if name == "m" else "{path: others.csv, label: outcome, id: id, holdout: 0.1}"
        workspace.write(
            f"{name}.yaml", f"name: {name}\ndata: {own}\nmodel: {{kind: logistic_regression}}"
        )
    np.savez("digits.npz", x=digits()[0][:400], y=digits()[1][:400])
    for name, (path, model) in KINDS.items():
        workspace.write(f"{name}.yaml", f"name: {name}\ndata: {{path: {path}}}\nmodel: {model}")
    workspace.write("quick.yaml", QUICK)
    workspace.write("a.txt", FIRST)
    workspace.write("b.txt", SECOND)
    people(600, seed=2).to_csv("third.csv", index=False)
    workspace.register("sklearn", "tree", pipeline(DecisionTreeClassifier(), OTHERS))
    lines = {
        "train m.yaml": 0,
        **{f"train {name}.yaml": 0 for name in ("kept", *KINDS)},
        "audit models:/m/1 --job quick.yaml": 0,
        "promote models:/m/1 --alias production": 0,
        f"audit models:/tree/1 {FILES} --members others.csv --non-members third.csv "
        "--job quick.yaml --out tree": 1,
        f"erase m --ids a.txt --case A {REQUEST} --out issued": 0,
        f"erase m --ids b.txt --case B {REQUEST} --open-only": 3,
    }
    commands = json.dumps([shlex.split(line) for line in lines])
    ran = workspace.shell(sys.executable, "-c", DRIVER, commands, env={"PYTHONPATH": str(release)})
    assert json.loads(ran.text.splitlines()[-1])[:-1] == list(lines.values())[:-1], ran.text
    Path("a.txt").unlink()
    Path("b.txt").unlink()
    return workspace


def test_its_cases_and_results_are_intact(old):
    assert old.run("cases check --result issued/result.json").code == 0
    assert old.run("cases").text.count("2025-04-07") == 2
    assert old.run("report tree/result.json").code == 0


def test_its_models_load_with_their_lineage(old):
    assert np.isin(
        mlflow.pyfunc.load_model("models:/kept/1").predict(OTHERS[FEATURES][:5]), ["yes", "no"]
    ).all()
    ran = old.audit("models:/kept/1 --checks stored_records")
    assert (ran.code, ran.result["provenance"]["facts"]["Members"]) == (
        0,
        "checked against lineage",
    )


@pytest.mark.parametrize("name", KINDS)
def test_its_models_answer_as_they_did(old, name):
    then = old.client.get_run(old.tags(name)["privaudit.lineage_run_id"]).data.metrics
    now = old.audit(f"models:/{name}/1 --checks stored_records").result["performance"]
    assert now["loss"] == pytest.approx(then["test_loss"], rel=1e-4)


def test_its_fail_stands_against_the_same_weights_logged_again(old):
    uri = old.register("sklearn", "again", mlflow.sklearn.load_model("models:/tree/1"))
    failed = json.loads(Path("tree/result.json").read_text())["run_id"]
    for _ in range(2):  # the first time tags the old run
        assert failed in old.run(f"promote {uri} --alias live").text


def test_its_pass_needs_a_new_audit(old):
    assert "from release 0.2.0" in old.run("promote models:/m/2 --alias production").text


def test_its_open_cases_are_carried_to_their_end(old):
    assert old.run("erase --pending").code == 0
    assert held("m", 3, [FIRST, SECOND, MEMBERS.id[5]]) == [MEMBERS.id[5]]
    ran = old.run("promote models:/m/3 --alias production")
    assert ran.code == 0, ran.text
    assert old.with_result("purge --case A --yes").result["erasure"]["state"] == "open"
    MEMBERS[~MEMBERS.id.isin([FIRST, SECOND])].to_csv("members.csv", index=False)
    for case in "AB":
        ran = old.with_result(f"purge --case {case} --yes")
        assert (ran.code, ran.result["erasure"]["state"]) == (0, "closed"), ran.text
    assert (numbers(old), loads("models:/m@production"), loads("models:/kept/1")) == (
        [3],
        True,
        True,
    )
    assert old.run("cases check --result issued/result.json").code == 0
