"""Finding a model version, fetching its files, and reading what we keep with it."""

import hashlib
import re
import shlex
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import ViewType
from mlflow.entities.model_registry.model_version_stages import ALL_STAGES
from mlflow.exceptions import MlflowException

from privaudit.audit.models import hub
from privaudit.audit.schema.errors import InputError, is_disk_full, without_credentials
from privaudit.audit.schema.result import Result
from privaudit.pipelines.data.readers.digests import file_digest
from privaudit.pipelines.data.readers.results import RESULT, read_result
from privaudit.pipelines.registry import locations
from privaudit.pipelines.registry.servers import foreign_registry
from privaudit.pipelines.state.lineage import Lineage

VERDICT_TAG, RUN_TAG, LINEAGE_TAG = (
    "privaudit.verdict",
    "privaudit.run_id",
    "privaudit.lineage_run_id",
)
PARENT_TAG, METHOD_TAG = "privaudit.parent_version", "privaudit.method"
UNLEARNING_TAG, UNLEARNING_RUN_TAG = "privaudit.unlearning_verdict", "privaudit.unlearning_run_id"
AUDITED_TAG, VERIFIED_TAG = "privaudit.audited", "privaudit.verified"  # on the run
DIGEST_TAG, WEIGHTS_DIGEST_TAG = "privaudit.digest", "privaudit.weights_digest"
WITHDRAWS_TAG = "privaudit.withdraws"  # on a withdrawal's run
AGAINST_TAG = "privaudit.against"  # on the version, followed by a run's id
TAGS_OF = {AUDITED_TAG: (RUN_TAG, VERDICT_TAG), VERIFIED_TAG: (UNLEARNING_RUN_TAG, UNLEARNING_TAG)}
WEIGHTS_TAG = "privaudit.weights"  # on a run with lineage: where the weights are
WEIGHTS_KEY_TAG = "privaudit.weights_key"
LIVE_STAGES = ("Staging", "Production")
LINEAGE_FOLDER = "lineage"
REGISTERED = re.compile(r"models:/(?P<name>[^/@]+)(?:/(?P<version>[^/]+)|@(?P<alias>[^/]+))/?")
NO_ANSWER = ("Max retries exceeded", "Could not connect", "Connection")
REFUSALS = (
    "PERMISSION_DENIED",
    "UNAUTHENTICATED",
    "TEMPORARILY_UNAVAILABLE",
    "REQUEST_LIMIT_EXCEEDED",
    "RESOURCE_EXHAUSTED",
)
NOT_FOUND = ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")


@dataclass(frozen=True)
class VersionRef:
    """An alias is resolved once, so the audit stays on one version even if the alias moves."""

    uri: str
    name: str
    number: str | None = None  # None for a model that is not named through the registry
    tags: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.name if self.number is None else f"{self.name} version {self.number}"

    @property
    def key(self) -> str:
        """Names the version in a search, whatever characters its name has."""
        return hashlib.sha256(self.uri.encode()).hexdigest()[:32]

    def set_tag(self, key: str, value: str) -> None:
        mlflow.MlflowClient().set_model_version_tag(self.name, self.number, key, value)


def resolve(uri: str) -> VersionRef:
    client = mlflow.MlflowClient()
    if (parts := REGISTERED.fullmatch(uri)) is None:
        client.search_experiments(max_results=1)  # so that a server that is away shows now
        return VersionRef(uri, without_credentials(uri))
    name, number, alias = parts.group("name", "version", "alias")
    try:
        if alias is not None:
            found = client.get_model_version_by_alias(name, alias)
        elif (stage := number.capitalize()) in ("Latest", *ALL_STAGES):
            staged = (one for one in all_versions(name) if stage in ("Latest", one.current_stage))
            newest = max(int(one.version) for one in staged)
            found = client.get_model_version(name, str(newest))
        else:
            found = client.get_model_version(name, number)
    except (MlflowException, ValueError) as error:
        if getattr(error, "error_code", NOT_FOUND[0]) not in NOT_FOUND:
            raise
        numbers = sorted(int(version.version) for version in all_versions(name))
        remedy = (
            f"Its versions are {', '.join(map(str, numbers[-10:]))}."
            if numbers
            else "Check the name, and MLFLOW_TRACKING_URI."
        )
        where = without_credentials(mlflow.get_registry_uri())
        raise InputError(f"{uri} is not in the registry at {where}. {remedy}") from error
    pinned = f"models:/{name}/{found.version}"
    if foreign_registry():  # we keep no tags there, so it is audited as any other URI is
        return VersionRef(pinned, pinned)
    return VersionRef(pinned, name, str(found.version), dict(found.tags))


