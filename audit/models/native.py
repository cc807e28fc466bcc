"""A model as its library gives it to us."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from privaudit.audit.data.labels import Task
from privaudit.audit.data.records import Inputs, in_memory
from privaudit.audit.models.answers import Answers
from privaudit.audit.schema.errors import InputError

if TYPE_CHECKING:
    from privaudit.audit.models.graph import GraphModel
    from privaudit.audit.models.language import LanguageModel
    from privaudit.audit.models.network import Network

# "unread" answers are never asked for: the model is only searched for stored records.
Output = Literal["probabilities", "logits", "confidences", "labels", "values", "unread"]
Call = Callable[[Any], Any]


@dataclass(frozen=True)
class Native:
    """A model, and what it says about itself. None means that it does not say."""

    model: Any
    call: Callable[[Inputs], Any]
    output: Output | None = None
    classes: tuple[Any, ...] | None = None
    columns: tuple[str, ...] | None = None
    network: "Network | None" = None
    categories: tuple[str, ...] = ()  # columns that it takes only as pandas categories
    coded: tuple[str, ...] = ()  # those of them whose categories it knows only by their places
    language: "LanguageModel | None" = None
    graph: "GraphModel | None" = None
    prediction: tuple[
        str, ...
    ] = ()  # where it gives several outputs, those that are its prediction
    served: Callable[[Inputs], Any] | None = None  # gives what is served besides what `call` gives

    def answers(self, inputs: Inputs) -> Answers:
        return Answers.of(self.call(in_memory(inputs)), len(inputs), self.prediction)

    def wrapped(self, wrap: Callable[[Call], Call]) -> "Native":
        """The same model, with every way of calling it wrapped."""
        return replace(self, call=wrap(self.call), served=self.served and wrap(self.served))

    def taking(self, convert: Call) -> "Native":
        """The same model, given its inputs as `convert` returns them."""
        return self.wrapped(lambda call: lambda inputs: call(convert(inputs)))

    def serving(self, method: str) -> "Native":
        """The same estimator, with the answers of the method that is served beside its scores."""
        model = self.model
        if not hasattr(model, "fit") or not hasattr(model, method) or self.network is not None:
            return self
        return replace(
            self, served=lambda x: {method: getattr(model, method)(estimator_input(model, x))}
        )

    def renamed(self, classes: tuple[Any, ...]) -> "Native":
        """The same model with other names for its classes, in the same order."""
        if self.output != "labels" or self.classes is None:
            return replace(self, classes=classes)
        names, own = np.array(classes, dtype=object), Task(self.classes)
        return replace(self, classes=classes, call=lambda x: names[own.positions(self.call(x))])


def adapt(model: Any, device: str | None = None) -> Native:
    """Wrap a scikit-learn, XGBoost, LightGBM or PyTorch model, or anything that predicts."""
    if isinstance(model, Native):
        return model
    if isinstance(model, tuple) and hasattr(model[0], "generate"):  # with its tokenizer
        from privaudit.audit.models.text import adapt_text

        return adapt_text(model[0], model[1], device)
    if is_instance(model, "torch.nn", "Module"):
        if any(
            is_instance(part, "torch_geometric.nn", "MessagePassing") for part in model.modules()
        ):
            from privaudit.audit.models.graph import GraphModel

            return GraphModel.of(model, device).native()
        from privaudit.audit.models.network import Network

        return Network.of(model, device).native()
    if is_instance(model, "xgboost", "Booster", "XGBModel"):
        from privaudit.audit.models.boosters import adapt_xgboost

        return adapt_xgboost(model)
    if is_instance(model, "lightgbm", "Booster", "LGBMModel"):
        from privaudit.audit.models.boosters import adapt_lightgbm

        return adapt_lightgbm(model)
    if hasattr(model, "predict") or hasattr(model, "predict_proba"):
        return _adapt_estimator(model)
    if callable(model):
        return Native(model, model)
    raise InputError(
        f"A {type(model).__name__} is not a model. Give one that has predict or predict_proba, "
        "a torch module, or a function of the features. Anything else can only be searched, with "
        "--checks stored_records."
    )


def unread(model: Any) -> Native:
    """A model that is only searched for stored records, and never asked for an answer."""

    def call(inputs: Inputs) -> Any:
        raise InputError(f"A {type(model).__name__} gives no answers that can be attacked.")

    names = getattr(model, "feature_names_in_", None)
    return Native(model, call, "unread", columns=None if names is None else tuple(names))


def is_instance(model: Any, package: str, *names: str) -> bool:
    """Like isinstance, but without importing a library that the model cannot have come from."""
    module = sys.modules.get(package)
    return module is not None and isinstance(model, tuple(getattr(module, n) for n in names))


def _adapt_estimator(model: Any) -> Native:
    from sklearn.base import BaseEstimator, is_regressor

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


def estimator_input(model: Any, inputs: Inputs) -> Any:
    """A table in the form that the estimator was fitted on."""
    if not isinstance(inputs, pd.DataFrame):
        return inputs
    if reads_text(model) and inputs.shape[1] == 1:
        return inputs.iloc[:, 0].fillna("")
    unnamed = hasattr(model, "n_features_in_") and not hasattr(model, "feature_names_in_")
    return inputs.to_numpy() if unnamed else inputs


def reads_text(model: Any) -> bool:
    """Whether this is a pipeline that starts with one of scikit-learn's text vectorizers."""
    return hasattr(model, "steps") and hasattr(model.steps[0][1], "build_analyzer")
