"""From a model in memory to a registered version with its lineage."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import mlflow

from privaudit.pipelines.lineage import Lineage
from privaudit.pipelines.registry import versions
from privaudit.pipelines.registry.saving import Package, log_model


def publish(
    package: Package, name: str, lineage: Lineage, run_id: str, tags: Mapping[str, str] = {}
) -> versions.Version:
    """In the active run. The lineage gets the digest of the model's files here."""
    uri = log_model(package)
    with tempfile.TemporaryDirectory() as folder:
        digest = versions.digest(versions.download(versions.Version(uri, name), Path(folder)))
    log_lineage(
        replace(lineage, manifest=lineage.manifest.model_copy(update={"model_digest": digest}))
    )
    # Last, and with its tags in the same call: a version is there whole, or not at all.
    return versions.register(uri, name, run_id, tags)


def log_lineage(lineage: Lineage) -> None:
    with tempfile.TemporaryDirectory() as folder:
        lineage.save(Path(folder))
        mlflow.log_artifacts(folder, versions.LINEAGE_FOLDER)
