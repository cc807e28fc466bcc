"""Which records stand in a table that has some of their columns, in any order, named or not."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, sparse

from privaudit.audit.checks.stored.cells import EMPTY, numbers_of, single
from privaudit.audit.checks.stored.chance import UNLIKELY, Hit, Overlap, are_quantiles, shifted

SAMPLED_ROWS, SAMPLED_CELLS = 512, 100_000
# How surprising the agreement must be, in bits, and how much more for each liberty that we took.
BITS, BITS_IF_UNNAMED, BITS_FOR_SKIPPING = 12, 10, 3
MOST_KEYS, REPEATS = 3, 3  # of a table by groups; the repeats that it lacks
Pairs = list[tuple[int, int]]  # a stored column, and the column of ours that it is


class SomeColumns:
    def __init__(self, table: pd.DataFrame, members: int) -> None:
        self.table, self.members = table, members
        self.names = {_plain(name): place for place, name in enumerate(table.columns)}

    @cached_property
    def numbers(self) -> np.ndarray:
        return np.array([numbers_of(column) for _, column in self.table.items()]).T

    @cached_property
    def _ours(self) -> np.ndarray:
        return single(self.numbers)

    @cached_property
    def _shares(self) -> tuple[pd.Index, sparse.csr_array]:
        """Every value that we have, and the share of each column's cells that hold it."""
        count, width = self._ours.shape
        codes, values = pd.factorize(self._ours.T.ravel())
        cells = np.full(len(codes), 1 / count), (codes, np.arange(width).repeat(count))
        return pd.Index(values), sparse.csr_array(cells)

    @cached_property
    def _distinct(self) -> np.ndarray:
        return np.bincount(self._shares[1].indices)

    def names_in(self, record: dict[str, Any]) -> int:
        return sum(_plain(name) in self.names for name in record)

    def among(self, stored: pd.DataFrame | np.ndarray) -> Hit | None:
        """The most records that any way of reading it shows."""
        hits = (hit for table in self._readings(stored) for hit in self._hits(table))
        return max(filter(None, hits), key=lambda hit: hit.records, default=None)

    def without_totals(self, table: pd.DataFrame) -> pd.DataFrame:
        """Of a table with a row for each group, only the groups of one, unless it holds examples.

        A group's median or maximum is the number of someone in it, and the rest of that row may
        agree with them by chance.
        """
        is_indexed = any(_plain(name) in self.names for name in table.index.names)
        flat = table.reset_index(allow_duplicates=True) if is_indexed else table
        if len(table) < 3 or len(pairs := self._pairs(flat)) < 2:
            return table
        theirs, ours = _cells(flat, pairs), [place for _, place in pairs]
        others = sorted(range(1, len(pairs)), key=pairs.__getitem__)  # the first has most values
        # The groups are named by any one column, or by the first few.
        for keys in (*([n] for n in others), *(others[:n] for n in range(2, MOST_KEYS + 1))):
            sizes = self._group_sizes(theirs[:, keys], np.take(ours, keys), pairs[keys[0]][0] == 0)
            if sizes is not None:
                rest, places = np.delete(theirs, keys, axis=1), np.delete(ours, keys).tolist()
                if len(places) < 2:  # a lone number for each group
                    return table[:0]
                whole = np.isin(_keys(rest), _keys(self._ours[:, places])).mean() > 0.9
                are_examples = whole and self._hit(rest, places, 0, named=True)
                return table if are_examples else table[sizes <= 1]
        return table

    def _group_sizes(self, theirs: np.ndarray, ours: np.ndarray, first: bool) -> np.ndarray | None:
        """Each row's members. None unless the rows differ as groups do, and people would not."""
        if not (stored := pd.Index(_keys(theirs))).is_unique:
            return None
        counts = pd.Series(_keys(self._ours[: self.members, ours])).value_counts()
        repeats = math.comb(len(theirs), 2) * ((counts / self.members) ** 2).sum()
        sizes = counts.reindex(stored, fill_value=0).to_numpy()
        is_by_group = repeats > REPEATS or (first and len(counts) == len(theirs))
        return sizes if is_by_group and np.median(sizes) > 1 else None

    def _hits(self, table: pd.DataFrame | np.ndarray) -> Iterator[Hit | None]:
        if len(pairs := self._pairs(table)) < 2:
            return
        theirs, ours = _cells(table, pairs), [place for _, place in pairs]
        for kept in () if are_quantiles(theirs) else self._choices(theirs, ours):
            chosen, skipped = [ours[n] for n in kept], len(pairs) - len(kept)
            yield self._hit(theirs[:, kept], chosen, skipped, len(self._by_name(table)) > 1)

    def _pairs(self, table: pd.DataFrame | np.ndarray) -> Pairs:
        named = self._by_name(table)
        return sorted(named + self._by_value(table, named), key=lambda p: -self._distinct[p[1]])

    def _by_name(self, table: pd.DataFrame | np.ndarray) -> Pairs:
        names = map(_plain, getattr(table, "columns", ()))
        found = {self.names[name]: n for n, name in enumerate(names) if name in self.names}
        return [(theirs, ours) for ours, theirs in found.items()]

    def _by_value(self, table: pd.DataFrame | np.ndarray, taken: Pairs) -> Pairs:
        """Each column goes with the one of ours that has its values, about as often."""
        size = min(len(table), SAMPLED_ROWS, max(SAMPLED_CELLS // table.shape[1], 8))
        sample = _sample(table, np.linspace(0, len(table) - 1, size).astype(int))
        (values, shares), width = self._shares, sample.shape[1]
        codes = values.get_indexer(sample.T.ravel())
        free = (sample != sample[0]).any(axis=0)
        free[[theirs for theirs, _ in taken]] = False
        known = (codes >= 0) & free.repeat(size)
        if known.reshape(width, size).any(axis=1).sum() + len(taken) < 2:
            return []
        used, codes = np.unique(codes[known], return_inverse=True)
        cells = np.full(len(codes), 1 / size), (np.arange(width).repeat(size)[known], codes)
        theirs, shares = sparse.csr_array(cells, (width, len(used))), shares[used]
        within = (theirs @ (shares > 0)).toarray()
        # The table may hold other people too, whose rare values we do not know.
        fits = within >= np.where(self._distinct > len(self.table) / 4, 0.05, 0.9)
        fits[:, [ours for _, ours in taken]] = False
        alike = (theirs.sqrt() @ shares.sqrt()).toarray() * fits
        pairs = zip(*optimize.linear_sum_assignment(alike, maximize=True), strict=True)
        return [(int(one), int(other)) for one, other in pairs if alike[one, other]]

    def _choices(self, theirs: np.ndarray, ours: list[int]) -> Iterator[list[int]]:
        """All the columns, and then without those that were changed or wrongly paired."""
        yield list(range(len(ours)))
        kept, found = list[int](), 0
        keys = np.zeros(len(theirs), np.uint64), np.zeros(len(self._ours), np.uint64)
        for n, place in enumerate(ours):
            more = _mixed(keys[0], theirs[:, n]), _mixed(keys[1], self._ours[:, place])
            left = int(pd.Series(more[0]).isin(more[1]).sum())
            if left and left >= 0.9 * found:
                kept, found, keys = [*kept, n], left, more
        if 1 < len(kept) < len(ours):
            yield kept

    def _hit(self, theirs: np.ndarray, ours: list[int], skipped: int, named: bool) -> Hit | None:
        patterns, known = pd.factorize(_keys(self._ours[:, ours]))
        matched = (index := pd.Index(known)).get_indexer(_keys(theirs))
        if not (found := matched >= 0).any():
            return None
        # What the other columns tell, once the one with the most values has picked a record.
        first = np.flatnonzero(found)[np.unique(matched[found], return_index=True)[1]]
        (values, shares), cells = self._shares, theirs[first[:SAMPLED_ROWS], 1:]
        places = values.get_indexer(cells.ravel()), np.tile(ours[1:], len(cells))
        needed = BITS + BITS_IF_UNNAMED * (not named) + BITS_FOR_SKIPPING * skipped
        if -np.log2(shares[places]).sum() < needed + math.log2(len(theirs)):
            return None
        control = index.get_indexer(_keys(shifted(theirs))) >= 0 if len(theirs) > 1 else []
        overlap = Overlap(patterns, matched[found], len(theirs), int(np.sum(control)))
        if len(ours) == 2 and overlap.twins.mean() > 0.5:  # pairs of ordinary categories
            return None
        return overlap.hit(self.members, whole=False, level=0.01 if named else UNLIKELY)

    def _readings(self, stored: Any) -> Iterator[Any]:
        """The table as it is, and with our columns restored from one-hot or another scale."""
        yield stored
        if isinstance(stored, pd.DataFrame) and (levels := dict(self._from_dummies(stored))):
            yield pd.DataFrame(levels | dict(stored.items()))
        if len(stored) in (self.members, len(self.table)) and stored.shape[1] <= SAMPLED_ROWS:
            theirs = _sample(stored, np.arange(len(stored)))
            ours = np.sort(self.numbers[: len(stored)], axis=0)
            order = np.argsort(theirs, axis=0)
            shapes = _standard(np.take_along_axis(theirs, order, axis=0)), _standard(ours)
            # Two standardised columns are equal if their product has the mean 1.
            alike = shapes[0].T @ shapes[1] / len(stored)
            restored = {}
            for n in np.flatnonzero(alike.max(axis=1) > 1 - 1e-9):
                restored[n] = ours[:, alike[n].argmax()][np.argsort(order[:, n])]
            if len(restored) > 1:
                yield pd.DataFrame(restored)

    def _from_dummies(self, stored: pd.DataFrame) -> Iterator[tuple[str, np.ndarray]]:
        """Each column of ours that it has as `race_White`, `race_Black` and so on."""
        flags = {name: one for name, one in stored.items() if isinstance(name, str) and "_" in name}
        for name, column in self.table.items() if flags else ():
            if name not in stored and any(one.startswith(f"{name}_") for one in flags):
                levels = {f"{name}_{level}": level for level in column.value_counts().index}
                if there := [one for one in levels if one in flags]:
                    dropped = next((levels[one] for one in levels if one not in flags), None)
                    chosen = [numbers_of(flags[one]) == 1 for one in there]
                    named = np.array([*(levels[one] for one in there), dropped], dtype=object)
                    yield str(name), named[np.select(chosen, range(len(there)), -1)]


def _standard(columns: np.ndarray) -> np.ndarray:
    centred = columns - columns.mean(axis=0, dtype=float)
    return np.asarray(np.nan_to_num(centred / centred.std(axis=0)))


def _plain(name: Any) -> str:
    """Strip what libraries change about a name. Mere positions match nothing."""
    return "".join(filter(str.isalnum, name)).casefold() if isinstance(name, str) else ""


def _cells(table: pd.DataFrame | np.ndarray, pairs: Pairs) -> np.ndarray:
    cells: Any = table.iloc if isinstance(table, pd.DataFrame) else table
    return np.column_stack([single(numbers_of(cells[:, n])) for n, _ in pairs])


def _sample(table: pd.DataFrame | np.ndarray, rows: np.ndarray) -> np.ndarray:
    some = np.asarray(table.iloc[rows]) if isinstance(table, pd.DataFrame) else table[rows]
    if some.dtype.kind in "biuf":
        return single(np.where(np.isfinite(some), some, np.float64(EMPTY)))
    return single(numbers_of(some.ravel())).reshape(some.shape)


def _mixed(keys: np.ndarray, column: np.ndarray) -> np.ndarray:
    keys = (keys ^ column.view(np.uint32)) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray(keys ^ (keys >> np.uint64(32)))


def _keys(rows: np.ndarray) -> np.ndarray:
    keys = np.zeros(len(rows), np.uint64)
    for column in rows.T:
        keys = _mixed(keys, column)
    return keys
