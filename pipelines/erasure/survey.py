"""Every folder of weights that the registry has or had, with its versions and its lineage."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException

from privaudit.audit.errors import InputError
from privaudit.pipelines.lineage import Lineage
from privaudit.pipelines.registry import locations, versions

RUNS_WITH_LINEAGE = ("train", "unlearn", "lineage")


@dataclass(frozen=True)
class Live:
    version: versions.Version
    served_as: list[str]  # its aliases, and its stage if that is live

    @property
    def number(self) -> int:
        return int(self.version.number or 0)


@dataclass
class Folder:
    location: str
    live: list[Live] = field(default_factory=list)  # none, if its versions were deleted
    model_id: str | None = None
    lineage_run_id: str | None = None
    lineage: Lineage | None = None

    @property
    def names(self) -> list[str]:
        trained_as = [self.lineage.manifest.job.name or ""] if self.lineage else []
        return list(dict.fromkeys(one.version.name for one in self.live)) or trained_as


def survey(scratch: Path) -> list[Folder]:
    """The oldest first. A lineage that is not on this machine is fetched to `scratch`."""
    served, folders = defaultdict(list), dict[str, Folder]()
    for model in mlflow.search_registered_models():
        for alias, number in model.aliases.items():
            served[model.name, str(number)].append(alias)
    runs = {run.info.run_id: run for run in _runs_with_lineage()}
    for found in sorted(mlflow.search_model_versions(), key=lambda one: one.creation_timestamp):
        name, number = found.name, str(found.version)
        version = versions.Version(f"models:/{name}/{number}", name, number, dict(found.tags))
        location = locations.of_version(name, number)
        folder = folders.setdefault(location, Folder(location))
        stage = [found.current_stage] if found.current_stage in versions.LIVE_STAGES else []
        folder.live.append(Live(version, [*served[name, number], *stage]))
        folder.model_id = folder.model_id or locations.model_id(location)
        run = runs.get(version.tags.get(versions.LINEAGE_TAG, found.run_id))
        if run is not None and (folder.lineage is None or _made(run, location)):
            _attach(folder, run, scratch, version)
    for run in sorted(runs.values(), key=lambda run: run.info.start_time):
        if run.info.run_id in (folder.lineage_run_id for folder in folders.values()):
            continue
        for location in _weights_of(run):  # deleting a version leaves its weights
            folder = folders.get(location) or Folder(
                location, model_id=locations.model_id(location)
            )
            if folder.lineage is None and locations.exists(location):
                _attach(folder, run, scratch)
                folders |= {location: folder} if folder.lineage else {}
    return list(folders.values())


def _runs_with_lineage() -> list[Any]:
    experiments = [one.experiment_id for one in mlflow.search_experiments(ViewType.ALL)]
    return [
        run
        for kind in RUNS_WITH_LINEAGE
        for run in mlflow.search_runs(
            experiments, f"tags.`privaudit.kind` = '{kind}'", ViewType.ALL, output_format="list"
        )
    ]


def _weights_of(run: Any) -> list[str]:
    if (noted := run.data.tags.get(versions.WEIGHTS_TAG)) is not None:
        return [noted]
    found = []
    for output in mlflow.get_run(run.info.run_id).outputs.model_outputs:  # type: ignore[union-attr]
        with suppress(MlflowException):
            found.append(locations.of_logged_model(output.model_id))
    return found


def _made(run: Any, location: str) -> bool:
    return location in _weights_of(run)


def _attach(
    folder: Folder, run: Any, scratch: Path, version: versions.Version | None = None
) -> None:
    """A tag can be copied to other weights, so these must be the run's own, or the same files."""
    path = locations.fetch(
        run.info.artifact_uri, versions.LINEAGE_FOLDER, scratch / run.info.run_id
    )
    if path is None or not Lineage.is_in(path):
        return
    lineage = Lineage.load(path, mapped=True)
    if version is not None and not _made(run, folder.location):
        try:
            digest = versions.digest(versions.download(version, scratch / version.key))
        except InputError:
            return
        if digest != lineage.manifest.model_digest:
            return
    folder.lineage, folder.lineage_run_id = lineage, run.info.run_id
