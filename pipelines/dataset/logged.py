"""A model's members and non-members, from the dataset inputs that MLflow has on record."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from mlflow.data.digest_utils import compute_numpy_digest, compute_pandas_digest

from privaudit.audit.checks.model_file.share import NEARLY_ALL
from privaudit.audit.schema.doubts import Doubt
from privaudit.audit.schema.errors import InputError, MissingData
from privaudit.audit.schema.wording import count
from privaudit.pipelines.config.job import Data
from privaudit.pipelines.data.columns import NUMBER_TYPES
from privaudit.pipelines.data.readers.data_file import DataFile
from privaudit.pipelines.data.readers.formats import read_data
from privaudit.pipelines.dataset.dataset import Dataset
from privaudit.pipelines.dataset.label import labels_of
from privaudit.pipelines.registry.dataset_inputs import DatasetInput, Use, inputs_of
from privaudit.pipelines.registry.dataset_sources import Unusable, copies_of
from privaudit.pipelines.registry.model_version import ModelVersion

HELD_OUT = (Use.TEST, Use.EVALUATION, Use.VALIDATION)
GIVE_BOTH = (
    "Give the records that the model was trained on with --members FILE, and any that were held "
    "out with --non-members FILE."
)
GIVE_OTHERS = "Give records that were held out with --non-members FILE."
PLAIN_READERS = {".csv": pd.read_csv, ".parquet": pd.read_parquet}


@dataclass(frozen=True)
class LoggedData:
    """The data options as MLflow's record fills them in, and what a reader should know of that."""

    data: Data
    notes: list[str] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)


@dataclass(frozen=True)
class _Copy:
    """A file that agrees with what was logged of a dataset."""

    logged: DatasetInput
    path: Path
    file: DataFile
    has_digest: bool

    def note(self, role: str) -> str:
        logged, rows = self.logged, count(len(self.file.table), "row")
        if self.has_digest:
            agreement = "The file has the digest that was logged."
        elif logged.rows is None:
            agreement = "No row count was logged to check it by, so the file is used as declared."
        else:
            agreement = (
                "Its digest differs from the logged one, as it does after any change of a frame's "
                "index. Its schema and row count agree, so the file is used as declared."
            )
        return (
            f"The {role} are the {logged.use.name.lower()} dataset {logged} of run "
            f"{logged.run_id}, with {rows}. {agreement}"
        )


def logged_data(
    model: ModelVersion, data: Data, folder: Path, hosts: Collection[str], *, needs_label: bool
) -> LoggedData:
    """Fill in what `data` lacks: the members, the non-members and the label."""
    inputs = inputs_of(model.version, model.files)
    training = _training_set(inputs, model)
    try:
        members = _copy_of(training, model, folder / "members", hosts)
    except Unusable as error:
        raise MissingData(f"The training dataset {training} {error}. {GIVE_BOTH}") from None
    found: dict[str, object] = {"members": members.path}
    notes, copies = [members.note("members")], [members]
    if data.non_members is None:
        others, said = _held_out(inputs, members, model, folder, hosts)
        found["non_members"], notes = others and others.path, [*notes, *said]
        copies += filter(None, [others])
    if needs_label and not (data.label or members.file.label):
        labels = labels_of(model, [one.file for one in copies], data)
        found["label"], named = labels if labels[1:] else labels[0], " and ".join(map(repr, labels))
        notes.append(f"The label was taken to be the column {named}. If it is not, give --label.")
    return LoggedData(data.model_copy(update=found), notes, _fitted_on_others(inputs, members))


def is_on_record(dataset: Dataset) -> bool:
    """Whether a lineage, or the digest of MLflow's training dataset, vouches for the members."""
    checked, model = dataset.checked, dataset.model
    if checked.have_lineage:
        return True
    if not dataset.supplied or not dataset.source.is_file():
        return False
    training = [one for one in inputs_of(model.version, model.files) if one.use is Use.TRAINING]
    sizes = {one.rows for one in training}
    # Of sets of several sizes, the model may have seen more than one. Erased people are missing.
    if len(sizes) != 1 or not NEARLY_ALL <= len(checked.members) / (sizes.pop() or np.inf) <= 1:
        return False

    def matches(logged: DatasetInput) -> bool:
        try:
            return _has_digest(logged, dataset.source, _as_logged(logged, dataset.source))
        except Unusable:
            return False

    files = {one.address for one in training} - {None}
    return len(files) <= 1 and any(map(matches, training))


def _candidates(
    inputs: Sequence[DatasetInput], use: Use, model: ModelVersion
) -> list[DatasetInput]:
    """The files of that use, less any that are for another model of the same run."""
    found = [one for one in inputs if one.use is use and one.address]
    wanted = model.expected.columns.keys()
    found = [one for one in found if wanted <= one.columns.keys()] or found
    found = [one for one in found if one.is_linked] or found
    # Features and labels may be logged apart. The widest entry of a file stands for it.
    widest_last = sorted(found, key=lambda one: len(one.columns))
    return list({(one.address, one.rows): one for one in widest_last}.values())


