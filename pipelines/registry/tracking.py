"""Runs, and what is logged to them."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import Any

import mlflow
from filelock import FileLock, Timeout
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from privaudit.audit.schema.errors import (
    InputError,
    InvalidData,
    ServiceError,
    is_disk_full,
    without_credentials,
)
from privaudit.pipelines.state.overrides import changed
from privaudit.pipelines.state.store import private_home

EXPERIMENT = "privaudit"
CHOSEN_BY_USER = ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID", "MLFLOW_EXPERIMENT_NAME")
BRIEF = ("audit", "verify", "erasure")  # runs that are opened only to take a finished result
OWNER_TAG = "privaudit.owner"
# The settings of MLflow and of ours, but not those that say only how much MLflow talks.
SETTING = re.compile(r"_?(MLFLOW|PRIVAUDIT)_(?!.*(TELEMETRY|LOGGING|PROGRESS_BAR|PRINTING))")
SERVICE_LIBRARIES = ("boto3", "botocore", "requests", "urllib3", "psycopg2")


def is_refusal(error: BaseException) -> bool:
    """Whether MLflow, its database or its artifact storage did not do as asked."""
    library = type(error).__module__.partition(".")[0]
    return isinstance(error, MlflowException | SQLAlchemyError) or library in SERVICE_LIBRARIES


@contextmanager
def service() -> Iterator[None]:
    """Turns MLflow's failures into ours."""
    try:
        yield
    except Exception as error:
        if is_disk_full(error) or not is_refusal(error):
            raise
        where, text = (
            without_credentials(mlflow.get_tracking_uri()),
            without_credentials(str(error)),
        )
        if getattr(error, "error_code", None) == "INVALID_PARAMETER_VALUE":
            raise InputError(f"MLflow refused: {text}") from error
        cause = (
            "It did not answer"
            if "Max retries exceeded" in text
            else text.strip().partition("\n")[0][:300]
        )
        raise ServiceError(
            f"MLflow at {where} could not be used: {cause}. Check MLFLOW_TRACKING_URI, that the "
            "server is running, and your credentials."
        ) from error


@contextmanager
def run(name: str, kind: str, again: str | None = None) -> Iterator[str]:
    """Under `mlflow run`, this is the run that MLflow made. `again` names a run to go on with."""
    close_abandoned()
    mark = private_home() / "runs" / f"{_server()}-{uuid.uuid4().hex}"
    brief = kind in BRIEF and "MLFLOW_RUN_ID" not in os.environ
    with FileLock(f"{mark}.lock"):
        mark.touch()
        if again is not None:
            active = mlflow.start_run(again, tags={OWNER_TAG: mark.name})
        else:
            experiment = None if any(map(os.environ.get, CHOSEN_BY_USER)) else _own_experiment()
            tags = {"privaudit.kind": kind, OWNER_TAG: mark.name}
            active = mlflow.start_run(experiment_id=experiment, run_name=name, tags=tags)
        status = "FAILED"
        try:
            if brief:  # a closed run takes logs too, and cannot get stuck
                mlflow.MlflowClient().set_terminated(active.info.run_id, "KILLED")
            yield active.info.run_id
            status = "FINISHED"
        finally:
            mlflow.end_run(status)
            _unmark(mark)


def close_abandoned() -> None:
    """A run whose command was killed, or lost its server, has left a mark that nobody holds."""
    for mark in (private_home() / "runs").glob(f"{_server()}-{'?' * 32}"):
        with suppress(Timeout), FileLock(f"{mark}.lock", timeout=0):
            unfinished = f"tags.`{OWNER_TAG}` = '{mark.name}' and attributes.status = 'RUNNING'"
            for found in mlflow.search_runs(
                None, unfinished, output_format="list", search_all_experiments=True
            ):
                mlflow.MlflowClient().set_terminated(found.info.run_id, "KILLED")
            _unmark(mark)


def _unmark(mark: Path) -> None:
    for path in (mark, Path(f"{mark}.lock")):
        with suppress(OSError):  # Windows keeps a file that is locked
            path.unlink()


def _server() -> str:
    return hashlib.sha256(without_credentials(mlflow.get_tracking_uri()).encode()).hexdigest()[:16]


@contextmanager
def own_registry(folder: Path) -> Iterator[None]:
    """For a demonstration: a registry, a private store and a key that touch none of the user's."""
    address = f"sqlite:///{folder.resolve()}/mlflow.db"
    variables = {
        **dict.fromkeys(filter(SETTING.match, os.environ)),
        "MLFLOW_TRACKING_URI": address,
        "MLFLOW_REGISTRY_URI": address,
        "PRIVAUDIT_HOME": str(folder.resolve() / "home"),
    }
    with changed(os.environ, variables), chdir(folder):
        if {mlflow.get_tracking_uri(), mlflow.get_registry_uri()} != {address}:
            raise InputError("This process has set MLflow's address. Run the demo from a shell.")
        yield


def _own_experiment() -> str:
    client = mlflow.MlflowClient()
    if client.get_experiment_by_name(EXPERIMENT) is None:
        with suppress(MlflowException):  # another process may have been quicker
            client.create_experiment(EXPERIMENT)
    found = client.get_experiment_by_name(EXPERIMENT)
    if found is None or found.lifecycle_stage != "active":
        raise InputError(
            f"The experiment {EXPERIMENT!r} is deleted, or cannot be created. Restore it, or name "
            "another in MLFLOW_EXPERIMENT_NAME."
        )
    return str(found.experiment_id)


@contextmanager
def logging_invalid_data(name: str, kind: str) -> Iterator[None]:
    """Data that fails validation leaves a failed run with the outcome, and nothing else."""
    try:
        yield
    except InvalidData as error:
        with run(name, kind):
            mlflow.log_dict(error.outcome, "validation.json")
            raise


def log_parameters(prefix: str, values: Mapping[str, Any]) -> None:
    """Prefixed, since `mlflow run` has logged its own, and a parameter cannot be logged twice."""
    mlflow.log_params(
        {f"{prefix}.{name}": value for name, value in values.items() if value not in (None, [], {})}
    )
