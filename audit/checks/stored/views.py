"""The forms that records take on their way through a model."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from privaudit.audit.data.pieces import View
from privaudit.audit.data.records import Inputs, in_memory
from privaudit.audit.models.native import estimator_input, is_instance

MOST_CHAINED = 4  # transformers outside any pipeline, of which every pair is tried
MOST_SCALED = 256  # columns


class Views:
    """Collects them from the pipelines and transformers that a walk comes across."""

    def __init__(self) -> None:
        self._staged: list[View] = []
        self._loose: list[Callable[[Any], Any]] = []

    def steps_of(self, thing: Any, view: View | None) -> list[tuple[Any, View]]:
        """The steps of a pipeline or column transformer, each with the records as it gets them."""
        view, steps = view or in_memory, list[tuple[Any, View]]()
        if is_instance(thing, "sklearn.pipeline", "Pipeline"):
            view = partial(_then, view, partial(_fitted_form, thing))
            for _, step in thing.steps:
                steps.append((step, view))
                if hasattr(step, "transform"):
                    view = partial(_then, view, step.transform)
                    self._staged.append(view)
        elif is_instance(thing, "sklearn.compose", "ColumnTransformer"):
            view = partial(_then, view, partial(_fitted_form, thing))
            for _, step, columns in getattr(thing, "transformers_", ()):
                steps.append((step, own := partial(_then, view, partial(_columns, columns))))
                if hasattr(step, "transform"):
                    self._staged.append(partial(_then, own, step.transform))
        return steps

    def note(self, thing: Any, attributes: Iterable[str], view: View | None) -> None:
        """Keep a fitted transformer outside any pipeline, since a wrapper may call it itself."""
        is_fitted = is_instance(thing, "sklearn.base", "BaseEstimator") and any(
            name.endswith("_") for name in attributes
        )
        if view is None and is_fitted and hasattr(thing, "transform"):
            self._loose.append(partial(_then, partial(_fitted_form, thing), thing.transform))

    def all(self) -> list[View]:
        single = [partial(_then, in_memory, step) for step in self._loose]
        few = self._loose[:MOST_CHAINED]
        pairs = [partial(_then, one, other) for one in few for other in few if one is not other]
        return [_numeric_columns, *self._staged, *single, *pairs]


def by_hand(inputs: Inputs, members: int) -> Iterator[View]:
    """The usual scalings that code does without a transformer, before or after the split."""
    if not isinstance(inputs, pd.DataFrame | np.ndarray) or inputs.ndim != 2:
        return
    if not 1 < _numbers(inputs[:1]).shape[1] <= MOST_SCALED:
        return
    numbers = _numbers(inputs)
    for some in (numbers[:members], numbers):
        mean, low = some.mean(), some.min()
        for shift, scale in ((mean, some.std()), (mean, some.std(ddof=0)), (low, some.max() - low)):
            yield partial(_scaled, shift, scale.where(scale > 0, 1))
    yield lambda inputs: np.log1p(_numbers(inputs).to_numpy())


def _scaled(shift: pd.Series, scale: pd.Series, inputs: Inputs) -> np.ndarray:
    return np.asarray((_numbers(inputs) - shift) / scale)


def _numbers(inputs: Inputs) -> pd.DataFrame:
    return pd.DataFrame(inputs).select_dtypes("number").astype(float)


def _numeric_columns(inputs: Inputs) -> Any:
    return inputs.select_dtypes("number").to_numpy() if isinstance(inputs, pd.DataFrame) else None


def _then(first: View, second: Callable[[Any], Any], inputs: Inputs) -> Any:
    return second(first(inputs))


def _fitted_form(estimator: Any, inputs: Any) -> Any:
    """Of a table, only the columns that the estimator was fitted on."""
    if isinstance(inputs, pd.DataFrame):
        if (names := getattr(estimator, "feature_names_in_", None)) is not None:
            return inputs[list(names)]
        if hasattr(estimator, "build_analyzer"):
            return inputs.select_dtypes(exclude="number").iloc[:, 0].fillna("")
        if getattr(estimator, "n_features_in_", inputs.shape[1]) != inputs.shape[1]:
            inputs = inputs.select_dtypes("number")
    return estimator_input(estimator, inputs)


def _columns(columns: Any, table: Any) -> Any:
    if not isinstance(table, pd.DataFrame):
        return table[:, columns]
    by_name = np.asarray(columns).dtype.kind in "OU"
    return table[columns] if by_name else table.iloc[:, columns]
