"""Tables and arrays that are spelled out in lists and dictionaries."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

CELLS = (str, int, float, type(None), np.number, np.bool_, np.datetime64, date, Decimal)


def all_cells(values: list[Any]) -> bool:
    return all(issubclass(kind, CELLS) or kind is type(pd.NA) for kind in set(map(type, values)))


def as_array(values: list[Any]) -> np.ndarray:
    values = [None if type(one) is int and one.bit_length() > 63 else one for one in values]
    plain = set(map(type, values)) <= {int, float}
    return np.array(values, dtype=None if plain else object)


def as_rows(listed: list[Any]) -> pd.DataFrame | np.ndarray | None:
    """A list of records, each a dictionary, a list or an array."""
    if all(isinstance(row, dict) and all_cells(list(row.values())) for row in listed):
        names = {name for row in listed for name in row}
        dense = len(names) * len(listed) <= 4 * sum(map(len, listed))
        return pd.DataFrame(listed) if dense and len(listed) > 1 else None
    if all(isinstance(row, list | tuple) and len(row) == len(listed[0]) for row in listed):
        cells = [cell for row in listed for cell in row]
        if cells and all_cells(cells):
            return as_array(cells).reshape(len(listed), -1)
        if all(type(cell) is list for cell in cells):  # images, as JSON writes them
            with suppress(ValueError, TypeError):
                return np.array(listed, dtype=float)
    if all(isinstance(row, np.ndarray) and row.shape == listed[0].shape for row in listed):
        small = listed[0].ndim and listed[0].nbytes < 2**20
        return np.stack(listed) if small and all(r.dtype.kind in "biuf" for r in listed) else None
    return None


def named_columns(mapping: dict[str, Any]) -> Iterator[dict[str, Any] | pd.DataFrame]:
    """A dictionary as one record, and its lists of one length as a table."""
    record = {name: value for name, value in mapping.items() if isinstance(value, CELLS)}
    if 1 < len(record) <= 1000:
        yield record
    columns: dict[int, dict[str, Any]] = {}
    for name, value in mapping.items():
        value = list(value.values()) if isinstance(value, dict) else value
        is_vector = isinstance(value, np.ndarray | pd.Series) and value.ndim == 1
        if is_vector or (isinstance(value, list | tuple) and all_cells(list(value))):
            columns.setdefault(len(value), {})[name] = np.asarray(value) if is_vector else value
    yield from (pd.DataFrame(some) for length, some in columns.items() if length and len(some) > 1)


def as_table(mapping: dict[Any, Any]) -> Any:
    """A table or a sparse matrix, as MLflow's examples and SciPy's files write them."""
    with suppress(ValueError, TypeError, KeyError, IndexError):
        if {"data", "indices", "indptr"} <= mapping.keys():
            shape = tuple(mapping["shape" if "shape" in mapping else "_shape"])
            parts = tuple(np.array(mapping[name]) for name in ("data", "indices", "indptr"))
            by_rows = len(parts[2]) == shape[0] + 1
            matrix = (sparse.csr_array if by_rows else sparse.csc_array)(parts, shape)
            matrix.check_format()
            return matrix
        if {"columns", "data"} <= mapping.keys() <= {"columns", "data", "index"}:
            return pd.DataFrame(mapping["data"], mapping.get("index"), mapping["columns"])
    return None