def registered(uri: str) -> VersionRef:
    if (version := resolve(uri)).number is None:
        raise InputError(
            f"This needs a registered version. Give models:/NAME/VERSION, not {version}."
        )
    return version


def all_versions(name: str) -> list[mlflow.entities.model_registry.ModelVersion]:
    quote = '"' if "'" in name else "'"
    if quote in name:  # MLflow's filters have no way to escape
        return []
    return list(mlflow.MlflowClient().search_model_versions(f"name = {quote}{name}{quote}"))


def quoted(name: str, number: str) -> str:
    """A version's URI, as a word of a command."""
    return shlex.quote(f"models:/{name}/{number}")


def is_served(version: VersionRef) -> bool:
    found = mlflow.MlflowClient().get_model_version(version.name, str(version.number))
    return bool(found.aliases) or found.current_stage in LIVE_STAGES


def created(version: VersionRef) -> date:
    found = mlflow.MlflowClient().get_model_version(version.name, str(version.number))
    return date.fromtimestamp(found.creation_timestamp / 1000)


def ensure_model(name: str, description: str | None = None) -> None:
    try:
        mlflow.MlflowClient().create_registered_model(name, description=description)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def register(model_uri: str, name: str, run_id: str, more: Mapping[str, str]) -> VersionRef:
    client, tags = mlflow.MlflowClient(), {**more, LINEAGE_TAG: run_id}
    ensure_model(name)
    model_id = model_uri.removeprefix("models:/")
    number = str(
        client.create_model_version(name, model_uri, run_id, tags, model_id=model_id).version
    )
    return VersionRef(f"models:/{name}/{number}", name, number, tags)


def download(version: VersionRef, folder: Path) -> Path:
    """The model's folder, as a copy inside `folder`. One in transformers' format stays put."""
    if version.uri.startswith("hf:"):
        return hub.fetch(version.uri.removeprefix("hf:"))
    if hub.is_pretrained(Path(version.uri[:4000])):
        return Path(version.uri)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        path = Path(mlflow.artifacts.download_artifacts(version.uri, dst_path=str(folder)))
    except (MlflowException, OSError) as error:
        refused = getattr(error, "error_code", None) in REFUSALS
        if refused or is_disk_full(error) or any(sign in str(error) for sign in NO_ANSWER):
            raise
        cause = without_credentials(str(error)).splitlines()[0][:200]
        raise InputError(
            f"The files of {version} cannot be fetched ({cause}). Give models:/NAME/VERSION, "
            "another MLflow model URI, or a folder."
        ) from error
    if not (path / "MLmodel").is_file():
        raise InputError(
            f"{version} is not an MLflow model: it has no MLmodel file. Give the folder that "
            "holds one."
        )
    return path


def digest(folder: Path) -> str:
    """Of every file of the model, but not the note that MLflow adds when it downloads one."""
    files = (
        path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts
    )
    lines = sorted(
        f"{path.relative_to(folder).as_posix()} {file_digest(path)}"
        for path in files
        if path.name != "registered_model_meta"
    )
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def digest_tags(result: Result) -> dict[str, str]:
    """For the result's run, by which the gate finds every audit of the same weights."""
    model = result.model
    if result.erasure is not None or model.digest is None:
        return {}
    return {DIGEST_TAG: model.digest, WEIGHTS_DIGEST_TAG: model.weights_digest or ""}


def note_weights(location: str) -> None:
    """On the active run, which has their lineage."""
    mlflow.set_tags({WEIGHTS_TAG: location, WEIGHTS_KEY_TAG: locations.key_of(location)})


def _lineage_run(version: VersionRef) -> str | None:
    """Weights that are registered a second time come without our tags."""
    if LINEAGE_TAG in version.tags or version.number is None:
        return version.tags.get(LINEAGE_TAG)
    key = locations.key_of(locations.of_version(version.name, version.number))
    found = search_runs(f"tags.`{WEIGHTS_KEY_TAG}` = '{key}'")
    return str(found[0].info.run_id) if found else None


