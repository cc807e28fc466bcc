"""Which columns of a data file are the label, the ids and the features, and in what types."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from privaudit.audit.data.labels import flatten
from privaudit.audit.data.paged import Paged
from privaudit.audit.data.records import Inputs, Records
from privaudit.audit.schema.errors import InputError
from privaudit.pipelines.config.job import Data
from privaudit.pipelines.data.readers.data_file import DataFile, as_text
from privaudit.pipelines.data.readers.delimited import as_numbers
from privaudit.pipelines.data.readers.formats import NO_LABEL

NUMBER_TYPES = {"double": "float64", "float": "float32", "long": "int64", "integer": "int32"}
ISO_DATE = r"^\d{4}-\d\d-\d\d"
COLUMN_NAME = r"[\w.:#-]+( [\w()-]+){0,2}"


# How a model may want its decoded images, if not with channels first.
IMAGE_FORMS: tuple[Callable[[np.ndarray], np.ndarray], ...] = (
    lambda x: np.ascontiguousarray(np.moveaxis(x, 1, -1)),
    lambda x: x[:, 0],
    lambda x: np.moveaxis(x, 1, -1).reshape(len(x), -1),
    lambda x: x.repeat(3, axis=1),  # grey as colour, as ImageFolder gives it
)


@dataclass(frozen=True)
class Expected:
    """What a model says of its input: named columns with MLflow's types, or one record's shape."""

    columns: dict[str, str | None] = field(default_factory=dict)
    shape: tuple[int, ...] | None = None  # -1 stands for any size

    @property
    def text(self) -> list[str]:
        return [name for name, kind in self.columns.items() if kind == "string"]


@dataclass(frozen=True)
class Layout:
    """The role of each column, as the model or the job spells it. A file may lack some."""

    label: str
    id: str | None
    subject: str | None
    sensitive: tuple[str, ...]
    dropped: tuple[str, ...]
    features: dict[str, str | None]  # empty for arrays
    shape: tuple[int, ...] | None
    classifies: bool  # known beforehand
    text: str | None
    weight: str | None = None
    # The first file's header is known to be one. Until then its names may be a record's cells.
    headed: bool = field(default=True, compare=False)

    @classmethod
    def of(cls, file: DataFile, data: Data, expected: Expected) -> "Layout":
        """Work out the layout from the first file. The others must follow it."""
        id_column, headed = data.id or file.id, _has_header(file, data, expected)
        if file.text is not None:  # of a language model
            data = data.model_copy(update={"text": file.text, "label": file.label})
        others = {file.find(name) for name in (id_column, data.subject, data.weight, *data.drop)}
        label = data.label or file.label
        label = label or _only_column_left(file, expected, others, data.sensitive)
        features: dict[str, str | None] = {}
        if file.array is None and data.text and len(expected.columns) < 2:
            features = {next(iter(expected.columns), data.text): "string"}
        elif file.array is None and expected.columns:
            features = expected.columns
        elif file.array is None:
            names = [name for name in file.table.columns if name not in {*others, file.find(label)}]
            plain = [name for name in names if name not in map(file.find, data.sensitive)]
            names = plain if expected.shape == (len(plain),) else names
            numeric = expected.shape is not None
            features = {
                name: "number" if numeric or file.table[name].dtype.kind in "iuf" else None
                for name in names
            }
        return cls(
            label,
            id_column,
            data.subject,
            tuple(data.sensitive),
            tuple(data.drop),
            features,
            expected.shape,
            data.task == "classification" or bool(data.classes),
            data.text,
            data.weight,
            headed,
        )

    def title(self, name: str) -> str:
        """What messages and logs call a feature: its place, if its name may be a record's cell."""
        return name if self.headed else f"feature {list(self.features).index(name) + 1}"

    def dates_in(self, file: DataFile) -> list[str]:
        """The features of no stated type that hold dates as text."""
        untyped = (name for name, kind in self.features.items() if kind is None)
        return [
            name
            for name in untyped
            if pd.api.types.infer_dtype(cells := file.table[file.find(name)]) == "string"
            and cells.dropna().str.match(ISO_DATE).all()
        ]

    def labels(self, file: DataFile) -> pd.Series:
        column = file.table[file.find(self.label)]
        if isinstance(next(iter(column), None), list | np.ndarray):
            return pd.Series(flatten(column.tolist()))
        if column.dtype == "category":
            column = pd.Series(np.asarray(column))
        numbers = as_numbers(column, f"{file.name}, column {self.label!r}")
        if numbers.dtype.kind not in "iuf":
            return numbers
        # Codes such as 007 and 1.10 only look like numbers.
        padded = column.dtype.kind == "O" and column.str.match(r"0\d").any()
        is_code = padded or (self.classifies and (numbers.dropna() % 1).any())
        return column.astype(str).where(column.notna()) if is_code else numbers

    def inputs(self, file: DataFile) -> Inputs:
        if file.array is None:
            typed = {
                name: cast(file.table[file.find(name)], kind)
                for name, kind in self.features.items()
            }
            return pd.DataFrame(typed).reset_index(drop=True)
        array = file.array
        if not file.decoded or self.shape is None or fits(array.shape[1:], self.shape):
            return array
        first = np.asarray(array[:1])
        for form in IMAGE_FORMS:
            if form(first).size >= first.size and fits(form(first).shape[1:], self.shape):
                return array.map(form) if isinstance(array, Paged) else form(np.asarray(array))
        return array

    def records(self, file: DataFile) -> Records:
        """The records of a file that passed validation."""
        roles = (self.id, self.subject, self.label)
        identifiers = {file.find(name) for name in (*roles, *self.dropped)}
        used = {file.find(name) for name in (*roles, *self.features)}
        weight = file.find(self.weight)
        return Records(
            self.inputs(file),
            self.labels(file).to_numpy(),
            ids=as_text(file, self.id),
            subjects=as_text(file, self.subject),
            groups={
                name: file.table[found].to_numpy()
                for name in self.sensitive
                if (found := file.find(name))
            },
            weights=file.table[weight].to_numpy(float) if weight else None,
            rows=np.arange(1, len(file.table) + 1),
            identifiers=tuple(name for name in self.features if file.find(name) in identifiers),
            unused={
                str(name): np.asarray(column, None if column.dtype.kind in "biuf" else object)
                for name, column in file.table.items()
                if name not in used
            },
        )


