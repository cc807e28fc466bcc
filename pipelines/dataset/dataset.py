"""A version's members and non-members: from the files given, or from the version's own job."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from privaudit.audit.data.labels import Task
from privaudit.audit.data.records import Records, join
from privaudit.audit.schema.doubts import Doubt
from privaudit.audit.schema.errors import InputError
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.training.split import Split
from privaudit.pipelines.config.job import Data, Job
from privaudit.pipelines.data.columns import Expected, Layout
from privaudit.pipelines.data.preparation import (
    NoAnswer,
    ValidatedRecords,
    Wanted,
    for_audit,
    for_search,
)
from privaudit.pipelines.data.readers.data_file import DataFile
from privaudit.pipelines.data.readers.digests import is_there, source_digest
from privaudit.pipelines.data.readers.formats import NO_LABEL, read_data, read_texts
from privaudit.pipelines.data.validation import Validation
from privaudit.pipelines.dataset.membership import Checked, check_sets
from privaudit.pipelines.dataset.split import split_of
from privaudit.pipelines.registry import environment
from privaudit.pipelines.registry.loading import LoadedModel
from privaudit.pipelines.state.lineage import Lineage
from privaudit.pipelines.state.pseudonyms import Key

Refine = Callable[[Records], Records]


@dataclass(frozen=True)
class Dataset:
    """As the files have them, before the lineage has had its say."""

    target: Predictor
    parts: Split
    prepared: ValidatedRecords
    data: Data
    source: Path
    supplied: bool  # the user gave the members

    def checked(self, lineage: Lineage | None, key: Key) -> Checked:
        members, others = self.parts.members, self.parts.held_out
        layout = self.prepared.layout
        checked = check_sets(members, others, lineage, layout, key, supplied=self.supplied)
        unverified = not self.supplied and checked.standing == "declared"
        if unverified and lineage and source_digest(self.source) != lineage.manifest.source_digest:
            checked.doubts.append(
                Doubt(
                    "The data file has changed since training, and without the key the members "
                    "cannot be picked out of it."
                )
            )
        return checked


def read_dataset(
    loaded: LoadedModel,
    job: Job,
    lineage: Lineage | None,
    refine: Refine,
    wanted: Wanted,
    more: Mapping[str, Path | None] = {},
    *,
    needs_non_members: bool = True,
    needs_answers: bool = True,
) -> Dataset:
    """`more` are further files to read, by their roles."""
    trained = lineage.manifest.job if lineage else job  # whose split made the members
    data = trained.data.overridden_by(job.data)
    if loaded.native.language is not None:
        data, needs_non_members = data.of_language, False
        if lineage is None and not (data.members or data.path or data.non_members):
            return _without_records(loaded, data)
    needs_non_members &= loaded.native.graph is None  # its edges can be tested without
    source = job.data.path or trained.data.path or (trained.data.members if lineage else None)
    members, non_members = job.data.members, data.non_members
    has_others = non_members or (source and trained.data.held_out) or not needs_non_members
    _check_given(bool(members or source), bool(has_others))
    source = None if members and non_members else source
    if source is not None and not is_there(source) and job.data.path is None:
        raise InputError(
            f"This version was trained on {source}, which is not there now. Give its job file "
            "with --job, or give --members and --non-members."
        )
    paths = {"members": members, "data": source, "non-members": non_members, **more}
    expected = expected_with(loaded, lineage)
    # A lineage and a split know records by their labels too. Texts and graphs are read apart.
    needs_answers |= any((lineage, source, loaded.native.language, loaded.native.graph))
    read = read_data if needs_answers else _read_unlabelled
    files = {role: read(p, data, expected.text, expected.columns) for role, p in paths.items() if p}
    updates = [] if members or lineage is None else trained.data.updates
    files |= {
        f"update {number}": read_update(one.records, number, data, expected)
        for number, one in enumerate(updates, 1)
    }
    prepare = partial(for_audit, on_features=bool(loaded.backbone)) if needs_answers else for_search
    try:
        target, prepared = prepare(loaded.native, expected, files, data, wanted, refine)
    except NoAnswer as error:
        raise environment.refusal(loaded.differences, error.failure) or error from None
    records = prepared.records
    if "data" in records:
        parts = _split(files["data"], prepared, trained, data, expected)
    else:
        nobody = records["members"].take(np.arange(0))
        parts = Split(records["members"], nobody, nobody, None)
    if updates:
        parts = _with_updates(parts, [records[f"update {n + 1}"] for n in range(len(updates))])
    parts = replace(
        parts,
        members=records.get("members", parts.members),
        held_out=records.get("non-members", parts.held_out),
    )
    return Dataset(target, parts, prepared, data, members or source or Path(), members is not None)


def _read_unlabelled(
    path: Path, data: Data, text: Collection[str], wanted: Collection[str]
) -> DataFile:
    """A .txt file has a text on each line, unless several columns are named."""
    if path.suffix.lower() != ".txt" or len(wanted) > 1 or data.label or data.id or data.subject:
        return read_data(path, data, text, wanted)
    return read_texts(path, data.model_copy(update={"text": next(iter(wanted), data.text)}))


def expected_with(loaded: LoadedModel, lineage: Lineage | None) -> Expected:
    if lineage is not None and lineage.manifest.columns.features and not loaded.expected.columns:
        return Expected(dict.fromkeys(lineage.manifest.columns.features))
    return loaded.expected


def read_update(path: Path, number: int, data: Data, expected: Expected) -> DataFile:
    if not is_there(path):
        raise InputError(f"The records of update {number} are not at {path}. Put the file there.")
    file = read_data(path, data, expected.text, expected.columns)
    if not file.local_ids:
        return file
    ids = f"update {number}/" + file.table[file.id].astype(str)
    return replace(file, table=file.table.assign(**{str(file.id): ids}), local_ids=False)


def _with_updates(parts: Split, updates: list[Records]) -> Split:
    def staged(records: Records, stage: int = 0) -> Records:
        return replace(records, stages=np.full(len(records), stage))

    members = join([staged(some, n) for n, some in enumerate([parts.members, *updates])])
    return replace(parts.map(staged), members=members, held_out=parts.held_out)


def _without_records(loaded: LoadedModel, data: Data) -> Dataset:
    """A language model can be sampled from without any."""
    file = DataFile("", pd.DataFrame({"text": [], NO_LABEL: []}), label=NO_LABEL, text="text")
    layout, task = Layout.of(file, Data(), Expected()), Task(is_language=True)
    nobody, prepared = (
        layout.records(file),
        ValidatedRecords({}, task, layout, Validation([], [], []), [], {}),
    )
    parts = Split(nobody, nobody, nobody, None)
    return Dataset(Predictor(loaded.native, task, "values"), parts, prepared, data, Path(), True)


def _split(
    file: DataFile, prepared: ValidatedRecords, trained: Job, data: Data, expected: Expected
) -> Split:
    """It went by the training job's columns, whatever this command is told of ids."""
    whole = prepared.records["data"]
    columns = {"id": trained.data.id, "subject": trained.data.subject}
    layout = Layout.of(file, data.model_copy(update=columns), expected)
    if layout == prepared.layout:
        return split_of(trained, whole, prepared.task)
    assert whole.rows is not None
    rows = whole.rows
    then = replace(layout.records(file).take(rows - 1), labels=whole.labels)
    parts = split_of(trained, then, prepared.task)
    return parts.map(lambda part: whole.take(np.searchsorted(rows, np.asarray(part.rows))))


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


def _check_given(members: bool, non_members: bool) -> None:
    problems = {
        "Give the records that the model was trained on, with --members FILE.": members,
        "Give records that it was not trained on, with --non-members FILE.": non_members,
    }
    if missing := [problem for problem, given in problems.items() if not given]:
        raise InputError(*missing)
