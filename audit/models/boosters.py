"""XGBoost and LightGBM, through their native and their scikit-learn interfaces."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from privaudit.audit.data.records import Inputs
from privaudit.audit.models.native import Native, Output
from privaudit.audit.schema.errors import InputError

# A bare booster names one of these also when it is a classifier, as with an objective of its own.
UNTELLING = ("reg:squarederror", "reg:logistic", "custom", "none", "cross_entropy", "xentropy")
Columns: TypeAlias = pd.DataFrame | Mapping[str, pd.Series]


def with_categories(inputs: Inputs) -> Inputs:
    """Both libraries take text only as pandas categories, and match them by value."""
    if not isinstance(inputs, pd.DataFrame):
        return inputs
    text = inputs.select_dtypes(exclude=["number", "bool", "category"]).columns
    return inputs.astype(dict.fromkeys(text, "category"))


def with_known_categories(native: Native, tables: Sequence[Columns]) -> Native:
    """Give a model that knows categories only by their places the lists that it was trained with.

    The first of the `tables` holds the members.
    """
    lists = {name: _categories_of(name, tables) for name in native.coded}

    def recoded(inputs: pd.DataFrame) -> pd.DataFrame:
        columns = {n: inputs[n].astype("category").cat.set_categories(c) for n, c in lists.items()}
        return inputs.assign(**columns)

    return native.taking(recoded) if lists else native


def _categories_of(name: str, tables: Sequence[Columns]) -> pd.Index:
    if tables[0][name].dtype == "category":
        return tables[0][name].cat.categories
    values = {value for table in tables for value in table[name].dropna().unique()}
    if values == set(range(len(values))):  # codes, and categories that are their own codes
        return pd.Index(range(len(values)))
    raise InputError(
        f"This XGBoost model does not list the categories of the column {name!r}, as none before "
        "release 3.1 does, and a guess at their order would audit another model. Give Parquet "
        "files in which the column has the pandas type `category` as in training, or give its "
        "codes from 0 up, or train again on categories with XGBoost 3.1 or later."
    )


def xgboost_booster(model: Any) -> Any:
    """The trees that the model answers with: its scikit-learn interface stops at the best round."""
    if not hasattr(model, "get_booster"):
        return model
    booster = model.get_booster()
    best = booster.attr("best_iteration")
    return booster if best is None else booster[: int(best) + 1]


def adapt_xgboost(model: Any, missing: float = np.nan) -> Native:
    import xgboost

    booster = xgboost_booster(model)
    objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
    is_classifier = objective.startswith(("binary:", "multi:"))
    names, missing = booster.feature_names, getattr(model, "missing", missing)

    def call(inputs: Inputs) -> Any:
        data = xgboost.DMatrix(with_categories(inputs), missing=missing, enable_categorical=True)
        return booster.predict(data, output_margin=is_classifier, validate_features=bool(names))

    output: Output | None = "logits" if is_classifier else "values"
    if booster is model and objective in UNTELLING:
        output = None
    types = zip(names or (), booster.feature_types or (), strict=False)
    categories = tuple(name for name, kind in types if kind == "c")
    coded = categories if categories and booster.get_categories().empty() else ()
    columns = tuple(names) if names else None
    return Native(model, call, output, columns=columns, categories=categories, coded=coded)


def adapt_lightgbm(model: Any) -> Native:
    booster = getattr(model, "booster_", model)
    objective = str(booster.params.get("objective", "custom"))
    classes, names = getattr(model, "classes_", None), booster.feature_name()
    output: Output | None = "values"
    if objective.startswith(("binary", "multi", "softmax", "ova", "ovr")):
        output = "probabilities"
    elif classes is not None or (booster is model and objective in UNTELLING):
        output = None  # the labels and the answers will tell
    listed = re.search(
        r"\[categorical_feature: ([\d,]+)\]", booster.model_to_string(num_iteration=1)
    )
    places = map(int, listed[1].split(",")) if listed and booster.pandas_categorical else ()
    return Native(
        model,
        lambda inputs: booster.predict(with_categories(inputs)),
        output,
        None if classes is None else tuple(np.asarray(classes).tolist()),
        None if names[0] == "Column_0" else tuple(names),
        categories=tuple(names[place] for place in places),
    )
