"""scikit-learn, and whatever else has its `predict` or `predict_proba`."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor

from privaudit.audit.compute.remote import anywhere
from privaudit.audit.data.records import Inputs, Records
from privaudit.audit.flavors.clone import CloneRecipe
from privaudit.audit.flavors.flavor import Flavor, Saving, Stored, adapt
from privaudit.audit.flavors.function import Function
from privaudit.audit.models.estimators import (
    has_several_labels,
    is_booster,
    parts,
    readers,
    reads_text,
)
from privaudit.audit.models.native import Native, Output, ask, is_instance
from privaudit.audit.readings.reading import Candidates, Reading
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.tables import LazyTable
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.training.recipe import Recipe

TORCH_SUPPORT = "sklearn.externals.array_api_compat.torch"
SKLEARN = ("scikit-learn", "numpy", "pandas", "scipy")
BESIDE = {"imblearn": "imbalanced-learn", **{n: n for n in ("catboost", "lightgbm", "xgboost")}}
READINGS = "privaudit.audit.readings"
BOOSTING = f"{READINGS}.boosting.sklearn"
# What reads the files of a class and its subclasses. The first that fits is taken.
READERS = LazyTable[Callable[[Native, Candidates], Reading]](
    {
        "sklearn.tree.BaseDecisionTree": f"{READINGS}.forest:Forest",
        "sklearn.ensemble.RandomForestClassifier": f"{READINGS}.forest:Forest",
        "sklearn.ensemble.RandomForestRegressor": f"{READINGS}.forest:Forest",
        "sklearn.ensemble.ExtraTreesClassifier": f"{READINGS}.forest:Forest",
        "sklearn.ensemble.ExtraTreesRegressor": f"{READINGS}.forest:Forest",
        "sklearn.ensemble.BaggingClassifier": f"{READINGS}.forest:Forest",
        "sklearn.ensemble.BaggingRegressor": f"{READINGS}.forest:Forest",
        "sklearn.ensemble.AdaBoostClassifier": f"{READINGS}.forest:AdaBoost",
        "sklearn.ensemble.AdaBoostRegressor": f"{READINGS}.forest:AdaBoost",
        "sklearn.ensemble.GradientBoostingClassifier": f"{BOOSTING}:read_plain",
        "sklearn.ensemble.GradientBoostingRegressor": f"{BOOSTING}:read_plain",
        "sklearn.ensemble.HistGradientBoostingClassifier": f"{BOOSTING}:read_histograms",
        "sklearn.ensemble.HistGradientBoostingRegressor": f"{BOOSTING}:read_histograms",
        "sklearn.neural_network.MLPClassifier": f"{READINGS}.networks.mlp:read_mlp",
        "sklearn.neural_network.MLPRegressor": f"{READINGS}.networks.mlp:read_mlp",
        "sklearn.linear_model.LogisticRegression": f"{READINGS}.linear:read_logistic",
        "sklearn.linear_model.LinearRegression": f"{READINGS}.linear:read_squares",
        "sklearn.linear_model.Ridge": f"{READINGS}.linear:read_squares",
        "sklearn.linear_model.RidgeCV": f"{READINGS}.linear:read_squares",
        "sklearn.linear_model.RidgeClassifier": f"{READINGS}.linear:read_squares",
        "sklearn.linear_model.RidgeClassifierCV": f"{READINGS}.linear:read_squares",
        "sklearn.linear_model.ElasticNet": f"{READINGS}.linear:read_squares",
        "sklearn.linear_model._coordinate_descent.LinearModelCV": f"{READINGS}.linear:read_squares",
        "sklearn.linear_model.LassoLars": f"{READINGS}.linear:read_squares",
        "sklearn.linear_model.LassoLarsCV": f"{READINGS}.linear:read_squares",
        "sklearn.linear_model.PoissonRegressor": f"{READINGS}.linear:read_generalized",
        "sklearn.linear_model.GammaRegressor": f"{READINGS}.linear:read_generalized",
        "sklearn.linear_model.TweedieRegressor": f"{READINGS}.linear:read_generalized",
        "sklearn.linear_model.SGDClassifier": f"{READINGS}.linear:read_margins",
        "sklearn.linear_model.SGDRegressor": f"{READINGS}.linear:read_margins",
        "sklearn.svm.LinearSVC": f"{READINGS}.linear:read_margins",
        "sklearn.svm.LinearSVR": f"{READINGS}.linear:read_margins",
        "sklearn.svm._base.BaseLibSVM": f"{READINGS}.stored_rows:read_support_vectors",
        "sklearn.naive_bayes._BaseDiscreteNB": f"{READINGS}.class_sums:read_bayes",
        "sklearn.naive_bayes.GaussianNB": f"{READINGS}.class_sums:read_bayes",
        "sklearn.discriminant_analysis.LinearDiscriminantAnalysis": (
            f"{READINGS}.class_sums:read_discriminant"
        ),
    }
)


class Sklearn(Flavor):
    name, module = "sklearn", "mlflow.sklearn"
    release, weights = ("scikit-learn", "sklearn_version"), ("pickled_model",)

    def recognises(self, model: Any) -> bool:
        return hasattr(model, "predict") or hasattr(model, "predict_proba")

    def adapt(self, model: Any, device: str | None) -> Native:
        classes = getattr(model, "classes_", None)
        output: Output | None = None
        method, is_own = "predict", is_instance(model, "sklearn.base", "BaseEstimator")
        if hasattr(model, "predict_proba"):
            method, output = "predict_proba", "probabilities"
        elif classes is not None:
            # A one-against-one decision function has a column for each pair, not for each class.
            settings = model.get_params() if is_own else {}
            shapes = [value for name, value in settings.items() if name.endswith("function_shape")]
            pairwise = "ovo" in shapes and len(classes) > 2
            scores = hasattr(model, "decision_function") and not pairwise
            method, output = ("decision_function", "logits") if scores else ("predict", "labels")
        elif is_own and anywhere(is_regressor)(model):
            output = "values"

        is_for_text = anywhere(reads_text)(model)

        def call(inputs: Inputs) -> Any:
            if is_for_text and isinstance(inputs, pd.DataFrame) and inputs.shape[1] > 1:
                raise InputError("The model reads one text. Say in which column, with --text.")
            return _by_label(ask(model, method, inputs), classes)

        is_single = classes is not None and not anywhere(has_several_labels)(model)
        own = tuple(np.asarray(classes).tolist()) if is_single else None
        return _with_columns(Native(model, call, output, own))

    def adapt_loaded(self, loaded: Any, stored: Stored, device: str | None) -> Native:
        """Restore the spaces in column names, which LightGBM writes as underscores."""
        native = super().adapt_loaded(loaded, stored, device)
        spelled = {str(name).replace(" ", "_"): str(name) for name in stored.columns}
        spelled |= {name: name for name in stored.columns}
        return replace(
            native,
            columns=native.columns and tuple(spelled.get(name, name) for name in native.columns),
            categories=tuple(spelled.get(name, name) for name in native.categories),
        )

    def recipe(self, target: Predictor, members: Records) -> Recipe | None:
        if not hasattr(target.native.model, "get_params"):  # a pyfunc, or someone's own wrapper
            return Function().recipe(target, members)
        return CloneRecipe.of(target.native, target.task)

    def read(self, native: Native, candidates: Candidates) -> Reading:
        for kind in READERS:
            if is_instance(native.model, *kind.rsplit(".", 1)):
                return READERS[kind](native, candidates)
        return super().read(native, candidates)

    def saving(self, native: Native, inputs: Inputs, scratch: Path, own_code: bool) -> Saving:
        if not hasattr(native.model, "predict"):
            return Function().saving(native, inputs, scratch, own_code)
        # Only a pickle holds the user's classes and functions.
        used = {type(part).__module__.partition(".")[0] for part in parts(native.model)}
        pickled = own_code or "catboost" in used  # nor can skops save CatBoost's trees
        options: dict[str, Any] = {"serialization_format": "cloudpickle" if pickled else "skops"}
        if not pickled:
            options["skops_trusted_types"] = own_types(native.model)
        others = (package for module, package in BESIDE.items() if module in used)
        packages = (*SKLEARN, *others, options["serialization_format"])
        return Saving(Sklearn.module, native.model, packages, options, (inputs,))


def _with_columns(native: Native) -> Native:
    """The model with its columns and categories, of which a booster inside it knows most."""
    names = getattr(native.model, "feature_names_in_", None)
    columns = None if names is None else tuple(names)
    categories, coded = list[str](), list[str]()
    for place, reader in enumerate(anywhere(readers)(native.model)):
        if anywhere(is_booster)(reader):
            inner = adapt(reader)
            columns = inner.columns if place == 0 else columns
            categories += inner.categories
            coded += inner.coded
        elif getattr(reader, "is_categorical_", None) is not None:
            own = getattr(reader, "feature_names_in_", None)
            if own is not None and isinstance(reader.categorical_features, str):  # by their type
                categories += list(own[reader.is_categorical_])
    return replace(
        native,
        columns=columns,
        categories=tuple(name for name in columns or () if name in categories),
        coded=tuple(name for name in columns or () if name in coded),
    )


def _by_label(answers: Any, classes: Any) -> Any:
    """Of a list with the probabilities of each label's classes, the chance of each label."""
    if not isinstance(answers, list) or classes is None or not np.ndim(classes[0]):
        return answers
    if max(map(len, classes)) > 2:
        return {str(place): one for place, one in enumerate(answers)}
    # A label that a reference saw in one state only has one column.
    pairs = zip(answers, classes, strict=True)
    return np.column_stack([one[:, -1] * (len(own) > 1 or bool(own[0])) for one, own in pairs])


def own_types(model: Any) -> list[str]:
    """The types that skops must be told to trust. We have just built this model ourselves."""
    skops = import_skops()
    return list(skops.get_untrusted_types(data=skops.dumps(model)))


def import_skops() -> Any:
    """Import `skops.io` without torch, which would take two seconds.

    It walks through all of scikit-learn's packages, and passes over one that cannot be imported.
    """
    is_held_back = sys.modules.setdefault(TORCH_SUPPORT, None) is None  # type: ignore[arg-type]
    try:
        return importlib.import_module("skops.io")
    finally:
        if is_held_back:
            sys.modules.pop(TORCH_SUPPORT, None)


FLAVOR = Sklearn()
