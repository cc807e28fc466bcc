"""How a version came from the one before, for the update check."""

from dataclasses import replace
from pathlib import Path

from privaudit.audit.inference.context import Change
from privaudit.audit.schema.errors import InputError
from privaudit.pipelines.config.job import Job
from privaudit.pipelines.dataset.alignment import bound_like
from privaudit.pipelines.dataset.dataset import UPDATE, Dataset
from privaudit.pipelines.registry import versions
from privaudit.pipelines.registry.model_version import open_version
from privaudit.pipelines.state.pseudonyms import among
from privaudit.pipelines.state.workspace import Workspace


def change_of(dataset: Dataset, job: Job, workspace: Workspace, folder: Path) -> Change | None:
    """The update, whose new records are those given or else those that the old lineage lacks."""
    opened, key = dataset.model, workspace.key
    manifest = opened.lineage.manifest if opened.lineage else None
    logged = manifest.updated_from if manifest else None
    if (uri := job.update.previous or logged) is None:
        return None
    try:
        version = versions.resolve(workspace.client, uri)
    except InputError:
        if job.update.previous:
            raise
        return None  # it has been purged
    if version.uri == opened.version.uri:
        return None
    before = open_version(version, folder, job.audit.device)
    earlier = bound_like(before, before.lineage, dataset)
    new, members = dataset.records.get(UPDATE), dataset.parts.members
    if new is None and (theirs := before.lineage_under(key)) is not None:
        new = members.take(~among(key.rows(members), theirs.of(*theirs.pseudonyms)))
    step = manifest.job.data.updates[-1] if manifest and logged == version.uri else job.update
    return Change(earlier, new and replace(new, stages=None), step)
