"""A killed erasure, and the demo's erasure, leave nothing where it does not belong."""

import signal
import sys
from pathlib import Path

from tests.support import office

KILLED_WHILE_LOGGING = """
import os, signal, sys
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository as Files
from privaudit.pipelines.cli import main
log = Files.log_artifacts
def dying(self, folder, *rest):
    if os.path.exists(f"{folder}/MLmodel"):
        os.kill(os.getpid(), signal.SIGKILL)
    log(self, folder, *rest)
Files.log_artifacts = dying
main(sys.argv[1:])
"""


def test_a_model_that_was_being_logged_is_in_the_store_and_is_purged(own_workspace):
    asking, system = office.start(own_workspace)[:3], own_workspace.folder / "tmp"
    system.mkdir()
    own_workspace.write("ids.txt", "\n".join(asking))
    words = f"erase m --ids ids.txt --case R-1 --received 2025-03-05 {office.QUICK}".split()
    killed = own_workspace.shell(
        sys.executable, "-c", KILLED_WHILE_LOGGING, *words, env={"TMPDIR": str(system)}
    )
    assert killed.code == -signal.SIGKILL, killed.text
    assert list(system.iterdir()) == []
    left = len(list(Path("home/scratch").rglob("model.skops")))
    assert left >= 2  # the original, and its replacement

    office.request(own_workspace, asking)
    office.delete_rows(asking)
    purged = own_workspace.with_result("purge --case R-1 --yes")
    assert purged.result["erasure"]["state"] == "closed", purged.text
    assert list(Path("home/scratch").iterdir()) == []


def test_the_demo_keeps_out_of_a_team_s_cases_and_settings(own_workspace, monkeypatch):
    (cases := own_workspace.folder / "team").mkdir()
    monkeypatch.setenv("PRIVAUDIT_CASES", str(cases))
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"sqlite:///{own_workspace.folder}/mlflow.db")
    monkeypatch.setenv("MLFLOW_WORKSPACE", "default")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", own_workspace.client.create_experiment("theirs"))
    monkeypatch.setattr("privaudit.pipelines.cli.demo._show_the_gate", lambda *_: [])
    ran = own_workspace.run("demo")
    assert (ran.code, "Case DEMO-1: closed" in ran.text) == (0, True), ran.text
    assert [*cases.iterdir(), *Path("home").glob("*/*"), *Path("home").glob("key")] == []
    assert own_workspace.client.search_registered_models() == []
