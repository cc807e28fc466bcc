"""Rows of a spreadsheet that are no records: a repeated header, a row of units, a total."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from privaudit.audit.schema.errors import InputError

Numbers = Callable[[pd.Series], pd.Series]  # a column as numbers, if all of its cells are
TOTAL = r"(?i)\W*((grand |sub-?)?totals?|sum|summe|gesamt(summe|ergebnis)?|average|mean)\W*"
FEWEST_ROWS = 10  # among fewer, a record may be the sum of the others by chance
LAST_ROWS = 3  # a total and an average may follow each other


def stray_rows(
    table: pd.DataFrame, header: Sequence[str], numbers: Numbers, path: Path
) -> list[int]:
    """Find the places of the rows that are surely no records. A doubtful total is refused."""
    stray = _headers(table, header)
    rest = table.drop(index=stray)
    if units := [row for row in rest.index[:1] if _is_units(rest, numbers)]:
        # Files that were joined repeat it under each header.
        alike = rest.index.intersection([row + 1 for row in stray])
        units += [row for row in alike if rest.loc[row].equals(rest.iloc[0])]
    return [*stray, *units, *_totals(rest.drop(index=units), numbers, path)]


def _headers(table: pd.DataFrame, header: Sequence[str]) -> list[int]:
    named = [(place, name) for place, name in enumerate(header) if name.strip()]
    rows = table.index
    for place, name in named:
        if (cells := table.iloc[rows, place]).dtype.kind != "O":
            return []
        rows = rows[cells.astype(str).str.strip("\ufeff ").str.lower() == name.strip().lower()]
    return list(rows) if named else []


def _is_units(table: pd.DataFrame, numbers: Numbers) -> bool:
    """Whether the first row has words where the others have numbers, and nothing that they have."""
    first, below = table.iloc[:1], table.iloc[1:]
    filled = table.columns[first.notna().all()]
    if len(below) < 2 or any(table[name].dtype.kind != "O" for name in filled):
        return False
    numeric = [name for name in filled if _are_numbers(numbers(below[name]))]
    if any(_are_numbers(numbers(first[name])) for name in numeric):
        return False
    if any(first[name].isin(below[name]).any() for name in filled):
        return False
    return len(numeric) >= (2 if len(filled) == table.shape[1] else 1)


def _totals(table: pd.DataFrame, numbers: Numbers, path: Path) -> list[int]:
    """The last rows that are called a total and add up, or that hold nothing but sums."""
    called = [row for row in table.index[1:][-LAST_ROWS:] if _is_called_total(table, row)]
    if not called:
        if len(table) <= FEWEST_ROWS or not (cells := table.iloc[-1].dropna()).size:
            return []
        pairs = (_with_column(cell, table[name].iloc[:-1], numbers) for name, cell in cells.items())
        sums = all(
            pair and np.isclose(pair[0], pair[1].sum()) and abs(pair[0]) > pair[1].abs().max()
            for pair in pairs
        )
        return [table.index[-1]] if sums else []
    records, totals = table.drop(index=called), []
    for row in called:
        cells = table.loc[row].dropna()
        pairs = (_with_column(cell, records[name], numbers) for name, cell in cells.items())
        adds_up = [
            np.isclose(value, [column.sum(), column.mean()], rtol=1e-3, atol=0.005).any()
            for value, column in filter(None, pairs)
        ]
        if any(adds_up):
            totals.append(row)
        elif adds_up:
            raise InputError(
                f"{path}, data row {row + 1}: it is called a total, but is not that of the other "
                "rows. Remove it or, if it is a record, move it up."
            )
    return totals


def _is_called_total(table: pd.DataFrame, row: int) -> bool:
    """Whether its first text is such a word, and no value of other rows."""
    for name, cell in table.loc[row].dropna().items():
        if isinstance(cell, str) and re.search(r"[^\W\d]", cell):
            return bool(re.fullmatch(TOTAL, cell)) and (table[name] == cell).sum() == 1
    return False


def _with_column(
    cell: object, above: pd.Series, numbers: Numbers
) -> tuple[float, pd.Series] | None:
    """A cell and the cells above it, if they are all numbers."""
    column = numbers(pd.concat([above, pd.Series([cell])], ignore_index=True))
    return (column.iloc[-1], column.iloc[:-1]) if _are_numbers(column) else None


def _are_numbers(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf" and bool(column.notna().any())
