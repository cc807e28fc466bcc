"""From a model in memory to a registered version with its lineage."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import mlflow

from privaudit.pipelines.registry import locations, versions
from privaudit.pipelines.registry.digests import weights_digest
from privaudit.pipelines.registry.saving import Package, log_model
from privaudit.pipelines.state.lineage import MANIFEST, Lineage
from privaudit.pipelines.state.store import Store


def publish(
    package: Package,
    name: str,
    lineage: Lineage,
    run_id: str,
    tags: Mapping[str, str] = {},
    check: Callable[[Path], None] = lambda files: None,
) -> versions.VersionRef:
    """In the active run. The lineage gets the digest of the model's files here."""
    log_lineage(lineage)  # first, so that even weights that are never registered have one
    uri = log_model(package)
    versions.note_weights(locations.of_logged_model(uri.removeprefix("models:/")))
    with Store().scratch() as folder:
        digest = versions.digest(files := versions.download(versions.VersionRef(uri, name), folder))
        digests = {"model_digest": digest, "weights_digest": weights_digest(files)}
        check(files)
    manifest = lineage.manifest.model_copy(update=digests)
    mlflow.log_text(manifest.model_dump_json(indent=1), f"{versions.LINEAGE_FOLDER}/{MANIFEST}")
    # Last, and with its tags in the same call: a version is there whole, or not at all.
    return versions.register(uri, name, run_id, tags)


def log_lineage(lineage: Lineage) -> None:
    with tempfile.TemporaryDirectory() as folder:
        lineage.save(Path(folder))
        mlflow.log_artifacts(folder, versions.LINEAGE_FOLDER)
