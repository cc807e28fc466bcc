"""The outputs that a model serves besides its prediction, as numbers."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import HashingVectorizer

from privaudit.audit.data.records import Inputs, in_memory, in_pages
from privaudit.audit.models.native import Native
from privaudit.audit.models.outputs import NamedOutput, outputs_of

COMMONEST, HASHED, NUMBERS_READ = 32, 64, 8
WIDEST = 512
LARGEST = 1e30
NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
READABLE = (str, bytes, Number, date, time, timedelta, Enum, UUID)


@dataclass(frozen=True)
class Further:
    """What a model serves for some records, besides its prediction."""

    by_record: dict[str, np.ndarray]  # each a vector or a matrix
    by_batch: dict[str, Any]  # those with no row for each record

    @classmethod
    def of(cls, native: Native, inputs: Inputs) -> "Further":
        found, by_batch = defaultdict(list), {}
        for output in _outputs(native, inputs):
            if output.by_record:
                found[output.name].append(output.values)
            else:
                by_batch[output.name] = output.values
        by_record = {}
        for name, parts in found.items():
            if sum(map(len, parts)) == len(inputs) and len({p.shape[1:] for p in parts}) == 1:
                by_record[name] = np.concatenate(parts)
            else:
                by_batch[name] = parts[0]
        return cls(by_record, by_batch)

    @property
    def every(self) -> dict[str, Any]:
        return {**self.by_record, **self.by_batch}

    def numbers(self) -> dict[str, np.ndarray]:
        """Each output that can be read. Text is coded anew in each call, so ask for all at once."""
        found = {name: as_numbers(values) for name, values in self.by_record.items()}
        return {name: matrix for name, matrix in found.items() if matrix is not None}


def _outputs(native: Native, inputs: Inputs) -> Iterator[NamedOutput]:
    """The outputs besides the prediction. A model that returns a bare array is not asked again."""
    calls = [native.call] if native.prediction and native.network is None else []
    if native.served is not None and (native.prediction or native.network is None):
        calls.append(native.served)
    for call in calls:
        for batch in in_pages(inputs):
            outputs = outputs_of(call(in_memory(batch)), len(batch), several=call is native.call)
            yield from (one for one in outputs if one.name not in native.prediction)


def as_numbers(values: np.ndarray) -> np.ndarray | None:
    """A finite matrix with a row for each record, or None for objects that cannot be read."""
    if values.dtype.kind in "biufmM":
        return _finite(values.reshape(len(values), -1).astype(float))
    if not all(map(_is_readable, values.ravel())):
        return None
    texts = as_texts(values)
    written = np.full((len(texts), NUMBERS_READ), np.nan)
    for row, text in zip(written, texts, strict=True):
        found = NUMBER.findall(text)[:NUMBERS_READ]
        row[: len(found)] = list(map(float, found))
    commonest = texts.value_counts().index[:COMMONEST]
    columns = [written, texts.str.len(), *(texts == value for value in commonest)]
    if len(commonest) < texts.nunique():
        hashing = HashingVectorizer(n_features=HASHED, analyzer="char_wb", ngram_range=(3, 3))
        columns.append(hashing.transform(texts).toarray())
    return _finite(np.column_stack(columns).astype(float))


def as_texts(values: np.ndarray) -> pd.Series:
    return pd.Series([str(value) for value in values.tolist()])


def _is_readable(value: Any) -> bool:
    if isinstance(value, list | tuple | set | dict | np.ndarray):
        return all(map(_is_readable, value.values() if isinstance(value, dict) else value))
    if isinstance(value, bytes):  # an image, say, of which the bytes tell nothing
        return value.isascii()
    return isinstance(value, READABLE) or value is None or value is pd.NA


def _finite(matrix: np.ndarray) -> np.ndarray:
    """Make the numbers finite, mark the missing ones in columns, and drop constant columns."""
    missing = ~np.isfinite(matrix)
    matrix = np.hstack(
        [np.where(missing, 0, matrix).clip(-LARGEST, LARGEST), missing[:, missing.any(axis=0)]]
    )
    matrix = matrix[:, np.ptp(matrix, axis=0) > 0]
    if matrix.shape[1] > 2:
        extremes = [np.linalg.norm(matrix, axis=1), matrix.min(axis=1), matrix.max(axis=1)]
        if matrix.shape[1] > WIDEST:
            mixing = np.random.default_rng(0).standard_normal((matrix.shape[1], WIDEST // 2))
            matrix = matrix / matrix.std(axis=0) @ mixing
        matrix = np.column_stack([matrix, *extremes])
    return matrix
