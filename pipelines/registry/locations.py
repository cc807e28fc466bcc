"""Where a model's files really are, and deleting them. MLflow's own deletions leave them."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import mlflow
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.runs_artifact_repo import RunsArtifactRepository
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from privaudit.audit.errors import without_credentials


@contextmanager
def unless_missing() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise


def key_of(location: str) -> str:
    """Names the place in a search, whatever characters it has."""
    return hashlib.sha256(location.encode()).hexdigest()[:32]


def plain(uri: str) -> str:
    """One spelling for each place."""
    if is_local_uri(uri, is_tracking_or_registry_uri=False):
        return str(Path(local_file_uri_to_path(uri)).resolve())
    return without_credentials(uri).rstrip("/")


def of_logged_model(model_id: str) -> str:
    return plain(mlflow.MlflowClient().get_logged_model(model_id).artifact_location)


def of_version(name: str, number: str) -> str:
    client = mlflow.MlflowClient()
    uri = client.get_model_version_download_uri(name, number)
    if not RunsArtifactRepository.is_runs_uri(uri):
        return plain(uri)
    run_id, path = RunsArtifactRepository.parse_runs_uri(uri)
    try:
        outputs = client.get_run(run_id).outputs
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return str(uri)
    # Such a URI may also name a logged model of the run, which is kept apart from it.
    for output in outputs.model_outputs if outputs else ():
        with unless_missing():
            if client.get_logged_model(output.model_id).name == path:
                return of_logged_model(output.model_id)
    return plain(RunsArtifactRepository.get_underlying_uri(uri))


def model_id(location: str) -> str | None:
    return found[1] if (found := re.search(r"/models/(m-\w+)/artifacts$", location)) else None


def exists(location: str) -> bool:
    if Path(location).is_absolute():
        return Path(location).is_file() or any(path.is_file() for path in Path(location).rglob("*"))
    return not location.startswith("runs:") and bool(
        get_artifact_repository(location).list_artifacts()
    )


def is_a_model_of_the_store(location: str) -> bool:
    """Any folder can be registered, also one of the user's own with other things in it."""
    roots = (plain(one.artifact_location) for one in mlflow.search_experiments(ViewType.ALL))
    if not any(location.startswith(f"{root}/") for root in roots):
        return False
    listed = get_artifact_repository(location).list_artifacts()
    return model_id(location) is not None or "MLmodel" in (found.path for found in listed)


def delete(location: str) -> None:
    parent, _, name = location.rpartition("/")
    get_artifact_repository(parent).delete_artifacts(name)


def fetch(root: str, name: str, folder: Path) -> Path | None:
    """The folder `name` under `root`: in place if that is on this machine, or else as a copy."""
    if not exists(location := f"{plain(root)}/{name}"):
        return None
    if Path(location).is_absolute():
        return Path(location)
    folder.mkdir(parents=True, exist_ok=True)
    return Path(get_artifact_repository(root).download_artifacts(name, str(folder)))


def listing(location: str) -> str:
    """A digest of the names and sizes of the files there, and of their times if they are local."""
    if (folder := Path(location)).is_absolute():
        files = ((path, path.stat()) for path in folder.rglob("*") if path.is_file())
        found = [(str(path), stat.st_size, stat.st_ctime_ns) for path, stat in files]
    else:
        found, waiting, repository = [], [""], get_artifact_repository(location)
        while waiting:
            for one in repository.list_artifacts(waiting.pop() or None):
                waiting += [one.path] * one.is_dir
                found.append((f"{location}/{one.path}", one.file_size or 0, 0))
    return key_of(repr(sorted(found)))
