"""Arrays too large for memory, read a page at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np

from privaudit.audit.data.graphs import Nodes

NUMBERS_PER_PAGE = 16_000_000


@dataclass(frozen=True, eq=False)
class Paged:
    """An array on disk. Choosing rows reads nothing, and `np.asarray` reads them all."""

    read: Callable[[np.ndarray], np.ndarray]
    rows: np.ndarray

    @cached_property
    def _first(self) -> np.ndarray:
        return self.read(np.zeros(1, dtype=int))

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self._first.shape[1:])

    @property
    def ndim(self) -> int:
        return self._first.ndim

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._first.dtype

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: np.ndarray | slice) -> "Paged":
        return Paged(self.read, self.rows[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.read(self.rows), dtype=dtype)

    def __iter__(self) -> Iterator[np.ndarray]:
        for page in pages(self):
            yield from page

    def __reduce__(self) -> NoReturn:
        raise TypeError("paged records stay in the process that read them")

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "Paged":
        return Paged(lambda rows: change(self.read(rows)), self.rows)


def pages(array: np.ndarray | Paged | Nodes) -> Iterator[np.ndarray]:
    """Read an array in pages of even sizes, so that none is a single row by chance."""
    count = min(math.ceil(array.size / NUMBERS_PER_PAGE), len(array) // 2) or 1
    edges = np.linspace(0, len(array), count + 1).astype(int)
    for start, stop in pairwise(edges):
        yield np.asarray(array[start:stop])


def join_paged(parts: Sequence[np.ndarray | Paged]) -> Paged:
    starts = np.cumsum([0, *map(len, parts)])

    def read(rows: np.ndarray) -> np.ndarray:
        found = np.empty((len(rows), *parts[0].shape[1:]), dtype=parts[0].dtype)
        for part, start in zip(parts, starts, strict=False):
            if (here := (rows >= start) & (rows < start + len(part))).any():
                found[here] = part[rows[here] - start]
        return found

    return Paged(read, np.arange(starts[-1]))
