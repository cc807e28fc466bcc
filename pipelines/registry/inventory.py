"""MLflow's runs, logged models and files, each fetched once for a command."""

import logging
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from mlflow.entities import LoggedModel
from mlflow.utils.mlflow_tags import MLFLOW_DATASET_CONTEXT, MLFLOW_PARENT_RUN_ID

from privaudit.audit.schema.errors import described
from privaudit.pipelines.registry import locations, mlflow_workspaces
from privaudit.pipelines.registry.locations import Files
from privaudit.pipelines.registry.tags import KIND_TAG, WEIGHTS_TAG
from privaudit.pipelines.state.client import Client, every

log = logging.getLogger("privaudit")
LISTINGS_AT_ONCE = 8


@dataclass(frozen=True)
class ListedRun:
    id: str
    experiment: str
    root: str  # the location of its artifacts
    started: int
    parent: str | None
    is_ours: bool
    weights: str | None  # the location that its lineage is of
    models: list[str]  # the ids of those that it logged
    datasets: frozenset[str]  # MLflow's digests of those that it says it trained on

    @classmethod
    def of(cls, run: Any) -> "ListedRun":
        tags = run.data.tags
        return cls(
            id=run.info.run_id,
            experiment=run.info.experiment_id,
            root=locations.plain(run.info.artifact_uri),
            started=run.info.start_time or 0,
            parent=tags.get(MLFLOW_PARENT_RUN_ID),
            is_ours=KIND_TAG in tags,
            weights=tags.get(WEIGHTS_TAG),
            models=[one.model_id for one in run.outputs.model_outputs] if run.outputs else [],
            datasets=frozenset(
                one.dataset.digest
                for one in run.inputs.dataset_inputs
                if any(
                    tag.key == MLFLOW_DATASET_CONTEXT and tag.value.startswith("train")
                    for tag in one.tags
                )
            ),
        )


@dataclass
class Inventory:
    """What MLflow holds. Deleted experiments and runs are included, since their files stay."""

    client: Client
    _listings: dict[str, Files | None] = field(default_factory=dict)
    _locations: dict[tuple[object, ...], str] = field(default_factory=dict)

    def roots(self) -> dict[str, str]:
        """The location of each experiment's artifacts."""
        found = self.client.experiments()
        return {one.experiment_id: locations.plain(one.artifact_location) for one in found}

    def runs_of(self, kind: str | None) -> list[ListedRun]:
        """Fetch the runs of one kind of ours, or all runs, as they are now."""
        wanted = "" if kind is None else f"tags.`{KIND_TAG}` = '{kind}'"
        return [ListedRun.of(run) for run in self.client.runs(wanted)]

    @cached_property
    def runs(self) -> dict[str, ListedRun]:
        return {run.id: run for run in self.runs_of(None)}

    @cached_property
    def logged_models(self) -> list[LoggedModel]:
        ids = list(self.roots())
        return every(self.client.search_logged_models, ids) if ids else []

    def location_of(self, version: Any) -> str:
        """Where a version's files are. It never moves, but a deleted model's numbers recur."""
        name, number = version.name, str(version.version)
        key = (mlflow_workspaces.current(), name, number, version.creation_timestamp)
        if key not in self._locations:
            self._locations[key] = locations.of_version(self.client, name, number)
        return self._locations[key]

    def files(self, location: str) -> Files | None:
        """The files at a location, or None if it cannot be listed."""
        if location not in self._listings:
            try:
                self._listings[location] = locations.files(self.client, location)
            except Exception as error:  # each store's library has errors of its own
                log.debug("A folder cannot be listed: %s", described(error))
                self._listings[location] = None
        return self._listings[location]

    def list_ahead(self, places: Iterable[str]) -> None:
        with ThreadPoolExecutor(LISTINGS_AT_ONCE) as pool:
            list(pool.map(self.files, set(places)))

    def forget(self, location: str) -> None:
        """Drop the listings of a location whose files are changing."""
        self._listings = {
            at: found
            for at, found in self._listings.items()
            if not (location.startswith(at) or at.startswith(location))
        }