def search_runs(condition: str) -> list[Any]:
    """The newest first, with deleted ones: deleting a run or its experiment must hide nothing."""
    experiments = [one.experiment_id for one in mlflow.search_experiments(ViewType.ALL)]
    if not experiments:
        return []
    order = ["attributes.start_time DESC"]
    return list(
        mlflow.search_runs(
            experiments, condition, ViewType.ALL, order_by=order, output_format="list"
        )
    )


def withdrawn() -> set[str]:
    """The runs of the audits and verifications that were withdrawn."""
    return {
        run.data.tags[WITHDRAWS_TAG]
        for run in search_runs(f"tags.`{WITHDRAWS_TAG}` != ''")
        if run.info.lifecycle_stage == "active"
    }


def _latest_run(version: VersionRef, kind: str) -> Any:
    runs = search_runs(f"tags.`{kind}` = '{version.key}'")
    void = withdrawn() if runs else set()
    return next((run for run in runs if run.info.run_id not in void), None)


def tag_with_latest(version: VersionRef, kind: str) -> None:
    """Make the active run the version's latest audit or verification, unless another is newer."""
    run = mlflow.get_run(mlflow.active_run().info.run_id)  # type: ignore[union-attr]
    # A run can be deleted for good, so the version remembers what counts against it.
    noted = noted_verdicts(version)
    if (verdict := run.data.tags[VERDICT_TAG]) in _against(kind):
        noted[run.info.run_id] = verdict
    for run_id, verdict in noted.items():
        if (tag := f"{AGAINST_TAG}.{run_id}") not in version.tags:
            version.set_tag(tag, verdict)
    _delete_tag(version, TAGS_OF[kind][1])
    mlflow.set_tag(kind, version.key)
    show_latest(version, kind)


def show_latest(version: VersionRef, kind: str) -> None:
    """Tag the version with its latest audit or verification, or with none if none is left.

    The verdict goes first and comes last, so it never stands beside another run's id. Two commands
    at once both end with the tags of the newer run.
    """
    (run_tag, verdict_tag), written = TAGS_OF[kind], None
    _delete_tag(version, verdict_tag)
    while (run := _latest_run(version, kind)) and run.info.run_id != written:
        version.set_tag(run_tag, written := run.info.run_id)
        version.set_tag(verdict_tag, run.data.tags[VERDICT_TAG])
    if written is None:
        _delete_tag(version, run_tag)


def _delete_tag(version: VersionRef, key: str) -> None:
    with locations.unless_missing():
        mlflow.MlflowClient().delete_model_version_tag(version.name, str(version.number), key)


def _against(kind: str) -> tuple[str, ...]:
    """Few records cannot be shown to be forgotten, so a verification may well be inconclusive."""
    return ("fail", "inconclusive") if kind == AUDITED_TAG else ("fail",)


def noted_verdicts(version: VersionRef) -> dict[str, str]:
    """By run, those among the version's tags that count against it."""
    tags, prefix = version.tags, f"{AGAINST_TAG}."
    noted = {tag.removeprefix(prefix): tags[tag] for tag in tags if tag.startswith(prefix)}
    for kind, (run_tag, verdict_tag) in TAGS_OF.items():
        if run_tag in tags and tags.get(verdict_tag) in _against(kind):
            noted.setdefault(tags[run_tag], tags[verdict_tag])
    return noted


def fetch_lineage(version: VersionRef) -> Lineage | None:
    if (run_id := _lineage_run(version)) is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        path = _artifact(run_id, LINEAGE_FOLDER, folder)
        return Lineage.load(path) if path is not None and Lineage.is_in(path) else None


def latest_result(version: VersionRef, tag: str = AUDITED_TAG) -> Result | None:
    """From the runs, not from the version's tags: those can be edited, and travel with a copy."""
    run = _latest_run(version, tag)
    if run is None or run.info.lifecycle_stage != "active":  # deleting one must not revive another
        return None
    return result_of(run)


def result_of(run: Any) -> Result | None:
    with tempfile.TemporaryDirectory() as folder:
        path = _artifact(run.info.run_id, RESULT, folder)
        return None if path is None else read_result(path)


def _artifact(run_id: str, path: str, folder: str) -> Path | None:
    try:
        if path not in (found.path for found in mlflow.MlflowClient().list_artifacts(run_id)):
            return None
    except MlflowException as error:
        if error.error_code not in NOT_FOUND:
            raise
        return None
    return Path(
        mlflow.artifacts.download_artifacts(run_id=run_id, artifact_path=path, dst_path=folder)
    )
