"""A file of ids, one on each line. No message quotes one."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from privaudit.audit.errors import InputError
from privaudit.pipelines.files import limits
from privaudit.pipelines.files.delimited import plain_name
from privaudit.pipelines.files.documents import read_text
from privaudit.pipelines.files.workbooks import rows_of

AROUND = " \t\u00a0\u200b\ufeff"


@dataclass(frozen=True)
class Ids:
    lines: dict[str, int]  # each id, and the line that it first stands on

    @property
    def values(self) -> np.ndarray:
        return np.array(list(self.lines), dtype=object)

    def where(self, chosen: np.ndarray) -> str:
        numbers = [str(n) for n, picked in zip(self.lines.values(), chosen, strict=True) if picked]
        more = f" and {len(numbers) - 10:,} more" if len(numbers) > 10 else ""
        return f"line{'s' * (len(numbers) > 1)} {', '.join(numbers[:10])}{more} of the ids file"

    def in_another_case(self, known: np.ndarray) -> np.ndarray:
        return np.asarray(_folded(self.values).isin(_folded(known)))

    def with_other_zeros(self, known: np.ndarray) -> np.ndarray:
        """As a spreadsheet leaves an id that it took for a number."""
        ours, theirs = (
            _folded(ids).str.replace(r"^0+(?=\d+$)|(?<=\d)\.0+$", "", regex=True)
            for ids in (self.values, known)
        )
        return np.asarray(ours.isin(theirs))


def read_ids(path: Path, headings: Iterable[str | None] = ()) -> Ids:
    """A line with one of the `headings` is a header, and what stands above it a title."""
    names, lines = {plain_name(name) for name in headings if name}, dict[str, int]()
    for number, line in enumerate(_lines(path), 1):
        text = line.strip(AROUND).rstrip(",;").strip(AROUND)
        if len(text) > 1 and text[0] == text[-1] == '"':
            text = text[1:-1].replace('""', '"').strip(AROUND)
        if plain_name(text) in names and all(" " in title for title in lines):
            lines.clear()
        elif text and not text.lower().startswith("sep="):
            lines.setdefault(text, number)
    if not lines:
        raise InputError("The ids file is empty. Give one id on each line.")
    return Ids(lines)


def _lines(path: Path) -> list[str]:
    if path.suffix.lower() != ".xlsx":
        return read_text(path, "ids file", name=False, most=limits.IDS).split("\n")
    rows = [[cell for cell in row if cell.strip()] for row in rows_of(path, (), "The ids file")]
    if any(len(row) > 1 for row in rows):
        raise InputError("The ids file has several columns. Keep only the one with the ids.")
    return ["".join(row) for row in rows]


def _folded(ids: np.ndarray) -> pd.Series:
    return pd.Series(ids, dtype=str).str.casefold()
