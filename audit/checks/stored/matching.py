"""Which records stand among some stored rows, up to the rounding of single precision."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, spatial

from privaudit.audit.checks.stored.contents import View
from privaudit.audit.records import Inputs, Records, in_memory, take_inputs

DIRECTIONS, TOLERANCE = 6, 2e-5  # of the sketch, on columns that are scaled to about 1
NUMBERS_AT_ONCE, FEWEST_COLUMNS, EMPTY = 8_000_000, 3, -0.7310586


class Matches(NamedTuple):
    flags: np.ndarray  # for each record
    by_chance: bool  # most records have a twin in that form, so a made-up row may well match one


class Matcher:
    """Rows are compared by a few random projections, so that any number fit in memory."""

    def __init__(self, records: Records) -> None:
        self.records, self.sample = records, take_inputs(records.inputs, slice(200))
        self._forms: dict[View, Any] = {}
        self._sketches: dict[tuple[View, tuple[Any, ...]], tuple[np.ndarray, np.ndarray]] = {}

    def matches(self, stored: Any, view: View) -> Matches | None:
        """None if those rows have another form than the records, as given or as seen there."""
        for way in dict.fromkeys([view, in_memory]):
            if (form := self._form(way)) is None:
                continue
            columns: tuple[Any, ...] = ()
            if isinstance(stored, pd.DataFrame) and isinstance(form, pd.DataFrame):
                columns = tuple(name for name in form.columns if name in stored.columns)
                if len(columns) < max(min(FEWEST_COLUMNS, form.shape[1]), form.shape[1] / 2):
                    columns = ()
            if columns or _width(stored) == _width(form) > 1:
                return self._among(_numbers(stored, columns), way, columns)
        return None

    def _form(self, view: View) -> Any:
        if view not in self._forms:
            try:
                self._forms[view] = view(self.sample)
            except Exception:  # a part that is only used in training, such as a sampler
                self._forms[view] = None
        return self._forms[view]

    def _among(self, stored: Any, view: View, columns: tuple[Any, ...]) -> Matches:
        if (view, columns) not in self._sketches:
            sample = _numbers(self._forms[view], columns)
            largest = np.ravel(_dense(abs(sample).max(axis=0)))
            mixing = np.random.default_rng(0).standard_normal((len(largest), DIRECTIONS))
            mixing /= np.where(largest > 0, largest, 1)[:, None] * math.sqrt(len(largest))
            parts = [_numbers(view(page), columns) @ mixing for page in self._pages(len(largest))]
            self._sketches[view, columns] = mixing, np.concatenate(parts)
        mixing, ours = self._sketches[view, columns]
        # A row of one value, such as a blank example, is nobody's.
        varied = np.ravel(_dense(stored.max(axis=1)) > _dense(stored.min(axis=1)))
        varied |= stored.shape[1] == 1
        theirs = spatial.KDTree(np.unique((stored @ mixing)[varied], axis=0))
        flags = theirs.query(ours, p=np.inf, distance_upper_bound=TOLERANCE)[0] < np.inf
        return Matches(flags, pd.Series(ours[:, 0].round(9)).duplicated(keep=False).mean() > 0.5)

    def _pages(self, width: int) -> Iterator[Inputs]:
        size = max(NUMBERS_AT_ONCE // width, 64)
        for start in range(0, len(self.records), size):
            yield take_inputs(self.records.inputs, slice(start, start + size))


def _width(rows: Any) -> int:
    shape: Sequence[int] = getattr(rows, "shape", ())
    return math.prod(shape[1:]) if len(shape) > 1 and shape[0] else 0


def _dense(values: Any) -> np.ndarray:
    return np.asarray(values.toarray() if sparse.issparse(values) else values)


def _numbers(rows: Any, columns: Sequence[Any]) -> Any:
    if sparse.issparse(rows):
        return sparse.csr_array(rows, dtype=float)
    if not isinstance(rows, pd.DataFrame):
        rows = np.asarray(rows).reshape(len(rows), -1)
        rows = rows if rows.dtype.kind in "biuf" else pd.DataFrame(rows)
    if isinstance(rows, pd.DataFrame):
        table = rows[list(columns)] if columns else rows
        rows = np.column_stack([_column(column) for _, column in table.items()])
    return np.nan_to_num(rows.astype(float), nan=EMPTY, posinf=EMPTY, neginf=EMPTY)


def _column(column: pd.Series) -> np.ndarray:
    """Text becomes a number between 0 and 1, unless it spells one."""
    if column.dtype.kind in "biuf":
        return np.asarray(column.to_numpy(dtype=float, na_value=np.nan))
    codes, values = pd.factorize(column.astype(str).where(column.notna()))
    texts = np.asarray(values, dtype=object)
    spelled = pd.to_numeric(pd.Series(texts), errors="coerce").to_numpy(dtype=float)
    numbers = np.where(np.isnan(spelled), pd.util.hash_array(texts) / 2.0**64, spelled)
    return np.asarray(np.append(numbers, np.nan)[codes])
