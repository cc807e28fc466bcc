"""Which models are trained on the same people, so that one id means one person in both."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from privaudit.audit.data.spellings import canonical
from privaudit.pipelines.data.readers.data_file import DataFile, as_text
from privaudit.pipelines.data.readers.delimited import plain_name
from privaudit.pipelines.state.lineage import Columns
from privaudit.pipelines.state.people import Scope

# Two tables are about the same people if, under the same ids, two columns agree as chance cannot.
FEWEST_SHARED, MOST_COMPARED = 20, 2000
AGREEMENT, BY_CHANCE, COLUMNS = 0.9, 0.6, 2


@dataclass(frozen=True)
class ModelMatch:
    """A model's data, and what it has under the request's ids."""

    contents: np.ndarray  # of the records with those ids, if there are any
    source_digests: set[str]
    tables: list[tuple[DataFile, Columns]]

    def is_related_to(self, other: "ModelMatch") -> bool:
        return bool(
            np.isin(self.contents, other.contents).any()
            or (self.source_digests & other.source_digests) - {""}
            or any(_agree(*ours, *theirs) for ours, theirs in product(self.tables, other.tables))
        )

    def is_numbered_like(self, other: "ModelMatch") -> bool:
        """Whether their ids' ranges overlap, so that a number may have been meant for the other."""
        pairs = product(self._ranges(), other._ranges())
        return any(ours[0] <= theirs[1] and theirs[0] <= ours[1] for ours, theirs in pairs)

    def _ranges(self) -> Iterator[tuple[float, float]]:
        for file, columns in self.tables:
            if (ids := as_text(file, columns.subject or columns.id)) is not None:
                numbers = pd.to_numeric(pd.Series(ids), errors="coerce")
                yield numbers.min(), numbers.max()


def related_models(
    models: dict[str, ModelMatch], scope: Scope, certain: Sequence[str]
) -> list[str]:
    """Those related to a model in which the person is certain, or all if they are of one kind.

    Between unrelated matches nothing shows which is the person, so then none is taken. Nor is the
    only match, if unrelated data are numbered alike: the person may be in no model at all.
    """
    matches = {name: one for name, one in models.items() if len(one.contents)}
    if settled := {*(scope.related or ()), *certain}:
        return sorted(_reached(settled, matches))
    group = _reached(set(list(matches)[:1]), matches)
    if group != set(matches) or scope.unrelated:
        return []
    unrelated = (models[name] for name in models.keys() - _reached(group, models))
    is_rivalled = any(a.is_numbered_like(b) for a, b in product(matches.values(), unrelated))
    return [] if is_rivalled else sorted(group)


def _reached(names: set[str], matches: dict[str, ModelMatch]) -> set[str]:
    found, waiting = set(names), [name for name in names if name in matches]
    while waiting:
        one = matches[waiting.pop()]
        more = [name for name in matches if name not in found and one.is_related_to(matches[name])]
        found, waiting = found | set(more), waiting + more
    return found


def _agree(first: DataFile, ours: Columns, second: DataFile, theirs: Columns) -> bool:
    left, right = _by_person(first, ours), _by_person(second, theirs)
    if len(shared := left.index.intersection(right.index)[:MOST_COMPARED]) < FEWEST_SHARED:
        return False
    agreeing = 0
    for name in left.columns.intersection(right.columns):
        a, b = (table.loc[shared, name].map(str).map(canonical) for table in (left, right))
        chance = a.value_counts(normalize=True).mul(b.value_counts(normalize=True)).sum()
        agreeing += (a == b).mean() >= AGREEMENT and chance <= BY_CHANCE
    return agreeing >= COLUMNS


def _by_person(file: DataFile, columns: Columns) -> pd.DataFrame:
    """The table by person, or an empty one if it is no longer what the model was trained on."""
    ids = as_text(file, columns.subject or columns.id)
    if ids is None or not all(map(file.find, (columns.label, *columns.features))):
        return pd.DataFrame()
    table = file.table.drop(columns=[c for c in map(file.find, (columns.id, columns.subject)) if c])
    table = table.set_axis([canonical(str(one)) for one in ids]).rename(columns=plain_name)
    return table.loc[~table.index.duplicated(), ~table.columns.duplicated()]
