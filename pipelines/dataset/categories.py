"""Keeping people's own values out of the lists of categories that a new model would carry over."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from privaudit.audit.data.records import Records
from privaudit.audit.training.recipe import Recipe
from privaudit.pipelines.state.people import NONE, People
from privaudit.pipelines.state.phrases import Rows, phrases_of
from privaudit.pipelines.state.pseudonyms import Key
from privaudit.pipelines.state.traces import Tracer


@dataclass(frozen=True)
class OwnValues:
    """The ids and the values of the people who are left out of a training."""

    tracer: Tracer

    @classmethod
    def of(cls, tables: Iterable[Rows], everyone: Iterable[People], key: Key) -> "OwnValues":
        everyone = list(everyone)
        ids = np.concatenate([NONE, *(one.known for one in everyone)])
        phrases = [phrases_of(list(tables), key), *(one.phrases for one in everyone)]
        return cls(Tracer(People(None, [], ids, phrases=np.concatenate(phrases)), key))

    def out_of_records(self, records: Records) -> Records:
        """Drop their categories: pandas keeps one after its last row, and boosters save all."""
        if not isinstance(table := records.inputs, pd.DataFrame):
            return records
        table = table.copy(deep=False)
        for name, column in table.select_dtypes("category").items():
            unused = column.cat.categories.difference(column.dropna().unique())
            table[name] = column.cat.remove_categories(list(filter(self._include, unused)))
        return replace(records, inputs=table)

    def out_of_recipe(self, recipe: Recipe | None) -> Recipe | None:
        return recipe and recipe.without(self._include)

    def _include(self, value: object) -> bool:
        return bool(self.tracer.names_in([str(value)]))


def rows_of(records: Records, theirs: np.ndarray) -> list[Rows]:
    """The records' columns of categories and of text, since only those can be carried over."""
    if not isinstance(table := records.inputs, pd.DataFrame) or not theirs.any():
        return []
    table = table.select_dtypes(exclude="number")
    return [Rows(table, theirs, len(set(records.people)), list(table.columns))]
