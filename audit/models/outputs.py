"""Whatever a model returns, taken apart into named outputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, is_dataclass
from typing import Any

import numpy as np
import pandas as pd

MOST_KEYS = 50  # if records have more between them, and few each, the keys are values


@dataclass(frozen=True)
class NamedOutput:
    path: tuple[Any, ...]  # the keys, headings or positions that lead to it
    values: Any  # a vector or a matrix, with a row for each record if it is `by_record`
    by_record: bool = True

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def matrix(self) -> np.ndarray:
        return np.asarray(self.values.reshape(len(self.values), -1))


def outputs_of(returned: Any, records: int, *, several: bool = False) -> list[NamedOutput]:
    """Name the outputs. With `several`, a list of arrays holds outputs, whatever its length."""
    if isinstance(returned, list) and (several or len(returned) != records):
        arrays = all(not isinstance(item, dict) and _length(item) == records for item in returned)
        returned = tuple(returned) if arrays else returned
    return list(_of_batch(returned, (), records))


def _of_batch(value: Any, path: tuple[Any, ...], records: int) -> Iterator[NamedOutput]:
    if hasattr(value, "toarray"):
        value = value.toarray()
    if (parts := _parts(value, records)) is not None:
        for key, part in parts:
            yield from _of_batch(part, (*path, key), records)
    elif isinstance(value, list | tuple) and len(value) == records:
        yield from _of_records(value, path)
    elif _length(value) != records:
        yield NamedOutput(path, value, by_record=False)
    elif (array := np.asarray(value)).dtype != object:
        flat = array.reshape(records, -1)
        yield NamedOutput(path, flat[:, 0] if flat.shape[1] == 1 else flat)
    elif array.ndim == 1 and isinstance(array[0], str):
        yield NamedOutput(path, array)
    else:
        yield from _of_records(array.tolist(), path)


def _parts(value: Any, records: int) -> list[tuple[Any, Any]] | None:
    """The named parts of a table, a dictionary or a tuple."""
    if isinstance(value, Mapping | pd.DataFrame):
        return list(value.items())
    if is_dataclass(value) and not isinstance(value, type):
        return list(asdict(value).items())
    if isinstance(value, np.ndarray) and value.dtype.names:
        return [(name, value[name]) for name in value.dtype.names]
    if isinstance(value, tuple) and any(_length(item) == records for item in value):
        return list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    return None


def _length(value: Any) -> int | None:
    if isinstance(value, Mapping):
        return max((_length(part) or 0 for part in value.values()), default=None)
    if isinstance(value, list | tuple):
        return len(value)
    return next(iter(getattr(value, "shape", ())), None)


def _of_records(items: Sequence[Any], path: tuple[Any, ...]) -> Iterator[NamedOutput]:
    """The outputs in a sequence that has an item for each record."""
    forms = {(item.shape, item.dtype) if isinstance(item, np.ndarray) else None for item in items}
    if len(forms) == 1 and None not in forms and items[0].dtype != object:
        yield from _of_batch(np.stack(items), path, len(items))
        return
    items = [_plain(item) for item in items]
    sizes = {len(item) if isinstance(item, list | dict) else None for item in items}
    if all(isinstance(item, dict) for item in items):
        keys = list(dict.fromkeys(key for item in items for key in item))
        if len(keys) <= max(MOST_KEYS, 2 * max(map(len, items))):
            for key in keys:
                yield from _of_records([item.get(key) for item in items], (*path, key))
            return
    elif len(sizes) == 1 and all(isinstance(item, list) and item for item in items):
        parts = [
            output
            for place, column in enumerate(zip(*items, strict=True))
            for output in _of_records(column, (*path, place))
        ]
        # Numbers of one type are a vector. A label beside a score is two outputs.
        kinds = {part.values.dtype.kind for part in parts}
        flat = all(isinstance(key, int) for part in parts for key in part.path[len(path) :])
        if flat and len(kinds) == 1 and kinds <= {*"biuf"}:
            matrix = np.column_stack([part.values for part in parts])
            yield from _of_batch(matrix, path, len(items))
        else:
            yield from parts
        return
    yield NamedOutput(path, pd.Series(items, dtype=object).infer_objects().to_numpy())


def _plain(item: Any) -> Any:
    if hasattr(item, "tolist"):
        return item.tolist()
    if hasattr(item, "model_dump"):
        return item.model_dump()
    if is_dataclass(item) and not isinstance(item, type):
        return asdict(item)
    if isinstance(item, tuple):
        return item._asdict() if hasattr(item, "_asdict") else list(item)
    return item
