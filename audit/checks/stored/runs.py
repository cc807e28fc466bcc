"""Which records stand in a run of numbers whose layout is unknown: raw bytes, or any text.

A record's rarest number is looked for, and then its other numbers near that one.
"""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats

from privaudit.audit.checks.stored.cells import single
from privaudit.audit.checks.stored.chance import UNLIKELY, Hit

NUMBER = re.compile(r"[-\d]\d*\.?\d*(?:[eE][-+]?\d+)?(?<=[\d.])(?<!-\.)")
REACH, CONTROLS, BITS, AT_ONCE = 8, 8, 22, 20_000  # the reach is in columns, to each side
MOST_OWNERS = 8  # of a number that is still rare
WINDOW = np.r_[-3 * REACH : 0, 1 : 3 * REACH + 1]
# Each type, and where in it the four bytes lie that tell its values apart best.
TYPES = (("<f4", 0), ("<i4", 0), ("<i8", 0), ("<f8", 4))


class Runs:
    """Collects over the stretches of one place after another."""

    def __init__(self, numbers: np.ndarray, members: int) -> None:
        """`numbers` are the records' numeric columns, of which there must be three."""
        self.members, self.count = members, len(numbers)
        anchor = int(np.argmax([len(pd.unique(column)) for column in numbers.T]))
        near = [n for n in range(numbers.shape[1]) if 0 < abs(n - anchor) <= REACH]
        self._others = single(numbers[:, near])
        shares = [pd.Series(one).groupby(one).transform("size") for one in self._others.T]
        self._bits = -np.log2(np.column_stack(shares) / len(numbers))
        anchors = single(numbers[:, anchor])
        times = pd.Series(anchors).groupby(anchors).transform("size")
        rare = np.flatnonzero((times <= MOST_OWNERS) & (anchors != 0))
        self._owners = pd.DataFrame({"value": anchors[rare], "record": rare})
        self._anchors, self._seen = pd.Index(np.unique(anchors[rare])), np.zeros(2**BITS, bool)
        for kind, offset in TYPES:
            for values in (numbers[rare, anchor], anchors[rare]):
                words = values.astype(kind).view("<u4")[offset // 4 :: np.dtype(kind).itemsize // 4]
                self._seen[_slots(words[words != 0])] = True

    def in_bytes(self, data: bytes) -> Iterator[tuple[np.ndarray, int]]:
        data = bytes(8 * len(WINDOW)) + data + bytes(8 * len(WINDOW))
        words = np.ndarray(len(data) - 3, "<u4", data, strides=1)
        starts = range(0, len(words), 2**16)  # so that each step stays in the processor's cache
        seen = (self._seen.take(_slots(words[at : at + 2**16])).nonzero()[0] + at for at in starts)
        places = np.concatenate(list(seen))
        for kind, offset in TYPES:
            size = np.dtype(kind).itemsize
            values = np.ndarray(len(data) - size + 1, kind, data, strides=1)
            inside = places[(places >= 4 * len(WINDOW)) & (places < len(data) - 5 * len(WINDOW))]
            yield from self._around(values, inside - offset, size)

    def in_text(self, text: str) -> Iterator[tuple[np.ndarray, int]]:
        for start in range(0, len(text), 2**20):
            words = pd.Series(NUMBER.findall(text[start : start + 2**20 + 1000]), dtype=object)
            values = np.pad(pd.to_numeric(words, errors="coerce").to_numpy(float), len(WINDOW))
            yield from self._around(values, np.arange(len(WINDOW), len(values) - len(WINDOW)), 1)

    def hit(self, found: list[tuple[np.ndarray, int]]) -> Hit | None:
        """Weigh all that the two searches gave for one place against chance."""
        flags = np.zeros(self.count, dtype=bool)
        flags[np.concatenate([records for records, _ in found])] = True
        expected = (sum(control for _, control in found) + 0.5) / CONTROLS
        if stats.poisson.sf(flags.sum() - 1, 2 * expected) < 10 * UNLIKELY:
            return Hit(flags, int(flags[: self.members].sum()))
        return None

    def _around(
        self, values: np.ndarray, places: np.ndarray, step: int
    ) -> Iterator[tuple[np.ndarray, int]]:
        """The records found, and how often other records would have been, in the same windows."""
        seen = single(values[places])
        if not (known := self._anchors.get_indexer(seen) >= 0).any():
            return
        pairs = pd.DataFrame({"value": seen[known], "place": places[known]}).merge(self._owners)
        places, owners = pairs["place"].to_numpy(), pairs["record"].to_numpy()
        for start in range(0, len(places), AT_ONCE):
            some = owners[start : start + AT_ONCE]
            windows = single(values[places[start : start + AT_ONCE, None] + step * WINDOW])
            found = np.unique(some[self._stand_in(windows, some)])
            others = [(some + 7919 * (n + 1)) % self.count for n in range(CONTROLS)]
            yield found, sum(len(np.unique(some[self._stand_in(windows, one)])) for one in others)

    def _stand_in(self, windows: np.ndarray, records: np.ndarray) -> np.ndarray:
        there = (self._others[records, :, None] == windows[:, None, :]).any(axis=2)
        bits = self._bits[records]
        most = (bits * there).sum(axis=1) >= np.minimum(0.75 * bits.sum(axis=1), 24)
        return np.asarray(most & (there.sum(axis=1) >= 2))


def _slots(words: np.ndarray) -> np.ndarray:
    return np.asarray((words * np.uint32(2_654_435_761)) >> np.uint32(32 - BITS))
