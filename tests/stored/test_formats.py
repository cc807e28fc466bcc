"""What users have stored still opens, whole. The files are as their formats were first written."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from privaudit.audit.data.records import Records
from privaudit.audit.fixing.recipe import fixed_own_recipe
from privaudit.audit.flavors.flavor import adapt
from privaudit.audit.schema.fix import Fixed
from privaudit.audit.schema.policy import Policy
from privaudit.audit.schema.result import Result
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.training.recipe import Run
from privaudit.pipelines.config.job import Job
from privaudit.pipelines.data.readers.results import read_result
from privaudit.pipelines.output.stamps import Stamp
from privaudit.pipelines.registry.digests import weights_digest
from privaudit.pipelines.state.lineage import Lineage
from privaudit.pipelines.state.pseudonyms import Key
from privaudit.reports.render import render
from tests.support.office import DATA, TABLE, TREE, held

STORED, SECRET = Path(__file__).parent, "the-key-of-the-stored-files"
ERASED = ["person-0-00000", "person-0-00001"]


def holds(whole, part):
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("kind", ["audit", "unlearning", "erasure"])
def test_a_result_opens_and_renders(kind):
    result = read_result(path := STORED / f"{kind}-1.json")
    assert holds(json.loads(result.to_json()), json.loads(path.read_bytes()))
    assert result.verdict.capitalize() in (page := render(result))
    assert (result.files_verdict, "Not examined" in page) == (None, kind == "audit")


@pytest.mark.parametrize("mapped", [False, True])
def test_a_lineage_knows_its_people(mapped):
    lineage = Lineage.load(STORED / "lineage-1", mapped=mapped)
    assert set(lineage.of("removed")["record"]) == set(Key(SECRET).of_ids(ERASED))
    assert set(lineage.held["record"]) < set(Key(SECRET).of_ids(TABLE.id))
    assert (lineage.manifest.removal.method, lineage.manifest.parent_version) == ("retrain", "1")


def test_a_case_and_the_register_are_intact_and_keep_their_people_out(own_workspace, monkeypatch):
    workspace = own_workspace
    monkeypatch.setenv("PRIVAUDIT_KEY", SECRET)
    shutil.copytree(STORED / "cases-1", "home/cases")
    tags = json.loads((STORED / "register-1.json").read_bytes())
    workspace.client.create_registered_model("privaudit-erasures", tags)
    ran = workspace.run(f"cases check --result {STORED}/erasure-1.json")
    assert (ran.code, "Case R-1: its history is intact" in ran.text) == (0, True)
    assert "2025-04-07" in workspace.run("cases").text
    TABLE.to_csv("people.csv", index=False)
    workspace.train("m", DATA.replace("0.3", "0"), TREE)
    assert set(TABLE.id) - set(held("m", 1, TABLE.id)) == set(ERASED)


@pytest.mark.parametrize(
    ("phrase", "flags", "task", "check"),
    [
        ("a causal language model", (True, False), "language", ["extraction"]),
        ("a graph model", (False, True), "nodes", ["link"]),
        ("sklearn, probabilities", (False, False), None, []),
    ],
)
def test_results_and_stamps_without_a_task_get_theirs(phrase, flags, task, check):
    stored = json.loads((STORED / "audit-1.json").read_bytes())
    stored["provenance"]["facts"]["Model read as"] = phrase
    result = Result.model_validate_json(json.dumps(stored))
    assert (result.task, result.left_out(Policy(checks=["membership"]))) == (task, check)
    stamp = Stamp.of(result, Job(), "", {}).model_dump(mode="json", exclude={"task"})
    stamp |= dict(zip(("language", "graph"), flags, strict=True)) | {"checks": ["membership"]}
    assert Stamp.model_validate_json(json.dumps(stamp)).task == task


def test_a_lineage_keeps_every_section_of_its_job():
    stored = json.loads((STORED / "lineage-1/lineage.json").read_bytes())
    assert holds(Lineage.load(STORED / "lineage-1").manifest.model_dump(mode="json"), stored)


def test_the_digest_of_weights_stays_as_it_is(tmp_path):
    """The gate and the register know weights by it."""
    (tmp_path / "MLmodel").write_text("flavors: {sklearn: {pickled_model: model.pkl}}")
    (tmp_path / "model.pkl").write_bytes(pickle.dumps({"a": np.arange(3.0), "b": ["x", 1]}))
    assert weights_digest(tmp_path)[:16] == "c9944aec842fbb27"


def test_a_lineage_s_fix_trains_as_it_did():
    fixed = Fixed.model_validate_json((STORED / "fixed-1.json").read_bytes())
    members = Records(TABLE[["age", "hours"]], TABLE.outcome.to_numpy())
    model = DecisionTreeClassifier().fit(members.inputs, members.labels)
    target = Classification.of(members.labels).bind(adapt(model), members.inputs)
    tree = fixed_own_recipe(fixed, target, members).fit(members, Run(0)).model.tree_
    assert (tree.max_depth, tree.n_node_samples.any()) == (3, False)
    assert {*tree.threshold[tree.feature == 1] % 1} == {0}
