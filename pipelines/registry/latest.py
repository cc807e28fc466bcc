"""A version's latest audit or verification, and the tags that show it."""

import tempfile
from typing import Any

from privaudit.audit.schema.result import Result
from privaudit.pipelines.data.readers.results import RESULT, read_result
from privaudit.pipelines.registry import locations, versions
from privaudit.pipelines.registry.tags import (
    AGAINST_TAG,
    AUDITED_TAG,
    TAGS_OF,
    VERDICT_TAG,
    WITHDRAWS_TAG,
)
from privaudit.pipelines.registry.tracking import OpenRun
from privaudit.pipelines.registry.versions import VersionRef
from privaudit.pipelines.state.client import Client


def withdrawn(client: Client) -> set[str]:
    """The runs of the audits and verifications that were withdrawn."""
    return {
        run.data.tags[WITHDRAWS_TAG]
        for run in client.runs(f"tags.`{WITHDRAWS_TAG}` != ''")
        if run.info.lifecycle_stage == "active"
    }


def _latest_run(version: VersionRef, kind: str) -> Any:
    runs = version.client.runs(f"tags.`{kind}` = '{version.key}'")
    void = withdrawn(version.client) if runs else set()
    return next((run for run in runs if run.info.run_id not in void), None)


def tag_with_latest(version: VersionRef, kind: str, run: OpenRun, result: Result) -> None:
    """Make the run the version's latest audit or verification, unless another is newer."""
    # A run can be deleted for good, so the version remembers what counts against it.
    noted = noted_verdicts(version)
    if result.verdict in _against(kind):
        noted[run.id] = result.verdict
    for run_id, verdict in noted.items():
        if (tag := f"{AGAINST_TAG}.{run_id}") not in version.tags:
            version.set_tag(tag, verdict)
    _delete_tag(version, TAGS_OF[kind][1])
    run.set_tags({kind: version.key})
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
        version.client.delete_model_version_tag(version.name, str(version.number), key)


def _against(kind: str) -> tuple[str, ...]:
    """The verdicts that count against a version. Verifying few records may be inconclusive."""
    return ("fail", "inconclusive") if kind == AUDITED_TAG else ("fail",)


def noted_verdicts(version: VersionRef) -> dict[str, str]:
    """The verdicts among the version's tags that count against it, by run."""
    tags, prefix = version.tags, f"{AGAINST_TAG}."
    noted = {tag.removeprefix(prefix): tags[tag] for tag in tags if tag.startswith(prefix)}
    for kind, (run_tag, verdict_tag) in TAGS_OF.items():
        if run_tag in tags and tags.get(verdict_tag) in _against(kind):
            noted.setdefault(tags[run_tag], tags[verdict_tag])
    return noted


def latest_result(version: VersionRef, tag: str = AUDITED_TAG) -> Result | None:
    """Find the latest result by the runs: a version's tags can be edited, and copied with it."""
    run = _latest_run(version, tag)
    if run is None or run.info.lifecycle_stage != "active":  # deleting one must not revive another
        return None
    return stored_result(version.client, run)


def stored_result(client: Client, run: Any) -> Result | None:
    with tempfile.TemporaryDirectory() as folder:
        path = versions.artifact(client, run.info.run_id, RESULT, folder)
        return None if path is None else read_result(path)
