"""scikit-learn, and whatever else has its `predict` or `predict_proba`."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_regressor

from privaudit.audit.data.records import Inputs, Records
from privaudit.audit.flavors.clone import CloneRecipe
from privaudit.audit.flavors.flavor import Flavor, Saving
from privaudit.audit.flavors.function import Function
from privaudit.audit.models.native import Native, Output, estimator_input
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.training.recipe import Recipe

SKLEARN = ("scikit-learn", "numpy", "pandas", "scipy")


class Sklearn(Flavor):
    name, module = "sklearn", "mlflow.sklearn"
    release, weights = ("scikit-learn", "sklearn_version"), ("pickled_model",)

    def recognises(self, model: Any) -> bool:
        return hasattr(model, "predict") or hasattr(model, "predict_proba")

    def adapt(self, model: Any, device: str | None) -> Native:
        names, classes = getattr(model, "feature_names_in_", None), getattr(model, "classes_", None)
        output: Output | None = None
        method = "predict"
        if hasattr(model, "predict_proba"):
            method, output = "predict_proba", "probabilities"
        elif classes is not None:
            # A one-against-one decision function has a column for each pair, not for each class.
            settings = model.get_params() if isinstance(model, BaseEstimator) else {}
            shapes = [value for name, value in settings.items() if name.endswith("function_shape")]
            pairwise = "ovo" in shapes and len(classes) > 2
            scores = hasattr(model, "decision_function") and not pairwise
            method, output = ("decision_function", "logits") if scores else ("predict", "labels")
        elif isinstance(model, BaseEstimator) and is_regressor(model):
            output = "values"
        return Native(
            model,
            lambda inputs: getattr(model, method)(estimator_input(model, inputs)),
            output,
            None if classes is None else tuple(np.asarray(classes).tolist()),
            None if names is None else tuple(names),
        )

    def recipe(self, target: Predictor, members: Records) -> Recipe | None:
        return CloneRecipe.of(target.native, target.task)

    def saving(self, native: Native, inputs: Inputs, scratch: Path, own_code: bool) -> Saving:
        if not hasattr(native.model, "predict"):
            return Function().saving(native, inputs, scratch, own_code)
        # Only a pickle holds the user's classes and functions.
        options: dict[str, Any] = {"serialization_format": "cloudpickle" if own_code else "skops"}
        if not own_code:
            options["skops_trusted_types"] = own_types(native.model)
        packages = (*SKLEARN, options["serialization_format"])
        return Saving(Sklearn.module, native.model, packages, options, (inputs,))


def own_types(model: Any) -> list[str]:
    """The types that skops must be told to trust. We have just built this model ourselves."""
    import skops.io

    return list(skops.io.get_untrusted_types(data=skops.io.dumps(model)))


FLAVOR = Sklearn()
