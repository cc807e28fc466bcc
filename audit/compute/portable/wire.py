"""Messages between two Pythons, in a form that no library's release changes.

Data goes by value, taken apart into built-in types. Any other object stays where it is, and goes
as a number.
"""

from __future__ import annotations

import collections
import datetime
import decimal
import io
import pickle
import sys
import types
import uuid
from collections.abc import Callable
from typing import IO, Any

import numpy as np
import pandas as pd

PROTOCOL, HEADER = 4, 8
IS_PANDAS_3 = int(pd.__version__.partition(".")[0]) >= 3
STANDARD = {
    *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta, datetime.timezone),
    *(decimal.Decimal, uuid.UUID, complex, bytearray, slice, range),
}
AS_LISTS = (collections.deque, types.GeneratorType)
AS_DICTS = (collections.OrderedDict, collections.defaultdict, collections.Counter)


def packed(message: Any, number_of: Callable[[Any], int]) -> bytes:
    pickler = _Pickler(buffer := io.BytesIO(), PROTOCOL)
    pickler.number_of = number_of
    pickler.dump(message)
    return buffer.getvalue()


def unpacked(content: bytes, object_of: Callable[[int], Any]) -> Any:
    unpickler = _Unpickler(io.BytesIO(content))
    unpickler.builders = {**BUILDERS, "object": object_of}
    return unpickler.load()


def send(stream: IO[bytes], content: bytes) -> None:
    stream.write(len(content).to_bytes(HEADER, "big"))
    stream.write(content)
    stream.flush()


def receive(stream: IO[bytes]) -> bytes:
    size = int.from_bytes(stream.read(HEADER), "big")
    content = stream.read(size)
    if not size or len(content) < size:
        raise EOFError
    return content


def rebuilt() -> None:
    """Stand in a pickle for the builder that its first argument names."""


class _Pickler(pickle.Pickler):
    number_of: Callable[[Any], int]

    def reducer_override(self, thing: Any) -> Any:
        if thing is rebuilt or (type(thing) is type and thing in STANDARD):
            return NotImplemented
        if type(thing) in STANDARD and getattr(thing, "tzinfo", None) is None:
            return NotImplemented
        return rebuilt, _taken_apart(thing) or ("object", self.number_of(thing))


class _Unpickler(pickle.Unpickler):
    builders: dict[str, Callable[..., Any]]

    def find_class(self, module: str, name: str) -> Any:
        builders = self.builders
        if name == rebuilt.__name__:
            return lambda kind, *parts: builders[kind](*parts)
        return {kind.__name__: kind for kind in STANDARD}[name]


def _taken_apart(thing: Any) -> tuple[Any, ...] | None:
    sparse = sys.modules.get("scipy.sparse")
    if isinstance(thing, np.ndarray):
        return _array_apart(np.asarray(thing))
    if isinstance(thing, np.generic):
        return "scalar", np.asarray(thing)
    if isinstance(thing, pd.DataFrame):
        return _table_apart(thing)
    if isinstance(thing, pd.Series):
        return "column", thing.array, thing.name, thing.index
    if isinstance(thing, pd.RangeIndex):
        return "count", thing.start, thing.stop, thing.step
    if isinstance(thing, pd.MultiIndex):
        return "levels", [thing.get_level_values(level) for level in range(thing.nlevels)]
    if isinstance(thing, pd.Index):
        return "index", thing.array, thing.name
    if isinstance(thing, pd.api.extensions.ExtensionArray):
        return _cells_apart(thing)
    if sparse is not None and sparse.issparse(thing) and thing.ndim == 2:
        rows = thing.tocsr()
        return "sparse", (rows.data, rows.indices, rows.indptr), tuple(rows.shape)
    if thing is pd.NA or thing is pd.NaT:
        return "empty", thing is pd.NaT
    if isinstance(thing, datetime.datetime):
        return "moment", thing.isoformat()
    if isinstance(thing, pd.Timedelta):
        return "same", thing.to_pytimedelta()
    if type(thing) in AS_DICTS:
        return "same", dict(thing)
    return ("same", list(thing)) if type(thing) in AS_LISTS else None


