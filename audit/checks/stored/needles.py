"""Finding many strings at once in a long run of bytes, in any letter case."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

SHORTEST, KEY, BITS, STEP = 6, 24, 22, 2**16  # a longer string is looked up by its first KEY bytes
SELF_EVIDENT = 12  # a string of this length needs no gap between it and a letter
ODD = np.uint64(0x9E3779B97F4A7C15)
PLAIN = re.compile(r"[ !#-.0-\[\]-~]*")  # printable ASCII that no format escapes
DIGIT = np.array([bytes([byte]).isdigit() for byte in range(256)])
WORD = np.array([bytes([byte]).isalnum() for byte in range(256)])


class Needles:
    def __init__(self, texts: Sequence[str]) -> None:
        self._numbers: dict[bytes, int] = {}
        for number, text in enumerate(texts):
            for data in [text.encode()] if PLAIN.fullmatch(text) else _spellings(text):
                if len(data) >= SHORTEST:
                    self._numbers[data.lower()] = number
        numbers = np.array(list(self._numbers.values()), dtype=int)
        words = np.array(list(self._numbers), f"S{KEY}").view("<u8").reshape(-1, KEY // 8)
        lengths = np.minimum([len(data) for data in self._numbers], KEY).astype(int)
        # For the first bytes of each string, a bit for each length that may follow.
        self._lengths = np.zeros(2**BITS, np.uint32)
        np.bitwise_or.at(self._lengths, _slots(words[:, 0]), (1 << lengths).astype(np.uint32))
        self._starts, self._keys = self._lengths > 0, dict[int, tuple[pd.Index, np.ndarray]]()
        for length in np.unique(lengths).tolist():
            keys, first = np.unique(_keys(words[lengths == length], length), return_index=True)
            self._keys[length] = pd.Index(keys), numbers[lengths == length][first]
        self._longer = defaultdict[bytes, set[int]](set)
        for data in (data for data in self._numbers if len(data) >= KEY):
            self._longer[data[:KEY]].add(len(data))

    def found_in(self, data: bytes) -> np.ndarray:
        """The numbers of those that stand there, other than as part of a longer word or number."""
        if not self._keys or len(data) < SHORTEST:
            return np.empty(0, dtype=int)
        data = b" " + data.lower() + bytes(KEY + 8)
        words = np.ndarray(len(data) - 7, "<u8", data, strides=1)
        steps = range(0, len(words), STEP)  # so that each stays in the processor's cache
        seen = (self._starts.take(_slots(words[at : at + STEP])).nonzero()[0] + at for at in steps)
        places = np.concatenate(list(seen))
        places = places[places < len(words) - KEY]
        lengths, hits = self._lengths[_slots(words[places])], []
        for length, (keys, numbers) in self._keys.items():
            starts = places[lengths & (1 << length) > 0]
            which = keys.get_indexer(_keys(words[starts[:, None] + np.arange(0, KEY, 8)], length))
            starts = starts[which >= 0]
            if length < KEY:
                hits.append(np.c_[starts, starts + length, numbers[which[which >= 0]]])
            else:
                hits.append(self._in_full(data, starts))
        starts, ends, numbers = np.concatenate(hits).T
        return np.unique(numbers[_stand_apart(np.frombuffer(data, np.uint8), starts, ends)])

    def _in_full(self, data: bytes, starts: np.ndarray) -> np.ndarray:
        found = [
            (start, start + length, number)
            for start in starts.tolist()
            for length in self._longer[data[start : start + KEY]]
            if (number := self._numbers.get(data[start : start + length])) is not None
        ]
        return np.array(found, dtype=int).reshape(-1, 3)


def _spellings(text: str) -> set[bytes]:
    """Spell a text as UTF-8, JSON, a CSV file and Windows write it."""
    found = set()
    for one in (text, text.lower()):
        escaped = json.dumps(one)[1:-1]
        forms = one, escaped, escaped.replace("/", "\\/"), one.replace('"', '""')
        found |= {form.encode(errors="replace") for form in forms}
        found.add(one.encode("cp1252", "replace"))
    return {data for data in found if data.count(b"?") == text.count("?")}


def _stand_apart(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Columnar formats put strings end to end, so that another hit is as good as a gap."""
    first, last, before, after = data[starts], data[ends - 1], data[starts - 1], data[ends]
    short, point = ends - starts < SELF_EVIDENT, ord(".")
    left = (DIGIT[first] & (DIGIT[before] | (before == point))) | (short & WORD[before])
    fraction = (after == point) & DIGIT[data[ends + 1]] & (data[ends + 1] != ord("0"))
    right = (DIGIT[last] & (DIGIT[after] | fraction)) | (short & WORD[after])
    return np.asarray(~(left | right) | np.isin(starts, ends) | np.isin(ends, starts))


def _slots(words: np.ndarray) -> np.ndarray:
    """From the first SHORTEST bytes alone: the shift in the factor pushes the others out."""
    slots = words * (ODD << np.uint64(64 - 8 * SHORTEST))
    slots >>= np.uint64(64 - BITS)
    return np.asarray(slots.view(np.int64))


def _keys(words: np.ndarray, length: int) -> np.ndarray:
    keys = np.zeros(len(words), np.uint64)
    for n in range(-(-length // 8)):
        mask = np.uint64(2 ** (8 * min(length - 8 * n, 8)) - 1)
        keys = (keys ^ (keys >> np.uint64(29)) ^ (words[:, n] & mask)) * ODD
    return keys
