"""What users have stored still opens, whole. The files are as their formats were first written."""

import json
import shutil
from pathlib import Path

import pytest

from privaudit.pipelines.data.readers.results import read_result
from privaudit.pipelines.state.lineage import Lineage
from privaudit.pipelines.state.pseudonyms import Key
from privaudit.reports.render import render
from tests.erasure.office import DATA, TABLE, TREE, held

STORED, SECRET = Path(__file__).with_name("stored"), "the-key-of-the-stored-files"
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
    assert result.verdict.capitalize() in render(result)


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
