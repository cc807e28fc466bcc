"""Where a command works: one MLflow registry, one private store, and some cores."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import mlflow

from privaudit.audit.compute.executor import Executor, executor_for
from privaudit.audit.compute.progress import Progress, quiet
from privaudit.audit.schema.settings import Settings
from privaudit.pipelines.state.client import Client
from privaudit.pipelines.state.pseudonyms import Key
from privaudit.pipelines.state.store import Store


@dataclass(frozen=True)
class Workspace:
    """Where a command works. Each is given one, so that several can share a process."""

    tracking_uri: str
    registry_uri: str
    store: Store
    experiment_id: str | None = None  # either is the user's choice
    experiment_name: str | None = None
    given_runs: list[str] = field(default_factory=list)  # `mlflow run` makes our first run
    progress: Progress = quiet
    executor: Executor = field(default_factory=lambda: Executor(1))

    @classmethod
    def open(cls, settings: Mapping[str, str] = os.environ, *, reuse: bool = True) -> Self:
        """Open the workspace that `settings` name, which are spelled as in the environment."""
        tracking = settings.get("MLFLOW_TRACKING_URI") or mlflow.get_tracking_uri()
        usual = mlflow.get_registry_uri() if tracking == mlflow.get_tracking_uri() else tracking
        return cls(
            tracking,
            settings.get("MLFLOW_REGISTRY_URI") or usual,
            Store(settings, reuse=reuse),
            settings.get("MLFLOW_EXPERIMENT_ID"),
            settings.get("MLFLOW_EXPERIMENT_NAME"),
            [*filter(None, [settings.get("MLFLOW_RUN_ID")])],
        )

    @cached_property
    def client(self) -> Client:
        """Made late, since MLflow makes a database as soon as it has a client."""
        return Client(self.tracking_uri, self.registry_uri)

    @property
    def key(self) -> Key:
        return self.store.key

    @contextmanager
    def with_workers(self, settings: Settings) -> Iterator[Self]:
        """The workspace with the cores that the settings ask for, unless those have started."""
        with self.executor if self.executor.started_early else executor_for(settings) as executor:
            yield replace(self, executor=executor)

    @property
    def services(self) -> dict[str, Any]:
        """The cache, executor and progress, as the library takes them."""
        return {"cache": self.store, "executor": self.executor, "progress": self.progress}
