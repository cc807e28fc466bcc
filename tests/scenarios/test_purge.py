"""Which weights a purge finds, which it takes, and which it must leave."""

import shutil
from pathlib import Path

import mlflow
import pytest
from mlflow.store.artifact.artifact_repository_registry import _artifact_repository_registry
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

from privaudit.pipelines.commands.erase import purge as purging
from privaudit.pipelines.registry import locations
from tests.support.office import (
    DATA,
    MEMBERS,
    OTHERS,
    TABLE,
    delete_rows,
    fitted,
    held,
    loads,
    log,
    numbers,
    purge,
    request,
    request_from_files,
    save,
    start,
    states,
)
from tests.support.sandbox import client

LINEAR = "{kind: logistic_regression}"


@pytest.fixture
def workspace(own_workspace):
    return own_workspace


def upload(folder, name=None, path="model"):
    """As a release job does: the files go among a run's artifacts, and may be registered."""
    with mlflow.start_run() as run:
        mlflow.log_artifacts(str(folder), path)
    location = locations.join(locations.plain(run.info.artifact_uri), path or "")
    if name is not None:
        mlflow.MlflowClient().create_registered_model(name)
        mlflow.MlflowClient().create_model_version(name, location, run.info.run_id)
    return location


def test_the_same_weights_are_found_under_any_name_and_one_shared_file_is_no_copy(workspace):
    client, model = workspace.client, fitted()
    with mlflow.start_run():
        log(model, "m")
    folder = Path(mlflow.artifacts.download_artifacts("models:/m/1", dst_path="download"))
    upload(folder, "released")
    client.set_registered_model_alias("released", "production", 1)
    among_artifacts = upload(folder)
    with mlflow.start_run():
        again = mlflow.sklearn.log_model(
            mlflow.sklearn.load_model("models:/m/1"),
            serialization_format="skops",
            skops_trusted_types=["numpy.dtype"],
            pip_requirements=[],
        )
    with mlflow.start_run():
        softly_deleted = log(model)
    client.delete_logged_model(softly_deleted.model_id)
    save(fitted(OTHERS), "stranger")
    shutil.copy(folder / "requirements.txt", "stranger")
    stranger = upload("stranger", "stranger")
    copies = ["models:/m/1", among_artifacts, again.model_uri, softly_deleted.artifact_path]
    assert all(map(loads, copies))

    case = request_from_files(workspace)
    assert case["affected_versions"] == ["1", "released/1"]
    ran, case = purge(workspace)
    assert (ran.code, states(case, "weights")) == (1, ["in_service"]), ran.text
    assert [uri for uri in copies if loads(uri)] == []
    assert loads("models:/released@production")

    late = upload(folder, "late")  # when the original is gone
    client.delete_registered_model_alias("released", "production")
    ran, case = purge(workspace)
    assert case["state"] == "closed", ran.text
    assert (numbers(workspace, "released"), loads(late), loads(stranger)) == ([], False, True)

    upload(folder, "restored")
    assert "restored version 1" in workspace.run("cases").text
    assert workspace.with_result("cases report --case R-1").result["erasure"]["state"] == "open"


def test_a_version_without_lineage_stays_in_the_case_under_its_other_name(workspace):
    with mlflow.start_run():
        log(fitted(), "m")
    workspace.client.copy_model_version("models:/m/1", "abroad")
    ids = start(workspace, model=LINEAR, version=2)[:1]
    assert request(workspace, ids).result["erasure"]["unknown_versions"] == ["1", "abroad/1"]
    source = locations.of_version(client(), "m", "1")
    workspace.client.delete_model_version("m", 1)
    delete_rows(ids)
    ran, case = purge(workspace)
    assert (case["state"], case["unknown_versions"], loads(source)) == ("open", ["abroad/1"], True)
    workspace.client.delete_model_version("abroad", 1)
    ran, case = purge(workspace)
    assert (case["state"], loads(source)) == ("closed", False), ran.text


def test_lineage_counts_only_for_its_own_weights_and_clears_identical_ones(workspace):
    stump = "{kind: decision_tree, params: {max_depth: 1}}"
    ids = start(workspace, model=LINEAR)[:1]
    delete_rows(ids)
    workspace.train("m", DATA, LINEAR)
    workspace.train("m", DATA, stump)
    TABLE.to_csv("people.csv", index=False)
    first, second, third = (locations.of_version(client(), "m", number) for number in "123")
    shutil.copytree(first, second, dirs_exist_ok=True)  # restored over a clean version
    clean_copy = upload(third, "copy")
    case = request(workspace, ids).result["erasure"]
    assert (case["affected_versions"], case["unknown_versions"]) == (["1", "2"], [])
    delete_rows(ids)
    ran, case = purge(workspace)
    assert (case["state"], loads(third), loads(clean_copy)) == ("closed", True, True), ran.text


