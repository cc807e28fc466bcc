"""An audit's members and non-members: from the files given, or from the version's own job."""

from dataclasses import dataclass, replace
from pathlib import Path

from privaudit.audit.errors import InputError
from privaudit.audit.models.predictor import Predictor
from privaudit.audit.records import Records
from privaudit.pipelines.files.data import read_data
from privaudit.pipelines.job import Data, Job
from privaudit.pipelines.layout import Expected, Layout
from privaudit.pipelines.lineage import Checked, Lineage, check_sets, file_digest
from privaudit.pipelines.preparation import for_audit
from privaudit.pipelines.pseudonyms import Key
from privaudit.pipelines.registry.loading import Loaded
from privaudit.pipelines.training import split_of
from privaudit.pipelines.validation import Validation


@dataclass(frozen=True)
class Sets:
    target: Predictor
    checked: Checked
    asked: Records | None
    validation: Validation
    notes: list[str]


def read_sets(
    loaded: Loaded, job: Job, lineage: Lineage | None, ask: Path | None, key: Key
) -> Sets:
    trained = lineage.manifest.job if lineage else job  # whose split made the members
    data = trained.data.overridden_by(job.data)
    source = job.data.path or trained.data.path or (trained.data.members if lineage else None)
    members, non_members = job.data.members, data.non_members
    _check_given(members or source, non_members or (source if trained.data.held_out else None))
    if (
        source is not None
        and not (members and non_members)
        and not source.exists()
        and job.data.path is None
    ):
        raise InputError(
            f"This version was trained on {source}, which is not there now. Give its job file with "
            "--job, or give --members and --non-members."
        )

    paths = {
        "members": members,
        "data": None if members and non_members else source,
        "non-members": non_members,
        "asked": ask,
    }
    expected = loaded.expected
    if lineage is not None and lineage.manifest.columns.features and not expected.columns:
        expected = Expected(dict.fromkeys(lineage.manifest.columns.features))
    files = {
        role: read_data(path, data, expected.text, expected.columns)
        for role, path in paths.items()
        if path
    }
    target, prepared = for_audit(loaded.native, expected, files, data)
    records = prepared.records

    if "data" in records:
        whole = records["data"]
        # The split went by the training job's columns, whatever this audit is told of ids.
        then = Layout.of(
            files["data"],
            data.model_copy(update={"id": trained.data.id, "subject": trained.data.subject}),
            expected,
        )
        parts = split_of(
            trained, replace(then.records(files["data"]), labels=whole.labels), prepared.task
        )
        for role, part in (("members", parts.members), ("non-members", parts.held_out)):
            assert part.rows is not None
            records.setdefault(role, whole.take(part.rows - 1))
    checked = check_sets(
        records["members"],
        records["non-members"],
        lineage,
        prepared.layout,
        key,
        supplied=members is not None,
    )
    unverified = lineage is not None and members is None and checked.standing == "declared"
    if unverified and lineage and source and file_digest(source) != lineage.manifest.source_digest:
        checked.doubts.append(
            "The data file has changed since training, and without the key the members cannot be "
            "picked out of it."
        )
    return Sets(
        target,
        checked,
        records.get("asked"),
        prepared.validation,
        [*checked.notes, *prepared.notes],
    )


def read_shadow(path: Path | None) -> Records | None:
    """Another data set, for ML-Leaks 2. Its label is called `label`, and an `id` is ignored."""
    if path is None:
        return None
    file = read_data(path, Data())
    data = Data(label=file.label or "label", id=file.find("id"))
    if file.find(data.label) is None:
        raise InputError(
            f"{path} has no column 'label'. Shadow data needs its classes in one of that name."
        )
    return Layout.of(file, data, Expected()).records(file)


def _check_given(members: Path | None, non_members: Path | None) -> None:
    problems = {
        "Give the records that the model was trained on, with --members FILE.": members,
        "Give records that it was not trained on, with --non-members FILE.": non_members,
    }
    if missing := [problem for problem, path in problems.items() if path is None]:
        raise InputError(*missing)
