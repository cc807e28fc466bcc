"""Runs, and what is logged to them."""

import hashlib
import re
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlflow
from filelock import FileLock, Timeout
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.tracking.context.registry import resolve_tags
from sqlalchemy.exc import SQLAlchemyError

from privaudit.audit.schema.errors import (
    InputError,
    InvalidData,
    ServiceError,
    is_disk_full,
    without_credentials,
)
from privaudit.pipelines.registry.servers import GAVE_UP
from privaudit.pipelines.registry.tags import KIND_TAG, OWNER_TAG
from privaudit.pipelines.state.client import Client
from privaudit.pipelines.state.workspace import Workspace

EXPERIMENT = "privaudit"
BRIEF = ("audit", "verify", "erasure")  # runs that are opened only to take a finished result
VALIDATION_LOG = "validation.json"
SERVICE_LIBRARIES = ("boto3", "botocore", "requests", "urllib3", "psycopg2")


def is_refusal(error: BaseException) -> bool:
    """Whether MLflow, its database or its artifact storage did not do as asked."""
    library = type(error).__module__.partition(".")[0]
    return isinstance(error, MlflowException | SQLAlchemyError) or library in SERVICE_LIBRARIES


@contextmanager
def service(address: str) -> Iterator[None]:
    """Turn MLflow's failures into ours."""
    try:
        yield
    except Exception as error:
        if is_disk_full(error) or not is_refusal(error):
            raise
        where, text = without_credentials(address), without_credentials(str(error))
        if getattr(error, "error_code", None) == "INVALID_PARAMETER_VALUE":
            raise InputError(f"MLflow refused: {text}") from error
        cause = "It did not answer" if GAVE_UP in text else text.strip().partition("\n")[0][:300]
        raise ServiceError(
            f"MLflow at {where} could not be used: {cause}. Check MLFLOW_TRACKING_URI, that the "
            "server is running, and your credentials."
        ) from error


@dataclass(frozen=True)
class OpenRun:
    client: Client
    id: str

    def log_dict(self, content: dict[str, Any], name: str) -> None:
        self.client.log_dict(self.id, content, name)

    def log_metrics(
        self, figures: Mapping[str, float], step: int = 0, model_id: str | None = None
    ) -> None:
        now = int(time.time() * 1000)
        metrics = [Metric(name, value, now, step, model_id) for name, value in figures.items()]
        self.client.log_batch(self.id, metrics)

    def log_parameters(self, prefix: str, values: Mapping[str, Any]) -> None:
        """Log under a prefix, since `mlflow run` has logged its own, and none can be repeated."""
        given = ((name, value) for name, value in values.items() if value not in (None, [], {}))
        # A name may be that of a user's step or file, with characters that MLflow refuses.
        named = {re.sub(r"[^\w .-]", "_", f"{prefix}.{k}")[:250]: str(v) for k, v in given}
        self.client.log_batch(self.id, params=[Param(*pair) for pair in named.items()])

    def set_tags(self, tags: Mapping[str, str]) -> None:
        self.client.log_batch(self.id, tags=[RunTag(*pair) for pair in tags.items()])

    @contextmanager
    def active(self) -> Iterator[None]:
        """Makes it the run that a recipe's own calls of MLflow log to."""
        if self.client.tracking_uri != mlflow.get_tracking_uri() or mlflow.active_run():
            yield
            return
        mlflow.start_run(self.id)
        try:
            yield
        finally:
            mlflow.end_run("RUNNING")


@contextmanager
def run(workspace: Workspace, name: str, kind: str, again: str | None = None) -> Iterator[OpenRun]:
    """Open a run, or go on with the run `again`, or with the one that `mlflow run` made."""
    close_abandoned(workspace)
    client, given = workspace.client, workspace.given_runs
    mark = workspace.store.home / "runs" / f"{_server(workspace)}-{uuid.uuid4().hex}"
    brief = kind in BRIEF and not given  # a closed run takes logs too, and cannot get stuck
    with FileLock(f"{mark}.lock"):
        mark.touch()
        tags = {OWNER_TAG: mark.name} | ({} if again else {KIND_TAG: kind})
        if run_id := again or (given and given.pop()):
            client.update_run(run_id, "RUNNING", None if again else name)
            OpenRun(client, run_id).set_tags(tags)
        else:
            made = client.create_run(_experiment(workspace), None, resolve_tags(tags), name)
            run_id = str(made.info.run_id)
        status = "FAILED"
        try:
            if brief:
                client.set_terminated(run_id, "KILLED")
            yield OpenRun(client, run_id)
            status = "FINISHED"
        finally:
            client.set_terminated(run_id, status)
            _unmark(mark)


@contextmanager
def logging_invalid_data(workspace: Workspace, name: str, kind: str) -> Iterator[None]:
    """If data fails validation, leave a failed run with the outcome, and nothing else."""
    try:
        yield
    except InvalidData as error:
        with run(workspace, name, kind) as failed:
            failed.log_dict(error.outcome, VALIDATION_LOG)
            raise


def close_abandoned(workspace: Workspace) -> None:
    """End the runs of commands that were killed or lost their server: nobody holds their mark."""
    for mark in (workspace.store.home / "runs").glob(f"{_server(workspace)}-{'?' * 32}"):
        with suppress(Timeout), FileLock(f"{mark}.lock", timeout=0):
            unfinished = f"tags.`{OWNER_TAG}` = '{mark.name}' and attributes.status = 'RUNNING'"
            for found in workspace.client.runs(unfinished):
                if found.info.lifecycle_stage == "active":
                    workspace.client.set_terminated(found.info.run_id, "KILLED")
            _unmark(mark)


def _server(workspace: Workspace) -> str:
    return hashlib.sha256(without_credentials(workspace.tracking_uri).encode()).hexdigest()[:16]


def _experiment(workspace: Workspace) -> str:
    client, name = workspace.client, workspace.experiment_name or EXPERIMENT
    if workspace.experiment_id and not workspace.experiment_name:
        return workspace.experiment_id
    if client.get_experiment_by_name(name) is None:
        with suppress(MlflowException):  # another process may have been quicker
            client.create_experiment(name)
    found = client.get_experiment_by_name(name)
    if found is None or found.lifecycle_stage != "active":
        raise InputError(
            f"The experiment {name!r} is deleted, or cannot be created. Restore it, or name "
            "another in MLFLOW_EXPERIMENT_NAME."
        )
    return str(found.experiment_id)


def _unmark(mark: Path) -> None:
    for path in (mark, Path(f"{mark}.lock")):
        with suppress(OSError):  # Windows keeps a file that is locked
            path.unlink()
