"""A client of one MLflow server or database, whatever the process's own address is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import RLock
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.tracking._model_registry import utils as registry_address
from mlflow.tracking._tracking_service import utils as tracking_address

from privaudit.pipelines.state.overrides import changed

_ADDRESS = RLock()  # MLflow has one address for the whole process


class Client(MlflowClient):
    def __init__(self, tracking_uri: str, registry_uri: str) -> None:
        super().__init__(tracking_uri, registry_uri)
        self.registry_uri = registry_uri

    @contextmanager
    def as_default(self) -> Iterator[None]:
        """Make this the process's address, for the few calls in which MLflow ignores a client's."""
        with (
            _ADDRESS,
            changed(vars(tracking_address), {"_tracking_uri": self.tracking_uri}),
            changed(vars(registry_address), {"_registry_uri": self.registry_uri}),
        ):
            yield

    def repository(self, location: str) -> Any:
        return get_artifact_repository(location, self.tracking_uri, self.registry_uri)

    def experiments(self) -> list[Any]:
        """All experiments, with deleted ones, as in `runs`: deleting either must hide nothing."""
        return every(self.search_experiments, view_type=ViewType.ALL)

    def runs(self, condition: str) -> list[Any]:
        """The runs that meet a condition, the newest first."""
        ids = [one.experiment_id for one in self.experiments()]
        order = ["attributes.start_time DESC"]
        return every(self.search_runs, ids, condition, ViewType.ALL, order_by=order) if ids else []


def every(search: Callable[..., Any], *arguments: Any, **options: Any) -> list[Any]:
    """All the pages of one of a client's searches."""
    found = list(page := search(*arguments, **options))
    while page.token:
        found += (page := search(*arguments, **options, page_token=page.token))
    return found
