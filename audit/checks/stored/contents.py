"""Everything inside a model that could be a record, with the form that records have there."""

import types
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from privaudit.audit.models.native import estimator_input, is_instance
from privaudit.audit.records import Inputs, in_memory

View = Callable[[Inputs], Any]  # records as some part of the model is given them
# Where scikit-learn keeps training rows. They count even if we cannot bring ours into their form.
ROWS_BY_DESIGN = ("_fit_X", "support_vectors_", "X_fit_", "X_train_")
DEEPEST, SHORTEST_TEXT = 24, 6
CLOSED = (type, types.ModuleType, types.BuiltinFunctionType, bytes, int, float, np.generic)


@dataclass(frozen=True)
class Holding:
    place: str  # a class and its attribute, never a dictionary's key, which may be someone's id
    content: Any  # an array, a table or a text
    view: View

    @property
    def by_design(self) -> bool:
        return self.place.rpartition(".")[2] in ROWS_BY_DESIGN


def holdings(model: Any, place: str = "the model") -> Iterator[Holding]:
    return _Walk().into(model, place, in_memory, 0)


class _Walk:
    def __init__(self) -> None:
        self.visited: dict[int, Any] = {}  # holds each, so that no id is used again

    def into(self, thing: Any, place: str, view: View, depth: int) -> Iterator[Holding]:
        if isinstance(thing, str):
            yield from [Holding(place, thing, view)] if len(thing) >= SHORTEST_TEXT else ()
        elif not (thing is None or isinstance(thing, CLOSED) or id(thing) in self.visited):
            self.visited[id(thing)] = thing
            if (rows := _as_rows(thing)) is not None:
                yield Holding(place, rows, view)
            for part, name, own in _parts(thing, place, view) if depth < DEEPEST else ():
                yield from self.into(part, name, own, depth + 1)


def _as_rows(thing: Any) -> Any:
    if isinstance(thing, pd.DataFrame) or sparse.issparse(thing):
        return thing
    if is_instance(thing, "torch", "Tensor"):
        dense = not (thing.is_sparse or thing.is_quantized or thing.is_meta or thing.is_complex())
        return thing.detach().cpu().float().numpy() if dense and thing.ndim > 1 else None
    if hasattr(type(thing), "get_arrays"):  # a ball tree or a k-d tree
        return np.asarray(thing.data)
    if isinstance(thing, list | tuple | set | dict) and thing:
        listed = list(thing)
        if all(isinstance(row, dict) for row in listed):
            return pd.DataFrame(listed)
        if all(isinstance(row, list | tuple) for row in listed):
            return pd.DataFrame(listed).to_numpy()
        if all(isinstance(row, np.ndarray) and row.shape == listed[0].shape for row in listed):
            return np.stack(listed) if listed[0].ndim and listed[0].dtype.kind in "biuf" else None
    return thing if isinstance(thing, np.ndarray) and thing.ndim > 1 else None


def _parts(thing: Any, place: str, view: View) -> Iterator[tuple[Any, str, View]]:
    if isinstance(thing, Pipeline):
        view = partial(_then, view, partial(estimator_input, thing))
        for _, step in thing.steps:
            yield step, place, view
            if hasattr(step, "transform"):
                view = partial(_then, view, step.transform)
    elif isinstance(thing, ColumnTransformer):
        for _, step, columns in getattr(thing, "transformers_", ()):
            yield step, place, partial(_then, view, partial(_columns, columns))
    elif isinstance(thing, pd.DataFrame):
        yield from ((column, place, view) for _, column in thing.items())
    elif isinstance(thing, np.ndarray | pd.Series | pd.Index):
        cells = np.ravel(thing).tolist() if thing.dtype.kind in "OU" else ()
        yield from ((cell, place, view) for cell in cells)
    elif isinstance(thing, dict):
        yield from ((part, place, view) for pair in thing.items() for part in pair)
    elif isinstance(thing, list | tuple | set | frozenset):
        yield from ((part, place, view) for part in thing)
    elif isinstance(thing, types.FunctionType):
        for cell in thing.__closure__ or ():
            with suppress(ValueError):  # a name that was never bound
                yield cell.cell_contents, place, view
    elif isinstance(thing, types.MethodType):
        yield thing.__self__, place, view
    else:
        # The rows that count by design go first, since a search tree shares them.
        parts = sorted(
            getattr(thing, "__dict__", {}).items(), key=lambda p: p[0] not in ROWS_BY_DESIGN
        )
        yield from ((part, f"{type(thing).__name__}.{name}", view) for name, part in parts)


def _then(first: View, second: Callable[[Any], Any], inputs: Inputs) -> Any:
    return second(first(inputs))


def _columns(columns: Any, table: Any) -> Any:
    if not isinstance(table, pd.DataFrame):
        return table[:, columns]
    by_name = np.asarray(columns).dtype.kind in "OU"
    return table[columns] if by_name else table.iloc[:, columns]
