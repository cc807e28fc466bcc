"""What works on a server without logged models, and on a registry with Unity Catalog's rules."""

import os
import socket
import sys
from pathlib import Path

import mlflow
import pytest
from mlflow.entities.model_registry.model_version_search import ModelVersionSearch
from mlflow.exceptions import MlflowException
from mlflow.store.artifact import models_artifact_repo
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from mlflow.store.entities import PagedList
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore
from mlflow.tracking._model_registry.utils import _get_store_registry
from sklearn.linear_model import LogisticRegression

from tests.services.servers import HOST, Server, free_port
from tests.support.samples import people, pipeline
from tests.support.sandbox import FILES, QUICK

NAME = "main.risk.income"
WITHOUT_LOGGED_MODELS = """
import sys, flask, mlflow.server
@mlflow.server.app.before_request
def refuse():
    if "logged-models" in flask.request.path:
        flask.abort(404)
mlflow.server.app.run(sys.argv[1], int(sys.argv[2]))
"""


@pytest.fixture
def model(own_workspace):
    """Registered twice from a run's artifacts, as MLflow 2 does. Gives its folder."""
    (table := people(1500)).to_csv("members.csv", index=False)
    people(1500, seed=1).to_csv("others.csv", index=False)
    fitted, client = pipeline(LogisticRegression(), table), own_workspace.client
    mlflow.sklearn.save_model(
        fitted, "saved", serialization_format="cloudpickle", pip_requirements=[]
    )
    run = client.create_run(client.create_experiment("theirs")).info.run_id
    client.log_artifacts(run, "saved", "model")
    client.create_registered_model(NAME)
    for _ in range(2):
        client.create_model_version(NAME, f"runs:/{run}/model", run)
    client.set_registered_model_alias(NAME, "candidate", "2")
    return Path("saved").resolve()


def test_the_gate_works_without_logged_models(own_workspace, model, monkeypatch):
    port, database = free_port(), os.environ["MLFLOW_TRACKING_URI"]
    env = {**os.environ, "_MLFLOW_SERVER_FILE_STORE": database}
    env["_MLFLOW_SERVER_ARTIFACT_ROOT"] = str(own_workspace.folder / "mlruns")
    words = [Path(sys.executable).name, "-c", WITHOUT_LOGGED_MODELS, HOST, str(port)]
    with Server(words, port, own_workspace.folder / "log", env=env):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{HOST}:{port}")
        for line, code in {
            f"lineage models:/{NAME}/2 {FILES}": 0,
            f"audit models:/{NAME}@candidate {FILES} {QUICK}": 0,
            f"promote models:/{NAME}/2 --alias live": 0,
            f"scan {NAME} --workers 1 --checks stored_records": 0,
            f"unlearn models:/{NAME}/2 --fraction 0.1 --method retrain": 2,
        }.items():
            ran = own_workspace.run(line)
            assert ran.code == code, ran.text
    assert "logged models" in ran.text


class Catalog(SqlAlchemyStore):
    """Refuses what Unity Catalog would, and any change."""

    def get_registered_model(self, name):
        if name.count(".") != 2:
            raise MlflowException.invalid_parameter_value("A name has three levels.")
        return super().get_registered_model(name)

    def search_model_versions(self, filter_string=None, *more, **named):
        assert filter_string.startswith("name = ")
        found = super().search_model_versions(filter_string, *more, **named)
        return PagedList([ModelVersionSearch(one.name, one.version, 0) for one in found], None)

    set_model_version_tag = delete_model_version_tag = create_registered_model = None


def test_a_model_of_unity_catalog_is_audited(own_workspace, model, monkeypatch):
    class Files(LocalArtifactRepository):
        model_name, model_version = NAME, "2"

        def __init__(self, artifact_uri, **_):
            assert artifact_uri.rstrip("/") == f"models:/{NAME}/2"
            super().__init__(str(model))

        def download_artifacts(self, path, folder, lineage_header_info):
            return super().download_artifacts(path, folder)

    catalog = Catalog(os.environ["MLFLOW_TRACKING_URI"])
    monkeypatch.setitem(_get_store_registry()._registry, "databricks-uc", lambda **_: catalog)
    monkeypatch.setattr(models_artifact_repo, "UnityCatalogModelsArtifactRepository", Files)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("It called a service."))
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "databricks-uc://emulated")
    ran = own_workspace.audit(f"models:/{NAME}@candidate {FILES} {QUICK}")
    assert ran.code == 0, ran.text
    assert ran.result["model"]["name"] == f"models:/{NAME}/2"
    assert mlflow.get_run(ran.result["run_id"]).data.tags["privaudit.verdict"] == "pass"