def _array_apart(array: np.ndarray) -> tuple[Any, ...]:
    if array.dtype.names:
        return "fields", {name: array[name] for name in array.dtype.names}, array.shape
    if array.dtype.hasobject:
        return "objects", array.ravel().tolist(), array.shape
    return "array", array.tobytes(), array.dtype.str, array.shape


def _table_apart(table: pd.DataFrame) -> tuple[Any, ...]:
    """Plain numbers go as arrays, which is far quicker than as columns."""
    kinds = list(table.dtypes)
    plain = [isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds]
    if all(plain) and len(set(kinds)) == 1:
        return "matrix", table.to_numpy().T, table.columns, table.index
    columns = [c.to_numpy() if plain[n] else c.array for n, (_, c) in enumerate(table.items())]
    return "table", columns, table.columns, table.index


def _cells_apart(cells: Any) -> tuple[Any, ...]:
    name = str(cells.dtype)
    if name == "category":
        return "categories", cells.codes, cells.categories, bool(cells.ordered)
    if getattr(cells.dtype, "tz", None) is not None:
        return "zoned", np.asarray(cells.tz_convert(None)), str(cells.dtype.tz)
    if name.startswith(("Int", "UInt", "Float", "boolean", "string")):
        return "nullable", cells.to_numpy(dtype=object, na_value=None), name.partition("[")[0]
    return "cells", np.asarray(cells), name == "str"


def _objects(items: list[Any], shape: tuple[int, ...]) -> np.ndarray:
    array = np.empty(len(items), dtype=object)
    for place, item in enumerate(items):  # an item may be a list itself
        array[place] = item
    return array.reshape(shape)


def _fields(fields: dict[str, np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    kinds = [(name, part.dtype, part.shape[len(shape) :]) for name, part in fields.items()]
    array = np.empty(shape, kinds)
    for name, part in fields.items():
        array[name] = part
    return array


def _cells(values: np.ndarray, is_text: bool = False) -> pd.Series:
    """A column in the type that this pandas would have read it in."""
    if values.dtype.kind in "Mm" and not IS_PANDAS_3:
        return pd.Series(values.astype(f"{values.dtype.kind}8[ns]"))
    as_objects = object if values.dtype.hasobject else None
    return pd.Series(values, dtype="str" if is_text and IS_PANDAS_3 else as_objects)


def _table(columns: list[Any], names: pd.Index, index: pd.Index) -> pd.DataFrame:
    table = pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(len(index)))
    table.columns, table.index = names, index
    return table


def _column(cells: pd.Series, name: Any, index: pd.Index) -> pd.Series:
    cells.name, cells.index = name, index
    return cells


def _sparse(parts: tuple[np.ndarray, ...], shape: tuple[int, int]) -> Any:
    from scipy import sparse

    return sparse.csr_matrix(parts, shape)


BUILDERS: dict[str, Callable[..., Any]] = {
    "same": lambda value: value,
    "array": lambda data, kind, shape: np.ndarray(shape, kind, bytearray(data)),
    "objects": _objects,
    "fields": _fields,
    "scalar": lambda array: array[()],
    "cells": _cells,
    "nullable": lambda values, kind: pd.Series(pd.array(values, dtype=kind)),
    "zoned": lambda values, zone: _cells(values).dt.tz_localize("UTC").dt.tz_convert(zone),
    "categories": lambda *parts: pd.Series(pd.Categorical.from_codes(*parts)),
    "matrix": lambda by_column, names, index: pd.DataFrame(by_column.T, index, names),
    "table": _table,
    "column": _column,
    "count": pd.RangeIndex,
    "levels": pd.MultiIndex.from_arrays,
    "index": lambda cells, name: pd.Index(cells, name=name, tupleize_cols=False),
    "sparse": _sparse,
    "empty": lambda is_time: pd.NaT if is_time else pd.NA,
    "moment": pd.Timestamp,
}