def test_a_copy_stays_a_copy_when_it_has_a_lineage_of_its_own(workspace):
    save(fitted(), "saved")
    upload("saved", "m")
    upload("saved", "released")
    MEMBERS.to_csv("members.csv", index=False)
    ran = workspace.run("lineage models:/released/1 --members members.csv --label outcome --id id")
    assert ran.code == 0, ran.text
    workspace.client.set_registered_model_alias("released", "production", 1)
    assert request_from_files(workspace)["affected_versions"] == ["1", "released/1"]
    ran, case = purge(workspace)
    assert (case["state"], states(case, "weights")) == ("open", ["in_service"]), ran.text


def test_a_replacement_that_learned_the_same_keeps_its_files_and_its_lineage(workspace):
    recipe = "from sklearn.dummy import DummyClassifier\n\ndef fit(x, y, seed):\n"
    workspace.write("recipe.py", recipe + "    return DummyClassifier().fit(x[:2], ['no', 'yes'])")
    ids = start(workspace, model="{recipe: 'recipe.py:fit'}")[:1]
    with mlflow.start_run():
        again = log(mlflow.sklearn.load_model("models:/m/1"))
    request(workspace, ids)
    delete_rows(ids)
    ran, case = purge(workspace)
    assert (case["state"], numbers(workspace)) == ("closed", [2]), ran.text
    assert (loads(again.model_uri), held("m", 2, ids)) == (False, [])


@pytest.mark.parametrize("folder", [None, "release"])
def test_a_model_among_a_runs_other_files_loses_only_its_own(workspace, folder):
    save(fitted(), "saved")
    root = Path(upload("saved", "m", path=folder))
    (root / "approvals").mkdir()
    (root / "approvals/signed.txt").write_text("signed")
    own = {str(root / path.name) for path in Path("saved").iterdir()}
    request_from_files(workspace)
    dry, _ = purge(workspace, "")
    assert {line.strip() for line in dry.text.splitlines() if str(root) in line} == own
    ran, case = purge(workspace)
    assert (case["state"], [path.name for path in root.iterdir()]) == ("closed", ["approvals"])
    assert numbers(workspace) == [2], ran.text


def test_nothing_is_taken_that_an_alias_reaches_by_an_outer_folder_or_since_the_listing(
    workspace, monkeypatch
):
    client = workspace.client
    save(fitted(OTHERS), "outer")
    save(fitted(), "outer/inner")
    root = upload("outer", "outer", path=None)
    client.create_registered_model("m")
    client.create_model_version("m", f"{root}/inner")
    client.set_registered_model_alias("outer", "production", 1)
    request_from_files(workspace)
    ran, case = purge(workspace)
    assert (states(case, "weights"), loads("models:/m/1")) == (["in_service"], True), ran.text

    client.delete_registered_model_alias("outer", "production")
    destroy = purging._destroy

    def after_a_release(item, file):
        if item.copy.kind == "weights":
            client.copy_model_version("models:/m/1", "sudden")
        return destroy(item, file)

    monkeypatch.setattr(purging, "_destroy", after_a_release)
    ran, case = purge(workspace)
    assert (ran.code, "has just been registered" in ran.text) == (1, True), ran.text
    assert loads("models:/sudden/1")


@pytest.mark.parametrize("mount_point", [False, True])
def test_what_is_on_a_share_that_is_not_mounted_is_unknown(workspace, mount_point):
    Path("data").mkdir()
    TABLE.to_csv("data/people.csv", index=False)
    ids = start(workspace, model=LINEAR, data=DATA.replace("people", "data/people"))[:1]
    request(workspace, ids)
    for share, kind in ((Path("mlruns"), "weights"), (Path("data"), "source")):
        share.rename("away")
        if mount_point:
            share.mkdir()
        for _ in range(2):  # the first one logs its report to the mount point
            ran, case = purge(workspace)
            assert (case["state"], states(case, kind)) == ("open", ["unseen"]), ran.text
            assert (ran.code, numbers(workspace)) == (1, [1, 2])
        shutil.rmtree(share, ignore_errors=True)
        Path("away").rename(share)
        assert loads("models:/m/1")
    Path("data/people.csv").unlink()  # the folder is empty, but it is the same one
    ran, case = purge(workspace)
    assert (case["state"], numbers(workspace)) == ("closed", [2]), ran.text


