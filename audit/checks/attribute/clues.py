"""What is to be inferred, and what the model adds to an attacker's other knowledge."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from privaudit.audit.checks.membership.evidence import plain_numbers
from privaudit.audit.errors import NotApplicable
from privaudit.audit.labels import spelling
from privaudit.audit.models.predictor import Predictor
from privaudit.audit.records import Inputs, Records

MOST_VALUES, MOST_TRIED, FEWEST_PEOPLE, WIDEST = 10, 64, 30, 64


def coded(values: np.ndarray, member: np.ndarray, person: np.ndarray) -> np.ndarray:
    """Numbers in quarters, and rare values as one. -1 stands for empty, or too rare even so."""
    column = pd.Series(values).infer_objects()
    if column.dtype.kind in "iuf" and column.nunique() > MOST_VALUES:
        edges = np.unique(column.quantile([0.25, 0.5, 0.75]))
        column = pd.Series(np.searchsorted(edges, column)).where(column.notna())
    codes = np.asarray(pd.factorize(column.map(spelling, na_action="ignore"), sort=True)[0])
    for instead in (codes.max() + 1, -1):
        table = pd.DataFrame({"code": codes, "side": member, "person": person})[codes >= 0]
        people = table.groupby(["code", "side"]).person.nunique().unstack(fill_value=0).min(axis=1)
        kept = people[people >= FEWEST_PEOPLE].nlargest(MOST_VALUES).index
        codes = np.where(np.isin(codes, kept) | (codes < 0), codes, instead)
    return np.asarray(np.unique(np.append(codes, -1), return_inverse=True)[1][:-1] - 1)


@dataclass(frozen=True)
class Clues:
    public: np.ndarray  # the other columns and the label
    model: np.ndarray
    source: str  # of those, in words
    shown: np.ndarray | None  # the model's answer to the true record, against each value's

    @classmethod
    def of(cls, target: Predictor, records: Records, name: str, codes: np.ndarray) -> "Clues":
        targets, features = target.task.targets(records.labels), records.features
        if (column := _column(records, name)) is None:
            seen, source = _embedding(target, records)
            return cls(plain_numbers(features, targets), seen, source, None)
        if isinstance(features, pd.DataFrame):
            others = features.assign(**{column: 0})
        else:
            others = np.delete(np.asarray(features), column, axis=1)
        fit, gaps = _trying_each_value(target, records, column, codes)
        return cls(plain_numbers(others, targets), fit, "its confidence under each value", gaps)


def _column(records: Records, name: str) -> Any:
    """Where the model takes the attribute, by its name or else by its values."""
    features, values = records.features, records.groups[name]
    if isinstance(features, pd.DataFrame):
        same = [c for c in features.columns if str(c).casefold() == name.casefold()]
        ours = pd.factorize(values)[0]
        same += [c for c in features.columns if (pd.factorize(features[c])[0] == ours).all()]
        return next(iter(same), None)
    if features.ndim != 2 or values.dtype.kind not in "biuf":
        return None
    same_values = (np.asarray(features) == values[:, None]).all(axis=0)
    return int(same_values.argmax()) if same_values.any() else None


def _trying_each_value(
    target: Predictor, records: Records, column: Any, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fredrikson et al. 2015: a model fits a member's label best under their own value."""
    inputs, size = records.inputs, codes.max() + 1
    cells = pd.Series(
        inputs[column] if isinstance(inputs, pd.DataFrame) else np.asarray(inputs)[:, column]
    )
    true, fits, gaps = _fit(target, inputs, records), [], []
    for code in range(size):
        common = cells[codes == code].value_counts()
        values = common[common > 0].index[: MOST_TRIED // size]
        tried = np.stack([_fit(target, _with(inputs, column, v), records) for v in values])
        fits.append(tried.max(axis=0))
        gaps.append(np.abs(tried - true).min(axis=0))
    fit = np.column_stack(fits)
    behind = fit - fit.max(axis=1, keepdims=True)
    clues = np.hstack([behind, np.exp(fit), behind == 0, np.log(np.exp(-behind.clip(-20)) - 0.999)])
    return clues, np.log(np.column_stack(gaps) + 1e-9)


def _with(inputs: Inputs, column: Any, value: object) -> Inputs:
    if isinstance(inputs, pd.DataFrame):
        filled = pd.Series([value] * len(inputs), inputs.index, inputs[column].dtype)
        return inputs.assign(**{str(column): filled})
    changed = np.array(inputs)
    changed[:, column] = value
    return changed


def _fit(target: Predictor, inputs: Inputs, records: Records) -> np.ndarray:
    """How well the model's answer agrees with each label, as a log-probability."""
    answers, truth = target(inputs), target.task.targets(records.labels)
    if target.task.is_regression:
        return np.asarray(-np.log1p(30 * np.abs(answers - truth) / (truth.std() or 1)))
    return np.asarray(answers[np.arange(len(truth)), truth])


def _embedding(target: Predictor, records: Records) -> tuple[np.ndarray, str]:
    seen, source = target(records.inputs).reshape(len(records), -1), "its scores"
    if target.native.network is not None:
        from privaudit.audit.models.layers import last_features

        with suppress(NotApplicable):
            inner = last_features(target.native.network, records.inputs)
            seen, source = np.hstack([seen, inner]), "its embedding"
    if seen.shape[1] > WIDEST:
        seen = (seen - seen.mean(axis=0)) / (seen.std(axis=0) + 1e-6)
        seen = seen @ np.linalg.eigh(seen.T @ seen)[1][:, -WIDEST:]
    return np.column_stack([seen, _fit(target, records.inputs, records)]), source