def fits(shape: tuple[int, ...], expected: tuple[int, ...]) -> bool:
    return len(shape) == len(expected) and all(
        e in (-1, s) for s, e in zip(shape, expected, strict=True)
    )


def cast(column: pd.Series, kind: str | None) -> pd.Series:
    if column.dtype == "category":
        return column
    inferred = pd.api.types.infer_dtype(column)
    if kind == "category":
        whole = column.dtype.kind == "f" and not (column.dropna() % 1).any()
        return (column.astype("Int64") if whole else column).astype("category")
    if inferred == "decimal":
        column = column.astype(float)
    if kind == "string" or (kind is None and inferred in ("mixed", "mixed-integer")):
        return column.astype(str).where(column.notna())
    if kind == "datetime":
        offsets = inferred == "string" and column.str.contains(r":\d\d.*[-+Z]").any()
        return pd.to_datetime(column, format="ISO8601", utc=bool(offsets))
    if kind == "number" or kind in NUMBER_TYPES:
        column = pd.to_numeric(column)
    if kind in NUMBER_TYPES:
        whole = column.notna().all() and not (column.astype(float) % 1).any()
        keeps_type = whole or kind in ("double", "float")
        return column.astype(NUMBER_TYPES[kind] if keeps_type else "float64")
    if kind == "boolean" and column.isin([0, 1]).all():
        return column.astype(bool)
    return column


def _has_header(file: DataFile, data: Data, expected: Expected) -> bool:
    """Whether the features' names are known to be names. A first row like a record is refused."""
    if file.array is not None or expected.columns:  # no feature takes its name from the file
        return True
    given = (data.label, data.id, data.subject, data.text, *data.sensitive, *data.drop)
    found = [name for name in map(file.find, given) if name is not None and name != NO_LABEL]
    if not all(map(file.is_value, found)):
        return True
    names = [file.text] if file.text else list(file.table.columns) if found else []
    if (found and file.starts_with_record) or not _are_names(names):
        raise _no_header(file)
    return False


def _are_names(header: list[str]) -> bool:
    return all(re.fullmatch(COLUMN_NAME, str(name)) for name in header if name != NO_LABEL)


def _no_header(file: DataFile) -> InputError:
    return InputError(
        f"{file.name} seems to start with a record. Give it a header whose names are no values of "
        "their columns, and name the label with --label, or the text with --text."
    )


def _only_column_left(
    file: DataFile, expected: Expected, taken: set[str | None], sensitive: list[str]
) -> str:
    if file.array is not None:
        raise InputError(f"{file.name} has no array 'y'. Save it with np.savez(path, x=…, y=…).")
    named = {*taken, *map(file.find, (*expected.columns, *sensitive))}
    left = [str(name) for name in file.table.columns if name not in named]
    if len(left) != 1 or not expected.columns:
        numbers = pd.to_numeric(pd.Series(left, dtype=object), errors="coerce")
        if numbers.notna().any() or file.starts_with_record:
            raise _no_header(file)
        choice = f" It may be one of: {', '.join(left[:30])}." if left and _are_names(left) else ""
        raise InputError(
            f"Say which column of {file.name} is the label, with --label or data.label.{choice} "
            "A model without labels can be audited with --checks stored_records."
        )
    return left[0]
