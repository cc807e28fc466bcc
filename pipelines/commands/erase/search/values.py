"""Taking the people's own values from the data files, while those still have their rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from privaudit.audit.data.graphs import Nodes
from privaudit.audit.data.paged import Paged
from privaudit.pipelines.commands.erase.search.sources import SourceTable, records_of
from privaudit.pipelines.state.cells import WIDEST, cells_of, cells_of_array, headers_of
from privaudit.pipelines.state.lineage import Columns
from privaudit.pipelines.state.people import HEADERS, People
from privaudit.pipelines.state.phrases import Rows, phrases_of
from privaudit.pipelines.state.pseudonyms import Key, within


def with_values(
    people: People, tables: Sequence[SourceTable], layouts: Sequence[Columns], key: Key
) -> People:
    """Add the people's values. What was taken before stays, since the rows are about to go."""
    headers = np.concatenate([people.headers, *(_headers(columns, key) for columns in layouts)])
    people = replace(people, headers=np.unique(headers))
    theirs = (table.file.table[table.rows_by_id(people)] for table in tables)
    taken = key.of_values(rows.to_csv(index=False) for rows in theirs if len(rows))
    if np.isin(taken, people.taken).all():
        return people
    every, cells = [_rows(table, people) for table in tables], [people.cells]
    for table, rows in zip(tables, every, strict=True):
        if rows.theirs.any():
            found = [cells_of(_without_ids(rows, table, people), key)]
            if (array := table.file.array) is not None and not isinstance(array, Nodes):
                found.append(_cells_of_array(array, rows, key))
            known = np.concatenate(cells)["row"]
            cells += [some[~within(some["row"], known)] for some in found]
    phrases = np.union1d(people.phrases, phrases_of(every, key))
    return replace(
        people,
        phrases=phrases,
        cells=np.unique(np.concatenate(cells)),
        taken=np.union1d(people.taken, taken),
    )


def _rows(table: SourceTable, people: People) -> Rows:
    file, data, theirs = table.file, table.source.data, table.rows_by_id(people)
    records = records_of(file, data) if file.array is None else None
    if records is not None:  # with their copies under other ids
        theirs = theirs | within(table.key.of_contents(records), people.contents)
    persons = len(theirs) if table.persons is None else len(pd.unique(table.persons))
    features = (
        [] if records is None or data.text or file.text else list(pd.DataFrame(records.features))
    )
    # A record's own id may be someone else's in the next export.
    own_id = file.find(data.id or file.id) if data.subject or file.local_ids else None
    return Rows(file.table.drop(columns=own_id or []), theirs, persons, features)


def _cells_of_array(array: np.ndarray | Paged, rows: Rows, key: Key) -> np.ndarray:
    if len(array.shape) == 2 and array.shape[1] <= WIDEST:
        return cells_of(replace(rows, table=pd.DataFrame(np.asarray(array)).add_prefix("x/")), key)
    return cells_of_array(np.asarray(array[np.flatnonzero(rows.theirs)]), key)


def _without_ids(rows: Rows, table: SourceTable, people: People) -> Rows:
    ids = map(table.file.find, people.id_columns(table.file, table.persons))
    return replace(rows, table=rows.table.drop(columns=list(ids), errors="ignore"))


def _headers(columns: Columns, key: Key) -> np.ndarray:
    names = [
        columns.label,
        *(n for n in columns.features if n not in (columns.id, columns.subject)),
    ]
    found = np.zeros(len(names), HEADERS)
    found["column"], found["layout"] = headers_of(names, key), key.of_values(["\n".join(names)])
    found["is_label"][0] = True
    return found
