"""A corpus that can be searched for any string, by a suffix array."""

import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydivsufsort import divsufsort

END = b"\0"
SHORTEST_MATCH, SHORTEST_DOCUMENT = 100, 30  # in bytes: about 25 tokens, and about 7
MOST_COMPRESSIBLE = 0.4


def normalised(text: str) -> bytes:
    return " ".join(text.replace("\0", " ").split()).encode(errors="replace")


def is_repetitive(text: bytes) -> bool:
    """A row of dashes, or one phrase again and again, is found anywhere and shows nothing."""
    return len(zlib.compress(text)) < MOST_COMPRESSIBLE * len(text)


@dataclass(frozen=True)
class Match:
    text: str
    documents: int  # the k of "k-eidetic"


class Corpus:
    def __init__(self, documents: Sequence[str]) -> None:
        parts = [normalised(document) for document in documents]
        self.text = END + END.join(parts) + END
        self.starts = np.cumsum([0, *(len(part) + 1 for part in parts)])
        self.suffixes = divsufsort(np.frombuffer(self.text, np.uint8).copy())

    def __contains__(self, text: object) -> bool:
        return len(self._places(normalised(str(text)))) > 0

    def longest(self, pieces: Sequence[str]) -> Match | None:
        """The longest stretch of any piece that stands in a document, or that is a whole one."""
        best, asked = b"", b""
        for piece in map(normalised, pieces):
            if len(piece) >= max(SHORTEST_DOCUMENT, len(best) + 1) and len(
                self._places(END + piece + END)
            ):
                best, asked = piece, END + piece + END
            for start in (0, *(place + 1 for place, byte in enumerate(piece) if byte == ord(" "))):
                length = max(SHORTEST_MATCH, len(best) + 1)
                if start + length > len(piece) or not len(
                    self._places(piece[start : start + length])
                ):
                    continue
                ends = range(start + length, len(piece) + 1)
                end = ends[
                    bisect_left(ends, True, key=lambda e: not len(self._places(piece[start:e]))) - 1
                ]
                if not is_repetitive(piece[start:end]):
                    best = asked = piece[start:end]
        if not best:
            return None
        documents = np.unique(np.searchsorted(self.starts, self._places(asked), "right"))
        return Match(best.decode(errors="ignore"), len(documents))

    def _places(self, wanted: bytes) -> np.ndarray:
        def key(place: int) -> bytes:
            return self.text[place : place + len(wanted)]

        first = bisect_left(self.suffixes, wanted, key=key)
        if first == len(self.suffixes) or key(self.suffixes[first]) != wanted:
            return np.zeros(0, int)
        return np.asarray(
            self.suffixes[first : bisect_right(self.suffixes, wanted, first, key=key)]
        )