def test_a_declaration_covers_what_it_names_and_no_more(workspace):
    with mlflow.start_run():
        log(fitted(), "m")
    request_from_files(workspace)
    for name in ("members.csv", "others.csv"):
        Path(name).write_text("renamed,columns\n1,2\n")
    for more in ("--yes --declare-gone", "--yes --declare-gone ids.txt", "--yes members.csv"):
        assert (workspace.run(f"purge --case R-1 {more}").code, numbers(workspace)) == (2, [1, 2])
    ran, case = purge(workspace, "--yes --declare-gone members.csv")
    assert "Declared gone: The data file" in ran.text
    [left] = case["copies"]
    assert (case["state"], left["what"].endswith("others.csv")) == ("open", True)
    ran, case = purge(workspace, "--yes --declare-gone")
    assert (case["state"], "gone from our training files" in case["answer"]) == ("closed", False)
    assert "For 2 copies we rely on a statement" in case["answer"]


def test_another_workspace_can_neither_purge_nor_lose_what_it_serves(workspace, monkeypatch):
    monkeypatch.setenv("MLFLOW_ENABLE_WORKSPACES", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{workspace.folder}/shared.db")
    shutil.copyfile("mlflow.db", "shared.db")
    for name in ("team", "other"):
        mlflow.create_workspace(name)
    monkeypatch.setenv("MLFLOW_WORKSPACE", "team")
    ids = start(workspace, model=LINEAR)[:1]
    request(workspace, ids)
    delete_rows(ids)
    source = locations.of_version(client(), "m", "1")

    monkeypatch.setenv("MLFLOW_WORKSPACE", "other")
    ran = workspace.run("purge --case R-1 --yes")
    assert (ran.code, "MLFLOW_WORKSPACE to team" in ran.text, loads(source)) == (2, True, True)
    client().create_registered_model("borrowed")
    client().create_model_version("borrowed", source)
    client().set_registered_model_alias("borrowed", "production", 1)

    monkeypatch.setenv("MLFLOW_WORKSPACE", "team")
    ran, case = purge(workspace)
    assert (states(case, "weights"), loads(source)) == (["in_service"], True)
    assert "borrowed version 1 of the workspace other" in ran.text


class Vault(LocalArtifactRepository):
    """A remote store which, like Azure Data Lake, gives MLflow no way to delete."""

    def __init__(self, artifact_uri, **_):
        super().__init__(artifact_uri.removeprefix("vault://"))

    def delete_artifacts(self, artifact_path=None):
        raise NotImplementedError


def test_a_store_that_cannot_delete_is_a_listed_copy(workspace, monkeypatch):
    monkeypatch.setitem(_artifact_repository_registry._registry, "vault", Vault)
    experiment = mlflow.create_experiment("remote", f"vault://{workspace.folder}/vault")
    for table, name in ((MEMBERS, "m"), (OTHERS, "neighbour")):
        with mlflow.start_run(experiment_id=experiment):
            log(fitted(table), name)
    request_from_files(workspace)
    ran, case = purge(workspace)
    assert (ran.code, case["state"], numbers(workspace)) == (1, "open", [1, 2]), ran.text
    assert "cannot delete from this kind of store" in ran.text
    shutil.rmtree(locations.of_version(client(), "m", "1").removeprefix("vault://"))
    ran, case = purge(workspace)
    assert (case["state"], numbers(workspace)) == ("closed", [2]), ran.text


def test_a_served_version_that_was_logged_again_is_replaced_by_the_originals_lineage(workspace):
    ids = start(workspace, model=LINEAR)[:1]
    with mlflow.start_run():
        log(mlflow.sklearn.load_model("models:/m/1"), "m")
    workspace.client.set_registered_model_alias("m", "production", 2)
    ran = request(workspace, ids)
    assert (ran.code, ran.result["erasure"]["affected_versions"]) == (0, ["1", "2"]), ran.text
    workspace.client.set_registered_model_alias("m", "production", 3)
    delete_rows(ids)
    assert (purge(workspace)[1]["state"], numbers(workspace)) == ("closed", [3])
