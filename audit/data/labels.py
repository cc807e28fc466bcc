"""Labels in all their spellings, and the classes they stand for."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from privaudit.audit.schema.errors import InputError


def classes_in(labels: np.ndarray) -> tuple[Any, ...]:
    """The classes among these labels, sorted. Spellings of one label are one class."""
    counts = pd.Series(labels).value_counts()
    commonest = {spelling(label): label for label in reversed(counts.index.tolist())}
    return tuple(sorted(commonest.values(), key=lambda c: (isinstance(c, str), c)))


def positions(classes: Sequence[Any], labels: Iterable[Any]) -> np.ndarray:
    """Each label's place among the classes, or -1. An exact match goes first."""
    if not len(classes):
        return np.full(len(list(labels)), -1)
    codes, values = pd.factorize(pd.Series(labels))
    exact = {label: place for place, label in enumerate(classes)}
    loose = {spelling(label): place for place, label in enumerate(classes)}
    places = [exact.get(value, loose.get(spelling(value), -1)) for value in values]
    return np.asarray(np.array([*places, -1])[codes])


def named_or_numbered(classes: Sequence[Any], answers: Any) -> np.ndarray | None:
    """The classes that a model's answers are, by name or by number from 0, if they all are."""
    found = (positions(known, answers) for known in (classes, range(len(classes))))
    return next((places for places in found if (places >= 0).all()), None)


def spelling(label: Any) -> str:
    """One text for 1, 1.0, "1" and True, and one for "Yes" and " yes"."""
    text = str(label).strip().casefold()
    text = {"true": "1", "false": "0"}.get(text, text)
    return str(int(text.partition(".")[0])) if re.fullmatch(r"[-+]?\d+(\.0*)?", text) else text


def flatten(labels: Any) -> np.ndarray:
    """One label a record, from a vector, a column vector or one-hot rows; or else a row of them."""
    try:
        array = np.asarray(labels)
    except ValueError:
        array = np.array(None)
    if not array.ndim or 0 in array.shape[1:]:
        raise InputError("The records differ in how many labels they have. Give each as many.")
    if array.ndim > 2:
        array = array.reshape(len(array), math.prod(array.shape[1:]))
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    elif array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all():
        array = array.argmax(axis=1)
    return array.astype(str).astype(object) if array.dtype.kind in "SU" else array


def as_cells(labels: Any) -> Any:
    """Labels as one column of a table. Where a record has several, its cell holds them all."""
    array = flatten(labels)
    return array if array.ndim == 1 else list(array)


def look_continuous(labels: np.ndarray) -> bool:
    """Whether these are measurements, not classes: fractions, or very many whole numbers."""
    if labels.ndim > 1:
        return any(look_continuous(pd.Series(one).infer_objects().to_numpy()) for one in labels.T)
    if labels.dtype.kind not in "iuf":
        return False
    values = np.unique(labels[np.isfinite(labels)])
    if len(values) <= 2:
        return False
    numbered_classes = values.max() - values.min() < len(values) and len(labels) >= 5 * len(values)
    return bool((values % 1 != 0).any() or (len(values) > 50 and not numbered_classes))
