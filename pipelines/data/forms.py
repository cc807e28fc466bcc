"""Cells in the types that a model was trained on, where a file's format has lost them."""

import zoneinfo
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from privaudit.audit.compute.remote import anywhere
from privaudit.audit.data.labels import spelling
from privaudit.audit.models.encoders import fitted_columns

Form = Callable[[pd.Series], pd.Series]
OFFSET = r"(?<=\d)\s*(?:Z|[-+]\d\d(?::?\d\d)?)$"
WITH_OFFSET = rf":\d\d(?:\.\d+)?{OFFSET}"
READ_AS_EMPTY = ("NA", "N/A", "n/a", "None", "null", "NULL", "nan", "NaN", "<NA>", "")


@dataclass
class Fitted:
    """What a model's first steps show of a column as it was in training."""

    categories: Sequence[Any]
    imputes: Sequence[Any]  # what an imputer takes for an empty cell, if there is one


def forms_for(
    model: Any, kinds: Mapping[str, str | None], columns: Mapping[str, Sequence[pd.Series]]
) -> dict[str, list[Form]]:
    """The changes that each feature needs. `columns` has its cells in each file, as read."""
    fitted = {name: Fitted(*one) for name, one in anywhere(fitted_columns)(model).items()}
    forms = {
        name: list(_forms(kinds[name], some, fitted.get(name))) for name, some in columns.items()
    }
    return {name: some for name, some in forms.items() if some}


def as_dates(column: pd.Series) -> pd.Series:
    offsets = infer_dtype(column) == "string" and column.str.contains(r":\d\d.*[-+Z]").any()
    return pd.to_datetime(column, format="ISO8601", utc=bool(offsets))


def _forms(kind: str | None, columns: Sequence[pd.Series], fitted: Fitted | None) -> Iterator[Form]:
    types = [column.dtype for column in columns]
    dated = next((one for one in types if one.kind == "M"), None)
    known = infer_dtype(fitted.categories) if fitted else None
    if kind == "datetime" or (kind is None and (dated or known in ("datetime", "datetime64"))):
        yield partial(_in_zone, getattr(dated, "tz", None) or _zone_of(columns))
        return
    if kind is None and len(set(map(str, types))) > 1:  # one format kept what another lost
        kept = (
            one for one in types if one.kind == "m" or str(one)[0].isupper() or one == "boolean"
        )
        for dtype in [*kept, *(one for one in types if one == "category")][:1]:
            yield partial(_like, dtype)
    if fitted is not None:
        yield partial(_as_fitted, fitted)
    elif kind in (None, "boolean") and any(
        column.dtype == object and infer_dtype(column) == "boolean" for column in columns
    ):  # as objects, they would be taken for text
        yield partial(_like, pd.BooleanDtype())


def _like(dtype: Any, column: pd.Series) -> pd.Series:
    if dtype == "category":  # in the same order, and losing no value
        known = dtype.categories
        column = _respelled(known, pd.Series(np.asarray(column), column.index))
        new = pd.Index(column.dropna().unique()).difference(known)
        dtype = pd.CategoricalDtype(known.append(new) if len(new) else known, dtype.ordered)
    try:
        return column.astype(dtype)
    except (TypeError, ValueError):  # the files differ in more than their types
        return column


def _as_fitted(fitted: Fitted, column: pd.Series) -> pd.Series:
    """Spell values as the encoder knows them. It tells None from NaN, and 1 from "1"."""
    if column.dtype == "category":
        return column
    empty = [one for one in fitted.categories if pd.isna(one)]
    column = _respelled([one for one in fitted.categories if not pd.isna(one)], column)
    words = [one for one in fitted.categories if isinstance(one, str) and one in READ_AS_EMPTY]
    markers = [*empty, *filter(pd.isna, fitted.imputes)] or words
    if not markers or not column.hasnans:
        return column
    if isinstance(markers[0], float) and column.dtype != object and column.dtype != "string":
        return column.astype(float) if column.dtype == "boolean" else column
    return column.astype(object).where(column.notna(), markers[0])


def _respelled(known: Sequence[Any], column: pd.Series) -> pd.Series:
    """The column with those values, where it has them in another type."""
    cells = column.dropna().unique()
    spelled = {spelling(one): one for one in known}
    changes = {
        cell: own
        for cell in cells
        if isinstance(own := spelled.get(spelling(cell), cell), str) != isinstance(cell, str)
    }
    if not changes:
        return column
    if isinstance(next(iter(changes.values())), str):  # an encoder refuses a mix of types
        changes = {cell: spelling(cell) for cell in cells} | changes
    return column.map(lambda cell: changes.get(cell, cell), na_action="ignore")


def _in_zone(zone: Any, column: pd.Series) -> pd.Series:
    dates = column if column.dtype.kind == "M" else as_dates(column)
    if zone is None:
        return dates
    if dates.dt.tz is None:
        return dates.dt.tz_localize(
            zone, ambiguous=np.ones(len(dates), bool), nonexistent="shift_forward"
        )
    return dates.dt.tz_convert(zone)


def _zone_of(columns: Sequence[pd.Series]) -> Any:
    """A time zone that gives every date its written offset, so that its hour stays the same."""
    texts = [column.dropna() for column in columns if infer_dtype(column) == "string"]
    cells = pd.concat(texts, ignore_index=True) if texts else pd.Series(dtype=str)
    if not len(cells := cells[cells.str.contains(WITH_OFFSET)]):
        return None
    cells = cells.iloc[:: max(len(cells) // 2000, 1)]
    moments = pd.DatetimeIndex(as_dates(cells))
    clocks = pd.DatetimeIndex(as_dates(cells.str.replace(OFFSET, "", regex=True)))
    if len((clocks - moments.tz_localize(None)).unique()) == 1:
        return pd.Timestamp(cells.iloc[0]).tz
    zones = sorted(zoneinfo.available_timezones())
    return next(
        (z for z in zones if (moments.tz_convert(z).tz_localize(None) == clocks).all()), "UTC"
    )
