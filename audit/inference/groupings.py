"""Which records make up each class and each sensitive group."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from privaudit.audit.data.records import Records
from privaudit.audit.tasks.task import Task

CLASS, EMPTY, OTHERS = "class", "(no value)", "(all others)"
FEW_VALUES = 20  # a column with more may be a measurement, or may name single people
FEWEST_TO_NAME = 10  # people who share a value of such a column, for it to go into the result


@dataclass(frozen=True)
class Grouping:
    """One way to divide the records. Every record is in exactly one of its groups."""

    by: str
    names: list[str]
    codes: np.ndarray  # each record's place among the names
    listed: bool = True  # or else a group is shown only if no listed one shows the leak
    of_classes: bool = False
    output: int | None = None  # of several labels, the one whose classes these are

    def take(self, rows: np.ndarray) -> "Grouping":
        return replace(self, codes=self.codes[rows])

    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.names))

    def rows(self, among: np.ndarray) -> list[np.ndarray]:
        """For each group, the numbers of its records."""
        rows = np.flatnonzero(among)
        rows = rows[np.argsort(self.codes[rows], kind="stable")]
        return np.split(rows, np.cumsum(self.take(rows).counts())[:-1])


def groupings_of(parts: Sequence[Records], task: Task) -> list[Grouping]:
    """The groupings of the records of all these parts, one part after the other."""
    found = []
    if task.classes:
        codes = np.concatenate([task.positions(part.labels) for part in parts])
        found.append(Grouping(CLASS, list(map(str, task.classes)), codes, of_classes=True))
    for place, (name, one) in enumerate(zip(task.names, task.parts, strict=True)):
        if one.classes:
            codes = np.concatenate([one.positions(part.labels[:, place]) for part in parts])
            classes, listed = [f"{name}: {c}" for c in one.classes], len(task.parts) <= FEW_VALUES
            found.append(Grouping(CLASS, classes, codes, listed, of_classes=True, output=place))
    for column in parts[0].groups:
        people = np.concatenate([part.people for part in parts])
        values = [part.groups.get(column, np.full(len(part), None)) for part in parts]
        found += _by_column(column, pd.Series(np.concatenate(values)).infer_objects(), people)
    return found


def _by_column(by: str, values: pd.Series, people: np.ndarray) -> Iterator[Grouping]:
    numeric = values.dtype.kind in "iuf"
    whole = numeric and not (values.dropna() % 1).any()
    banded = numeric and values.nunique() > FEW_VALUES
    if banded:
        yield _grouping(by, _quartiles(values))
    # Whole numbers may as well be codes, of clinics say, and a band would hide the one exposed.
    if whole or not banded:
        names = values.map("{:.0f}".format if whole else str).where(values.notna())
        sharing = pd.Series(people).groupby(names).nunique()
        if banded or sharing.median() < (3 if len(sharing) > FEW_VALUES else 2):
            names = names.mask(names.map(sharing) < FEWEST_TO_NAME, OTHERS)
        yield _grouping(by, names.astype("category"), listed=not banded)


def _quartiles(values: pd.Series) -> pd.Series:
    """Four bands, named by the inner cuts alone: the extremes are someone's own values."""
    cuts = np.unique([float(f"{cut:.3g}") for cut in values.quantile([0.25, 0.5, 0.75])])
    middle = [f"over {low:g}, up to {high:g}" for low, high in pairwise(cuts)]
    bands = [f"up to {cuts[0]:g}", *middle, f"over {cuts[-1]:g}"]
    return pd.cut(values, [-np.inf, *cuts, np.inf], labels=bands).cat.remove_unused_categories()


def _grouping(by: str, categories: pd.Series, *, listed: bool = True) -> Grouping:
    names, codes = list(categories.cat.categories), categories.cat.codes.to_numpy(dtype=int)
    if (codes < 0).any():
        names, codes = [*names, EMPTY], np.where(codes < 0, len(names), codes)
    return Grouping(by, names, codes, listed)
