"""Unfitted estimators that learn nothing from some columns, nor from rare words.

A model's own environment runs this too, so it keeps to Python 3.8 and scikit-learn 1.0.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from privaudit.audit.compute.portable.calls import is_instance
from privaudit.audit.flavors.cloning import tolerate_new_categories
from privaudit.audit.models.estimators import handed_to, is_estimator, is_pipeline, parts
from privaudit.audit.repairs.contents import Contents

ENCODERS = ("OneHotEncoder", "OrdinalEncoder", "TargetEncoder")


def withholding(template: Any, columns: Sequence[str], left_out: Sequence[str], fewest: int) -> Any:
    """A copy that drops those of the columns, and the phrases of fewer than `fewest` texts."""
    template = copy.deepcopy(template)
    for part in parts(template):
        least = vars(part).get("min_df")
        if isinstance(least, int) and least < fewest:
            part.set_params(min_df=fewest)
    return _dropping(template, list(columns), list(left_out)) if left_out else template


def tolerate_all(model: Any) -> None:
    """Let its encoders pass unknown categories, also those that a wrapper holds."""
    try:
        held = [model] if is_estimator(model) else list(Contents(model).things.values())
    except Exception:  # not every model can be pickled
        return
    tolerate_new_categories(held)


def _dropping(model: Any, columns: list[str], left_out: list[str]) -> Any:
    """Change whatever gets the columns as they are."""
    if is_pipeline(model):
        place = next(n for n, one in enumerate(model.steps) if not hasattr(one[1], "fit_resample"))
        name, first = model.steps[place]
        if is_instance(first, "sklearn.preprocessing", *ENCODERS):
            from sklearn.compose import ColumnTransformer

            is_sparse = getattr(first, "sparse_output", getattr(first, "sparse", False))
            first = ColumnTransformer([(name, first, columns)], sparse_threshold=float(is_sparse))
        model.steps[place] = name, _dropping(first, columns, left_out)
    elif is_instance(model, "sklearn.compose", "ColumnTransformer"):
        kept = [_without(one, columns, left_out) for one in model.transformers]
        dropped = [("left_out", "drop", left_out)]  # so that they are not part of the remainder
        model.transformers = [one for one in kept if one[0] != "left_out"] + dropped
    else:
        for inner in handed_to(model):
            _dropping(inner, columns, left_out)
    return model


def _without(entry: Any, columns: list[str], left_out: list[str]) -> Any:
    """An entry of a column transformer without those columns."""
    name, step, taken = entry
    if callable(taken) or isinstance(taken, slice):
        return name, step, taken
    if np.ndim(taken) == 0:
        is_out = (taken if isinstance(taken, str) else columns[taken]) in left_out
        return name, "drop" if is_out else step, taken
    names = np.asarray(taken)
    names = np.asarray(columns, object)[names] if names.dtype.kind in "iub" else names
    stays = [one not in left_out for one in names.tolist()]
    if all(stays):
        return name, step, taken
    for part in parts(step):
        given = vars(part).get("categories")
        if isinstance(given, (list, tuple)) and len(given) == len(stays):
            part.set_params(categories=[one for n, one in enumerate(given) if stays[n]])
    return name, step if any(stays) else "drop", names[stays].tolist()
