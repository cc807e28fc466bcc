"""What is to be inferred, and what the model adds to an attacker's other knowledge."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from privaudit.audit.checks.attribute.columns import determines, stating
from privaudit.audit.data.labels import spelling
from privaudit.audit.data.records import Inputs, Records
from privaudit.audit.inference.evidence import plain_numbers
from privaudit.audit.models.further import Further, as_numbers
from privaudit.audit.schema.errors import NotApplicable
from privaudit.audit.tasks.predictor import Predictor

MOST_NUMBERS, MOST_VALUES, MOST_TRIED, FEWEST_PEOPLE, WIDEST = 10, 50, 64, 30, 64
FEW = 8  # columns of an output that are compared under each value
RARER = "the rarer values"


@dataclass(frozen=True)
class Values:
    """An attribute as it is inferred: numbers in quarters, and rare values as one."""

    codes: np.ndarray  # -1 stands for empty, or too rare even so
    names: list[str]
    pooled: int  # the values that count as one
    too_rare: int  # the members whose value is not inferred

    @classmethod
    def of(cls, values: np.ndarray, member: np.ndarray, person: np.ndarray) -> "Values":
        column = pd.Series(values).infer_objects()
        if column.dtype.kind in "iuf" and column.nunique() > MOST_NUMBERS:
            quarters = np.searchsorted(np.unique(column.quantile([0.25, 0.5, 0.75])), column)
            column = pd.Series([f"band {one + 1}" for one in quarters]).where(column.notna())
        column = column.map(spelling, na_action="ignore").astype(object)

        def frequent(cells: pd.Series) -> pd.Index:
            people = pd.Series(person).groupby([cells, member]).nunique().unstack(fill_value=0)
            fewest = people.reindex(columns=[False, True], fill_value=0).min(axis=1)
            return fewest[fewest >= FEWEST_PEOPLE].sort_values(ascending=False, kind="stable").index

        rare = column.notna() & ~column.isin(frequent(column)[:MOST_VALUES])
        names = sorted(frequent(column.mask(rare, RARER)))
        codes = pd.Index(names).get_indexer(column.mask(rare, RARER))
        pooled = column[rare].nunique() if RARER in names else 0
        return cls(codes, names, pooled, int((rare & member & (codes < 0)).sum()))


@dataclass(frozen=True)
class Clues:
    public: np.ndarray  # the other columns and the label
    model: np.ndarray
    source: str  # of those, in words
    shown: np.ndarray | None  # the model's answer to the true record, against each value's
    hidden: list[Hashable]  # the model's columns that state the attribute


def clues_to(target: Predictor, records: Records, name: str, codes: np.ndarray) -> Iterator[Clues]:
    """Gather clues by trying each value if the model takes the attribute, else by its embedding.

    Where it takes only a part, such as an age band, both are tried.
    """
    targets, features = target.task.targets(records.labels), records.features
    if hidden := _hidden(records, name, codes):
        table = _table(features)
        forms = table.groupby(hidden, dropna=False, observed=True).ngroup().to_numpy()
        others = table.copy()
        others[hidden] = 0
        fit, gaps = _trying_each_value(target, records, hidden, forms, codes)
        source = "its answers under each value"
        yield Clues(plain_numbers(others, targets), fit, source, gaps, hidden)
        if (pd.Series(codes).groupby(forms).nunique() == 1).all() or determines(forms, codes):
            return
    seen, source = _embedding(target, records)
    yield Clues(plain_numbers(features, targets), seen, source, None, [])


def _hidden(records: Records, name: str, codes: np.ndarray) -> list[Any]:
    """Where the model takes the attribute: by its name, and by its values."""
    if records.features.ndim != 2:
        return []
    table, first = _table(records.features), np.unique(records.person_numbers, return_index=True)[1]
    named = [column for column in table if str(column).casefold() == name.casefold()]
    same = stating(table.iloc[first], records.groups[name][first], codes[first])
    return [*dict.fromkeys([*named, *same])]


def _table(inputs: Inputs) -> pd.DataFrame:
    return inputs if isinstance(inputs, pd.DataFrame) else pd.DataFrame(np.asarray(inputs))


def _trying_each_value(
    target: Predictor, records: Records, hidden: list[Any], forms: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fredrikson et al. 2015: a model fits a member's label best under their own value.

    The hidden columns change together, to the commonest `forms` that they have with that value.
    """
    inputs, size = records.inputs, codes.max() + 1
    true, fits, gaps, shown = _fit(target, inputs, records), [], [], []
    for code in range(size):
        rows = np.flatnonzero(codes == code)
        _, first, counts = np.unique(forms[rows], return_index=True, return_counts=True)
        donors = rows[first[np.argsort(-counts, kind="stable")]][: MOST_TRIED // size]
        tried = np.stack([_fit(target, _like(inputs, hidden, row), records) for row in donors])
        some = donors[: max(MOST_TRIED // 4 // size, 1)]
        shown.append([_further(target, _like(inputs, hidden, row)) for row in some])
        fits.append(tried.max(axis=0))
        gaps.append(np.abs(tried - true).min(axis=0))
    fit = np.column_stack(fits)
    behind = fit - fit.max(axis=1, keepdims=True)
    clues = np.hstack([behind, np.exp(fit), behind == 0, np.log(np.exp(-behind.clip(-20)) - 0.999)])
    extremes = _extremes(shown, len(records))
    return np.column_stack([clues, *extremes]), np.log(np.column_stack(gaps) + 1e-9)


def _further(target: Predictor, inputs: Inputs) -> dict[str, np.ndarray]:
    """The outputs besides the prediction. Of a wide one, only its length and its extremes."""
    found = Further.of(target.native, inputs).by_record
    for name, values in found.items():
        if values.dtype.kind == "f" and values[0].size > FEW:
            found[name] = np.column_stack(
                [np.linalg.norm(values, axis=1), values.min(axis=1), values.max(axis=1)]
            )
    return found


def _extremes(shown: list[list[dict[str, np.ndarray]]], records: int) -> Iterator[np.ndarray]:
    """For each value, how low and how high an output went under it, as a distance to the nearest
    known case does under a member's own value."""
    tries = [one for of_value in shown for one in of_value]
    starts = np.cumsum([0, *map(len, shown)])[:-1]
    for name in (name for name in tries[0] if all(name in one for one in tries)):
        if (numbers := as_numbers(np.concatenate([one[name] for one in tries]))) is None:
            continue
        ranks = stats.rankdata(_narrowed(numbers, FEW), axis=0) / len(numbers)
        for column in ranks.T.reshape(-1, len(tries), records):
            low, high = np.minimum.reduceat(column, starts), np.maximum.reduceat(column, starts)
            yield np.vstack([low, high, low == low.min(axis=0), high == high.max(axis=0)]).T


def _like(inputs: Inputs, columns: list[Any], row: int) -> Inputs:
    """Every record, with that row's cells in those columns."""
    if isinstance(inputs, pd.DataFrame):
        table = inputs.copy()
        table[columns] = inputs[columns].iloc[[row] * len(inputs)].set_axis(inputs.index)
        return table
    changed = np.array(inputs)
    changed[:, columns] = changed[row, columns]
    return changed


def _fit(target: Predictor, inputs: Inputs, records: Records) -> np.ndarray:
    """How well the model's answer agrees with each label, as a log-probability."""
    return target.task.log_likelihood(target(inputs), target.task.targets(records.labels))


def _embedding(target: Predictor, records: Records) -> tuple[np.ndarray, str]:
    seen, source = target(records.inputs).reshape(len(records), -1), "its scores"
    if target.native.network is not None:
        from privaudit.audit.models.layers import last_features

        with suppress(NotApplicable):
            inner = last_features(target.native.network, records.inputs)
            seen, source = np.hstack([seen, inner]), "its embedding"
    further = Further.of(target.native, records.inputs).numbers()
    parts = [_narrowed(one, WIDEST) for one in (seen, *further.values())]
    source += " and other outputs" if further else ""
    return np.column_stack([*parts, _fit(target, records.inputs, records)]), source


def _narrowed(numbers: np.ndarray, width: int) -> np.ndarray:
    """Reduce the columns to their main directions."""
    if numbers.shape[1] <= width:
        return numbers
    scaled = (numbers - numbers.mean(axis=0)) / (numbers.std(axis=0) + 1e-6)
    return np.asarray(scaled @ np.linalg.eigh(scaled.T @ scaled)[1][:, -width:])
