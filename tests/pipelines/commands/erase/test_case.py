"""One request, from its receipt to the closed case. The tests follow each other."""

import re
from pathlib import Path

import pytest

from tests.support.office import (
    DATA,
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

NEVER_CLAIMED = ("complian", "certified", "anonymous", "proved forgotten", "no risk", "complete")


@pytest.fixture(scope="module")
def ids(workspace):
    ids = start(
        workspace,
        model="{kind: mlp, params: {epochs: 4}}",
        more="shards: 2\nslices: 2\naudit: {workers: 1}",
    )[:10]
    workspace.train("m", DATA, TREE)
    workspace.train("m", DATA, "{kind: random_forest, params: {n_estimators: 10}}")
    workspace.client.set_registered_model_alias("m", "production", 2)
    workspace.client.copy_model_version("models:/m/3", "copy")
    workspace.client.set_registered_model_alias("copy", "live", 1)
    workspace.run(
        "audit models:/m/2 --references 2 --attacks lira --workers 1 --scores --out private "
        "--skip-advisory"
    )
    workspace.train("m", DATA, TREE)
    workspace.uris = [
        uri
        for one in workspace.versions("m")
        for uri in (
            f"models:/m/{one.version}",
            one.source,
            f"runs:/{one.run_id}/model",
            workspace.client.get_model_version_download_uri("m", one.version),
        )
    ]
    workspace.client.delete_model_version("m", 4)  # which leaves its weights
    return ids


def test_the_served_version_is_replaced_on_the_evidence_of_the_lineage(workspace, ids):
    ran = request(workspace, ids)
    result, case = ran.result, ran.result["erasure"]
    assert (ran.code, result["kind"], result["verdict"], result["model"]["version"]) == (
        0,
        "erasure",
        "pass",
        "5",
    ), ran.text
    assert (case["state"], case["matched_records"], case["due"]) == ("open", 10, "2025-04-07")
    assert case["affected_versions"] == ["1", "2", "3", "copy/1"]
    assert "little power" in ran.finding["reason"]
    assert ran.finding["facts"]["forgotten_records_scored"] == 10
    assert (case["replacements"][0]["original"], case["replacements"][0]["audit"]) == ("2", "fail")
    assert {copy["kind"] for copy in case["copies"]} == {
        "weights",
        "checkpoints",
        "references",
        "files",
        "source",
    }
    assert held("m", 5, TABLE.id) == held("m", 2, TABLE.id)[10:]
    assert request(workspace, ids).result["model"]["version"] == "5"
    assert numbers(workspace) == [1, 2, 3, 5]
    assert re.search(r"R-1 .*2025-04-07 +OVERDUE", workspace.run("cases").text)


def test_no_accepted_risk_promotes_a_version_that_holds_them(workspace, ids):
    for uri in ("models:/m/3", "models:/copy/1"):
        ran = workspace.run(f"promote {uri} --alias other --accept-risk urgent")
        assert (ran.code, "asked to be erased" in ran.text) == (1, True)


def test_a_purge_leaves_what_is_served_and_says_what_to_promote(workspace, ids):
    assert workspace.run("purge --case R-1").code == 0
    assert numbers(workspace) == [1, 2, 3, 5]
    assert Path("private/scores.csv").exists()
    ran = workspace.with_result("purge --case r-1 --yes")
    assert (ran.code, numbers(workspace)) == (1, [2, 3, 5]), ran.text
    assert "privaudit promote models:/m/5 --alias production" in ran.text
    assert loads("models:/m@production")
    assert loads("models:/copy@live")
    assert not Path("private/scores.csv").exists()
    assert {copy["kind"] for copy in ran.result["erasure"]["copies"]} == {"weights", "source"}


def test_the_case_closes_only_when_the_source_has_lost_the_rows(workspace, ids):
    assert workspace.run("promote models:/m/5 --alias production --accept-risk known").code == 0
    workspace.client.delete_registered_model_alias("copy", "live")
    before = Path("people.csv").read_bytes()
    ran = workspace.with_result("purge --case R-1 --yes")
    assert (ran.code, ran.result["erasure"]["state"]) == (0, "open"), ran.text
    assert "10 matching records" in ran.text
    assert Path("people.csv").read_bytes() == before
    assert workspace.run("cases sign --case R-1 --by Ada").code == 2

    TABLE.assign(id=TABLE.id.replace(ids, [f"renamed-{n}" for n in range(10)])).to_csv(
        "people.csv", index=False
    )
    assert workspace.with_result("purge --case R-1 --yes").result["erasure"]["state"] == "open"
    delete_rows(ids)
    case = workspace.with_result("purge --case R-1 --yes").result["erasure"]
    assert (case["state"], case["copies"], case["matched_records"]) == ("closed", [], 10)
    assert (numbers(workspace), numbers(workspace, "copy")) == ([5], [])
    assert [uri for uri in workspace.uris if loads(uri)] == []
    assert loads("models:/m@production")
    assert "R-1" not in workspace.run("cases").text


def test_the_answer_and_the_sign_off_reach_the_report(workspace, ids):
    assert workspace.run("cases extend --case R-1 --reason Complex").code == 2  # too late
    assert (
        workspace.run(f"cases extend --case R-1 --reason 'For {ids[0]}.' --on 2025-04-01").code == 2
    )
    assert workspace.run("cases extend --case R-1 --reason Complex --on 2025-04-01").code == 0
    assert workspace.run("cases answer --case R-1 --on 2025-06-01").code == 0
    ran = workspace.with_result("cases sign --case R-1 --by '<b>Ada</b>' --pdf")
    case, page = ran.result["erasure"], (ran.folder / "report.html").read_text()
    assert (case["due"], case["answered_on"], case["actions"]) == ("2025-06-05", "2025-06-01", [])
    assert "&lt;b&gt;Ada" in page
    assert "We found 10 records about you" in page
    assert [word for word in NEVER_CLAIMED if word in page.lower()] == []
    assert (ran.folder / "report.pdf").read_bytes().startswith(b"%PDF")
    assert workspace.run(f"report {ran.folder}/result.json --out again").code == 0
    assert Path("again/report.html").read_text() == page

    assert workspace.run(f"cases check --result {ran.folder}/result.json").code == 0
    workspace.write(
        "forged.json", (ran.folder / "result.json").read_text().replace("2025-06-01", "2025-04-01")
    )
    assert workspace.run("cases check --result forged.json").code == 1


def test_no_id_is_left_anywhere(workspace, ids):
    files = [
        path for path in workspace.folder.rglob("*") if path.is_file() and path.name != "ids.txt"
    ]
    assert len(files) > 50
    assert [path for path in files if any(one.encode() in path.read_bytes() for one in ids)] == []


def test_they_stay_erased_on_a_fresh_runner_and_under_another_name(workspace, ids, monkeypatch):
    TABLE.to_csv("people.csv", index=False)
    key = Path("home/key").read_text().strip()
    monkeypatch.setenv("PRIVAUDIT_HOME", str(workspace.folder / "runner"))
    for secret, message in (
        (None, "no key here"),
        ("some-other-key-entirely", "this key is another"),
    ):
        if secret:
            monkeypatch.setenv("PRIVAUDIT_KEY", secret)
        for command in (
            "train m.yaml",
            "audit models:/m/5",
            "promote models:/m/5 --alias x --accept-risk y",
        ):
            ran = workspace.run(command)
            assert (ran.code, message in ran.text) == (2, True)
    assert not Path("runner/key").exists()
    monkeypatch.setenv("PRIVAUDIT_KEY", key)
    assert (
        "10 records of erased people"
        in workspace.train("later", DATA.replace("0.3", "0"), TREE).text
    )
    assert set(TABLE.id) - set(held("later", 1, TABLE.id)) == set(ids)
    without_ids = workspace.train(
        "bare", "{path: people.csv, label: outcome, drop: [id, age]}", TREE
    )
    assert "10 records of erased people" in without_ids.text


@pytest.mark.parametrize(
    "tamper",
    [
        lambda lines: [lines[0].replace("2025-03-05", "2025-04-05"), *lines[1:]],
        lambda lines: lines[:-2],
        lambda lines: [lines[0], *lines[2:]],
        lambda lines: [lines[0], lines[2], lines[1], *lines[3:]],
        lambda lines: [],
    ],
    ids=["changed", "cut short", "one removed", "reordered", "emptied"],
)
def test_tampering_shows(workspace, ids, tamper):
    [path] = histories(workspace)
    whole = path.read_text()
    assert workspace.run("cases check").code == 0
    path.write_text("".join(tamper(whole.splitlines(keepends=True))))
    try:
        checked, purged = workspace.run("cases check"), workspace.run("purge --case R-1 --yes")
    finally:
        path.write_text(whole)
    assert (checked.code, "tampered" in checked.text, purged.code) == (1, True, 2)
