"""Runs, and what is logged to them."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import mlflow
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from privaudit.audit.checks.membership.pictures import best_so_far
from privaudit.audit.errors import InputError, ServiceError
from privaudit.audit.result import Result
from privaudit.pipelines.validation import InvalidData

EXPERIMENT = "privaudit"
CHOSEN_BY_USER = ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID", "MLFLOW_EXPERIMENT_NAME")
OWNER_TAG = "privaudit.owner"
_owner: ContextVar[str | None] = ContextVar("owner", default=None)


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


@contextmanager
def service() -> Iterator[None]:
    """Turns MLflow's failures into ours."""
    try:
        yield
    except (MlflowException, SQLAlchemyError) as error:
        where, text = (
            without_credentials(mlflow.get_tracking_uri()),
            without_credentials(str(error)),
        )
        if getattr(error, "error_code", None) == "INVALID_PARAMETER_VALUE":
            raise InputError(f"MLflow refused: {text}") from error
        cause = (
            "It did not answer" if "Max retries exceeded" in text else text.splitlines()[0][:300]
        )
        raise ServiceError(
            f"MLflow at {where} could not be used: {cause}. Check MLFLOW_TRACKING_URI, that the "
            "server is running, and your credentials."
        ) from error


@contextmanager
def run(name: str, kind: str, again: str | None = None) -> Iterator[str]:
    """Under `mlflow run`, this is the run that MLflow made. `again` names a run to go on with."""
    if again is not None:
        with mlflow.start_run(again):
            yield again
        return
    experiment = None if any(map(os.environ.get, CHOSEN_BY_USER)) else _own_experiment()
    tags = {"privaudit.kind": kind} | ({OWNER_TAG: owner} if (owner := _owner.get()) else {})
    with mlflow.start_run(experiment_id=experiment, run_name=name, tags=tags) as active:
        yield active.info.run_id


@contextmanager
def owning_runs(owner: str) -> Iterator[None]:
    """For a command that holds a lock: any run of the same owner that is still open was killed."""
    unfinished = f"tags.`{OWNER_TAG}` = '{owner}' and attributes.status = 'RUNNING'"
    for found in mlflow.search_runs(
        None, unfinished, output_format="list", search_all_experiments=True
    ):
        mlflow.MlflowClient().set_terminated(found.info.run_id, "KILLED")
    token = _owner.set(owner)
    try:
        yield
    finally:
        _owner.reset(token)


@contextmanager
def own_registry(folder: Path) -> Iterator[None]:
    """For a demonstration: a registry, a private store and a key that touch none of the user's."""
    before, address = dict(os.environ), f"sqlite:///{folder.resolve()}/mlflow.db"
    for name in (*CHOSEN_BY_USER, "PRIVAUDIT_KEY"):
        os.environ.pop(name, None)
    os.environ["MLFLOW_TRACKING_URI"] = os.environ["MLFLOW_REGISTRY_URI"] = address
    os.environ["PRIVAUDIT_HOME"] = str(folder.resolve() / "home")
    try:
        with chdir(folder):
            yield
    finally:
        os.environ.clear()
        os.environ.update(before)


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
            mlflow.log_dict(error.validation.to_log(), "validation.json")
            raise


def log_parameters(prefix: str, values: Mapping[str, Any]) -> None:
    """Prefixed, since `mlflow run` has logged its own, and a parameter cannot be logged twice."""
    mlflow.log_params(
        {f"{prefix}.{name}": value for name, value in values.items() if value not in (None, [], {})}
    )


def log_result(result: Result, run_id: str) -> None:
    points = [(f"cost.{name}", value, 0) for name, value in result.cost]
    points += [
        (f"performance.{name}", value, 0)
        for name, value in result.performance.items()
        if "_class_" not in name
    ]
    studies = {}
    for finding in result.findings:
        for name, estimate in finding.metrics.items():
            key = f"{finding.check}.{name}"
            points += [
                (key, estimate.value, 0),
                (f"{key}.low", estimate.low, 0),
                (f"{key}.high", estimate.high, 0),
            ]
        points += [
            (f"{finding.check}.{name}", value, 0)
            for name, value in finding.facts.items()
            if "epsilon" in name
        ]
        for attack in finding.attacks:
            points += [
                (f"attack.{attack.name}.{name}", found.value, 0)
                for name, found in attack.metrics.items()
            ]
            if attack.trials:
                points += [
                    (f"optuna.{attack.name}.best", best, step)
                    for step, best in enumerate(best_so_far(attack))
                ]
                studies[attack.name] = [trial.model_dump() for trial in attack.trials]
    now = int(result.created.timestamp() * 1000)
    metrics = [
        mlflow.entities.Metric(key, value, now, step)
        for key, value, step in points
        if value is not None
    ]
    mlflow.MlflowClient().log_batch(run_id, metrics=metrics)
    log_parameters("audit", result.provenance.settings)
    mlflow.set_tag("privaudit.verdict", result.verdict)
    if studies:
        mlflow.log_dict({"schema": 1, "studies": studies}, "optuna/trials.json")
