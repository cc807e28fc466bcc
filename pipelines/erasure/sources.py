"""The user's own data files. They are read, and never changed."""

from dataclasses import replace

import numpy as np

from privaudit.audit.errors import InputError
from privaudit.audit.labels import Task
from privaudit.audit.records import Records
from privaudit.pipelines.erasure.case import Source
from privaudit.pipelines.erasure.people import People, erased_in, hashing
from privaudit.pipelines.files.data import read_data
from privaudit.pipelines.files.tables import DataFile, as_text
from privaudit.pipelines.job import Data
from privaudit.pipelines.layout import Expected, Layout
from privaudit.pipelines.pseudonyms import Key

MOST_NEIGHBOURS = 50


def sources_of(data: Data) -> list[Source]:
    paths = (data.path, data.members, data.non_members, *(one.records for one in data.updates))
    return [Source(path=path, data=data) for path in paths if path is not None]


def rows_by_id(file: DataFile, data: Data, people: People, key: Key) -> np.ndarray:
    return people.in_table(
        file, as_text(file, data.subject or data.id or file.id), hashing(file, key)
    )


def renamed(source: Source) -> list[Source]:
    """A file that is gone may live on beside where it was, under another name."""
    alike = sorted(source.path.parent.glob(f"*{source.path.suffix}")) if source.path.suffix else []
    return [Source(path=path, data=source.data) for path in alike[:MOST_NEIGHBOURS]]


def records_of(file: DataFile, data: Data, rows: np.ndarray | None = None) -> Records | None:
    """As training read them. None if the file has lost a column that this takes."""
    try:
        layout = Layout.of(file, data, Expected())
    except InputError:
        return None
    if rows is not None:
        array = None if file.array is None else file.array[rows]
        file = replace(file, table=file.table[rows].reset_index(drop=True), array=array)
    if not len(file.table) or not all(map(file.find, (layout.label, *layout.features))):
        return None
    records, task = layout.records(file), Task(tuple(data.classes or ()))
    ids, subjects = (
        None if i is None else i.astype(str).astype(object) for i in (records.ids, records.subjects)
    )
    labels = records.labels if task.is_regression else task.respell(records.labels)
    return replace(records, labels=labels, ids=ids, subjects=subjects)


def rows_in(source: Source, people: People, key: Key, *, by_content: bool) -> np.ndarray:
    """The places of their records, from 1. Raises InputError if that cannot be told."""
    file = read_data(source.path, source.data)
    found = rows_by_id(file, source.data, people, key)
    has_ids = any(map(file.find, (*people.columns, *people.record_columns)))
    if by_content or not has_ids:
        if (records := records_of(file, source.data)) is not None:
            found |= erased_in([people], file, records, None, key)
        elif not has_ids and len(file.table):
            raise InputError("It has lost the columns by which the records are known.")
    return np.flatnonzero(found) + 1