def _training_set(inputs: Sequence[DatasetInput], model: ModelVersion) -> DatasetInput:
    if len(found := _candidates(inputs, Use.TRAINING, model)) == 1:
        return found[0]
    if found:
        problem = f"Several training datasets were logged: {', '.join(map(str, found[:5]))}."
    elif unnamed := [one for one in inputs if one.use is Use.TRAINING]:
        problem = (
            "MLflow kept only a digest of the training data, as autologging does, and no file."
            if unnamed[0].kind == "code"
            else f"The training data is in a source of the type {unnamed[0].kind!r}, not in a file."
        )
    elif inputs:
        problem = "None of the datasets that were logged has the context 'training'."
    else:
        problem = "MLflow has no dataset on record for this model."
    raise MissingData(f"{problem} {GIVE_BOTH}")


def _held_out(
    inputs: Sequence[DatasetInput],
    members: _Copy,
    model: ModelVersion,
    folder: Path,
    hosts: Collection[str],
) -> tuple[_Copy | None, list[str]]:
    """The largest held-out set of the cleanest kind. A worse kind never replaces a lost one."""
    training = members.logged
    rest = [
        one
        for one in inputs
        if one.digest != training.digest
        and (one.address, one.rows) != (training.address, training.rows)
    ]
    uses = [Use.TEST] if any(one.use is Use.TEST for one in rest) else HELD_OUT
    found = next(filter(None, (_candidates(rest, use, model) for use in uses)), [])
    if not found:
        has_digest = any(one.use in HELD_OUT for one in rest)
        kept = "kept only a digest of the" if has_digest else "has no"
        return None, [
            f"MLflow {kept} data that was held out, so there are no non-members. {GIVE_OTHERS}"
        ]
    problems = []
    for place, one in enumerate(sorted(found, key=lambda one: (-(one.rows or 0), one.place))):
        try:
            copy = _copy_of(one, model, folder / f"others {place}", hosts)
        except Unusable as error:
            problems.append(f"The held-out dataset {one} {error}.")
            continue
        notes = [copy.note("non-members"), *problems]
        if unused := [str(other) for other in rest if other.use in HELD_OUT and other.address]:
            unused.remove(str(one))
            notes += [f"Held out too, and not used: {', '.join(unused[:5])}."] * bool(unused)
        if one.use is not Use.TEST:
            notes.append(
                "No test set was logged. If early stopping or a search saw these non-members, the "
                f"leak may be understated. {GIVE_OTHERS}"
            )
        return copy, notes
    raise MissingData(f"{problems[0]} {GIVE_OTHERS}")


def _copy_of(
    logged: DatasetInput, model: ModelVersion, folder: Path, hosts: Collection[str]
) -> _Copy:
    """The file with the logged digest, or else the likeliest that agrees with the rest.

    A later run may have written another split of the same size to the same path.
    """
    problems, declared = [], None
    for path in copies_of(logged, model.version.client, folder, hosts):
        if isinstance(path, Unusable):
            problems.append(path)
            continue
        try:
            file = _as_logged(logged, path)
        except Unusable as error:
            problems.append(error)
            continue
        if (copy := _Copy(logged, path, file, _has_digest(logged, path, file))).has_digest:
            return copy
        declared = declared or copy
    if declared is None:
        raise problems[0]
    return declared


def _as_logged(logged: DatasetInput, path: Path) -> DataFile:
    """Read the file, if it has the logged rows and columns. Nothing of another file is told."""
    texts = [name for name, kind in logged.columns.items() if kind == "string"]
    try:
        file = read_data(path, Data(), texts, logged.columns)
    except InputError:
        raise Unusable("is no data file that can be read") from None
    if logged.rows not in (None, rows := len(file.table)):
        raise Unusable(
            f"had {count(logged.rows or 0, 'row')}, and the file has {rows:,}: it has changed, or "
            "the dataset is only a part of it"
        )
    for name, kind in logged.columns.items() if file.array is None else ():
        if (found := file.find(name)) is None:
            raise Unusable(f"has changed: the file lacks the column {name!r}")
        if kind in NUMBER_TYPES:
            numbers = pd.to_numeric(cells := file.table[found].dropna(), errors="coerce")
            is_whole = not (numbers.astype(float) % 1).any()
            if numbers.count() < len(cells) or (kind in ("long", "integer") and not is_whole):
                raise Unusable(f"has changed: the column {name!r} is no longer of the type {kind}")
    return file


def _has_digest(logged: DatasetInput, path: Path, file: DataFile) -> bool:
    """Whether MLflow's digest is the same, of the file as we read it or as plain pandas does."""
    if file.array is not None:
        labels = np.array(file.table[file.label].tolist()) if file.label else None
        return logged.digest in (compute_numpy_digest(file.array, one) for one in (labels, None))

    def matches(table: pd.DataFrame) -> bool:
        return bool(compute_pandas_digest(table[list(logged.columns or table)]) == logged.digest)

    try:
        return matches(file.table) or matches(PLAIN_READERS[path.suffix.lower()](path))
    except (KeyError, ValueError, TypeError):
        return False


def _fitted_on_others(inputs: Sequence[DatasetInput], members: _Copy) -> list[Doubt]:
    """A doubt, if autologging saw what was really fitted, and that was not the declared set."""
    fitted = {one.rows for one in inputs if one.use is Use.TRAINING and one.kind == "code"} - {None}
    if not fitted or (rows := len(members.file.table)) in fitted:
        return []
    sizes = " or ".join(f"{one:,}" for one in sorted(filter(None, fitted))[-3:])
    reason = f"The training dataset has {rows:,} rows, but autologging saw a fit on {sizes}."
    return [Doubt(reason, GIVE_BOTH)]
