"""XGBoost and LightGBM, through their native and their scikit-learn interfaces."""

import json
import re
from typing import Any

import numpy as np
import pandas as pd

from privaudit.audit.models.native import Native, Output
from privaudit.audit.records import Inputs


def with_categories(inputs: Inputs) -> Inputs:
    """Both libraries take text only as pandas categories, and match them by value."""
    if not isinstance(inputs, pd.DataFrame):
        return inputs
    text = inputs.select_dtypes(exclude=["number", "bool", "category"]).columns
    return inputs.astype(dict.fromkeys(text, "category"))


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

    output: Output = "logits" if is_classifier else "values"
    types = zip(names or (), booster.feature_types or (), strict=False)
    categories = tuple(name for name, kind in types if kind == "c")
    return Native(
        model, call, output, columns=tuple(names) if names else None, categories=categories
    )


def adapt_lightgbm(model: Any) -> Native:
    booster = getattr(model, "booster_", model)
    objective = str(booster.params.get("objective", ""))
    is_classifier = objective.startswith(("binary", "multi", "softmax", "ova", "ovr"))
    classes, names = getattr(model, "classes_", None), booster.feature_name()
    listed = re.search(
        r"\[categorical_feature: ([\d,]+)\]", booster.model_to_string(num_iteration=1)
    )
    places = map(int, listed[1].split(",")) if listed and booster.pandas_categorical else ()
    return Native(
        model,
        lambda inputs: booster.predict(with_categories(inputs)),
        "probabilities" if is_classifier else "values",
        None if classes is None else tuple(np.asarray(classes).tolist()),
        None if names[0] == "Column_0" else tuple(names),
        categories=tuple(names[place] for place in places),
    )
