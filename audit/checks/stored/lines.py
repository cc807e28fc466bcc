"""Rows that are written out as lines: in a printed table, a log, SQL, HTML or a cache's keys."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

MOST_LINES, LONGEST, MOST_LAYOUTS, FEWEST_LINES, FEWEST_CELLS = 2000, 2000, 2, 5, 3
MARKS = r""",;|\t"'()[\]{}=:"""
CELLS = re.compile(rf"[^\s{MARKS}]+(?: [^\s{MARKS}]+)*"), re.compile(rf"[^\s{MARKS}]+")
END_OF_CELL = re.compile(r"</t[dh]>\s*")
TAG = re.compile(r"</?[a-z][^<>]*>")


def lines_of(text: str) -> list[str]:
    return (TAG.sub("", END_OF_CELL.sub("|", text)) if "</td>" in text else text).splitlines()


def tables_in(lines: Sequence[str]) -> Iterator[pd.DataFrame]:
    """Lines with the same number of cells, from all over. A space may or may not end a cell."""
    some = np.random.default_rng(0).choice(len(lines), min(len(lines), MOST_LINES), replace=False)
    lines = [lines[n] for n in np.sort(some) if len(lines[n]) <= LONGEST]
    earlier = None
    for pattern in CELLS:
        by_width = defaultdict[int, list[list[str]]](list)
        for cells in map(pattern.findall, lines):
            if len(cells) >= FEWEST_CELLS:
                by_width[len(cells)].append(cells)
        if by_width != earlier:
            for rows in sorted(by_width.values(), key=len)[-MOST_LAYOUTS:]:
                if len(rows) >= FEWEST_LINES:
                    yield pd.DataFrame(rows, dtype=object)
        earlier = by_width
