"""Keeping people's own values out of the lists of categories that a new model would carry over."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from privaudit.audit.records import Records
from privaudit.pipelines.erasure.phrases import Rows, phrases_of
from privaudit.pipelines.pseudonyms import Key

IsTheirs = Callable[[object], bool]


def phrases_only_of(gone: Records, rest: Records, key: Key) -> np.ndarray:
    if not isinstance(gone.inputs, pd.DataFrame) or not isinstance(rest.inputs, pd.DataFrame):
        return phrases_of([], key)
    table = pd.concat([gone.inputs, rest.inputs], ignore_index=True)
    persons = len({*gone.people, *rest.people})
    theirs = np.arange(len(table)) < len(gone)
    return phrases_of([Rows(table, theirs, persons, list(table.columns))], key)


def without_categories(records: Records, is_theirs: IsTheirs) -> Records:
    """pandas keeps a category after its last row has gone, and boosters save them all."""
    if not isinstance(table := records.inputs, pd.DataFrame):
        return records
    table = table.copy(deep=False)
    for name, column in table.select_dtypes("category").items():
        unused = column.cat.categories.difference(column.dropna().unique())
        table[name] = column.cat.remove_categories(list(filter(is_theirs, unused)))
    return replace(records, inputs=table)
