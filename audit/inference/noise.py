"""Noisy copies of records, and how often the model still gets them right."""

import numpy as np
import pandas as pd

from privaudit.audit.data.paged import Paged
from privaudit.audit.data.records import Inputs, Records
from privaudit.audit.tasks.predictor import Predictor

LEVELS = (0.1, 0.3)  # in standard deviations of the data


def noisy_copy(records: Records, level: float, rng: np.random.Generator) -> Inputs:
    """Add Gaussian noise to numbers, and swap some text and yes-or-no cells between records."""
    inputs = records.inputs
    if isinstance(inputs, Paged):
        return inputs.map(lambda page: _jitter(page, level, rng, axis=None))
    if not isinstance(inputs, pd.DataFrame):
        return _jitter(np.asarray(inputs), level, rng, axis=0 if inputs.ndim == 2 else None)
    copy = inputs.copy()
    for name in inputs.columns.difference(list(records.identifiers), sort=False):
        column = inputs[name]
        if column.dtype.kind in "iuf" and column.nunique() > 2:
            moved = _jitter(column.to_numpy(dtype=float, na_value=np.nan), level, rng, axis=0)
            whole = not (column.dropna() % 1).any()  # also as floats, beside empty cells
            copy[name] = pd.Series(moved.round() if whole else moved).astype(column.dtype)
        else:
            rows = np.arange(len(column))
            swapped = np.where(rng.random(len(rows)) < level / 3, rng.permutation(rows), rows)
            copy[name] = column.iloc[swapped].reset_index(drop=True)
    return copy


def _jitter(
    values: np.ndarray, level: float, rng: np.random.Generator, axis: int | None
) -> np.ndarray:
    spread = level * np.nanstd(values[:2000], axis=axis)
    noise = rng.standard_normal(values.shape, dtype=np.float32) * spread
    moved = np.clip(values + noise, np.nanmin(values, axis=axis), np.nanmax(values, axis=axis))
    return np.asarray((moved if values.dtype.kind == "f" else moved.round()).astype(values.dtype))


def answers_right(model: Predictor, inputs: Inputs, labels: np.ndarray) -> np.ndarray:
    """Whether the model's top class is the label, for each record."""
    return np.asarray(model.task.decided(model(inputs)) == model.task.targets(labels))


def robustness(model: Predictor, records: Records, copies: int) -> np.ndarray:
    """The share of copies answered rightly, at each level. Every model gets the same copies."""
    rng, shares = np.random.default_rng(0), np.zeros((*records.labels.shape, len(LEVELS)))
    for column, level in enumerate(LEVELS):
        for _ in range(copies):
            noisy = noisy_copy(records, level, rng)
            shares[..., column] += answers_right(model, noisy, records.labels)
    return shares / copies
