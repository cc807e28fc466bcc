"""Which records stand whole among some stored rows, up to the rounding of single precision."""

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, spatial

from privaudit.audit.checks.stored.cells import EMPTY, numbers_of
from privaudit.audit.checks.stored.chance import Hit, Overlap, are_quantiles, shifted
from privaudit.audit.data.pieces import View
from privaudit.audit.data.records import Inputs, Records, in_memory, take_inputs
from privaudit.audit.schema.errors import ServiceError

DIRECTIONS, TOLERANCE = 6, 2e-5  # of the sketch, on columns that are scaled to about 1
NUMBERS_AT_ONCE, FEWEST_COLUMNS, NARROW, GRID = 8_000_000, 3, 8, 2**22


class _Sketch:
    """Rows are compared by a few random projections, so that any number fit in memory."""

    def __init__(self, mixing: np.ndarray, ours: np.ndarray) -> None:
        self.mixing = mixing
        self.patterns, _ = pd.factorize(ours[:, 0].round(9) + 1j * ours[:, 1].round(9))
        points = ours[np.unique(self.patterns, return_index=True)[1]]
        self._tree, self._near = spatial.KDTree(points), np.zeros(GRID, dtype=bool)
        for corner in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
            self._near[self._cells(points[:, :2] + TOLERANCE * np.array(corner))] = True

    def matched(self, stored: Any) -> np.ndarray:
        """The pattern of each row that has one. A grid spares the tree most of the others."""
        near = stored[np.flatnonzero(self._near[self._cells(stored @ self.mixing[:, :2])])]
        if not near.shape[0]:
            return np.empty(0, dtype=int)
        # A row of one value, such as a blank example, is nobody's.
        varied = np.ravel(_dense(near.max(axis=1)) > _dense(near.min(axis=1)))
        points = np.nan_to_num((near @ self.mixing)[varied | (near.shape[1] == 1)])
        distance, pattern = self._tree.query(points, p=np.inf, distance_upper_bound=TOLERANCE)
        return np.asarray(pattern[distance < np.inf])

    @staticmethod
    def _cells(points: np.ndarray) -> np.ndarray:
        cells = np.floor(points / (8 * TOLERANCE)).astype(np.int64)
        return np.asarray((cells[:, 0] * 2_654_435_761 + cells[:, 1]) & (GRID - 1))


class WholeRows:
    def __init__(self, records: Records, members: int, views: Sequence[View]) -> None:
        self.records, self.members, self.views = records, members, views
        self.sample = take_inputs(records.inputs, slice(200))
        self._forms: dict[View, Any] = {}
        self._sketches: dict[tuple[View, tuple[Any, ...]], _Sketch | None] = {}

    def among(self, stored: Any, view: View | None = None) -> Hit | None:
        """Find the records as they are given, or as that or any other step sees them."""
        for way in dict.fromkeys([view or in_memory, in_memory, *self.views]):
            form, columns = self._form(way), tuple[Any, ...]()
            if isinstance(stored, pd.DataFrame) and isinstance(form, pd.DataFrame):
                columns = tuple(name for name in form.columns if name in stored.columns)
                if len(columns) < max(min(FEWEST_COLUMNS, form.shape[1]), form.shape[1] / 2):
                    columns = ()
            rows, width = stored, _width(form)
            if isinstance(stored, np.ndarray) and width > 1 and not stored.size % width:
                is_flat = stored.ndim == 1 and stored.size > width
                if is_flat or (stored.ndim > 1 and stored.size == width > NARROW):  # or one image
                    rows = stored.reshape(-1, width)
            fits = columns or _width(rows) == width > 1
            if fits and (hit := self._hit(_numbers(rows, columns), way, columns)):
                return hit
        return None

    def _hit(self, stored: Any, view: View, columns: tuple[Any, ...]) -> Hit | None:
        sketch, (rows, width) = self._sketch(view, columns), stored.shape
        if sketch is None or not len(matched := sketch.matched(stored)):
            return None
        is_dense = isinstance(stored, np.ndarray) and width > 1
        if is_dense and are_quantiles(stored):
            return None
        # Few numbers may meet by chance, as when each column is drawn from the real one.
        tested = is_dense and width <= rows and width <= NARROW**2 and len(matched) < rows
        shuffled = len(sketch.matched(shifted(stored))) if tested else 0
        whole = width > NARROW or len(matched) > min(rows / 100, 20)
        return Overlap(sketch.patterns, matched, rows, shuffled).hit(self.members, whole=whole)

    def _form(self, view: View) -> Any:
        if view not in self._forms:
            self._forms[view] = _seen(view, self.sample)
        return self._forms[view]

    def _sketch(self, view: View, columns: tuple[Any, ...]) -> _Sketch | None:
        if (view, columns) not in self._sketches:
            sample = _numbers(self._forms[view], columns)
            largest = np.ravel(_dense(abs(sample).max(axis=0)))
            mixing = np.random.default_rng(0).standard_normal((len(largest), DIRECTIONS))
            mixing /= np.where(largest > 0, largest, 1)[:, None] * math.sqrt(len(largest))
            parts = []
            for page in self._pages(1 if sparse.issparse(sample) else len(largest)):
                if _width(seen := _seen(view, page)) != _width(self._forms[view]):
                    self._sketches[view, columns] = None
                    return None
                parts.append(_numbers(seen, columns) @ mixing)
            self._sketches[view, columns] = _Sketch(mixing, np.nan_to_num(np.concatenate(parts)))
        return self._sketches[view, columns]

    def _pages(self, width: int) -> Iterator[Inputs]:
        size = max(NUMBERS_AT_ONCE // width, 64)
        for start in range(0, len(self.records), size):
            yield take_inputs(self.records.inputs, slice(start, start + size))


def _seen(view: View, inputs: Inputs) -> Any:
    """The records in that view. None if it does not take them, like a scaler of labels."""
    try:
        with warnings.catch_warnings(action="ignore"):
            seen = view(inputs.copy() if isinstance(inputs, pd.DataFrame | np.ndarray) else inputs)
    except ServiceError:  # the model's own process has ended, so nothing was seen
        raise
    except Exception:
        return None
    return seen if getattr(seen, "shape", ())[:1] == (len(inputs),) else None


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
        if rows.dtype.kind in "biuf":
            return np.where(np.isfinite(rows), rows, np.float64(EMPTY))
        rows = pd.DataFrame(rows)
    table = rows.loc[:, ~rows.columns.duplicated()][list(columns)] if columns else rows
    return np.column_stack([numbers_of(column) for _, column in table.items()])
