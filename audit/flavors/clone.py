"""References as clones of a scikit-learn estimator."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from privaudit.audit.data.records import Records, in_memory
from privaudit.audit.flavors.flavor import adapt
from privaudit.audit.models.categories import with_categories
from privaudit.audit.models.native import Native, estimator_input, is_instance, reads_text
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.recipe import Recipe, Run

RARE = 5
QUICK_FAMILIES = (
    "sklearn.tree",
    "sklearn.linear_model",
    "sklearn.naive_bayes",
    "sklearn.ensemble._forest",
    "sklearn.ensemble._hist_gradient_boosting",
    "lightgbm",
    "xgboost",
)


@dataclass(frozen=True)
class CloneRecipe(Recipe):
    template: Any
    task: Task
    own_classes: tuple[Any, ...]  # the estimator's names for the task's classes
    takes_table: bool
    description = "clones of the estimator"

    @classmethod
    def of(cls, native: Native, task: Task) -> "CloneRecipe | None":
        """The recipe that clones the model, or None if a clone would not start afresh."""
        estimator = getattr(native.model, "best_estimator_", native.model)
        try:
            template = clone(estimator)
            _with_fitted_columns(template, estimator)
            parts = [template, *template.get_params().values()]
        except (TypeError, RuntimeError, AttributeError):
            return None
        # A frozen part survives cloning, and would carry the members into every reference.
        if any(isinstance(part, FrozenEstimator) for part in parts):
            return None
        if is_instance(template, "xgboost", "XGBModel"):  # its own format keeps no parameters
            template.set_params(n_estimators=estimator.get_booster().num_boosted_rounds())
        own = task.classes
        if native.classes is not None and task.classes:
            names = dict(zip(native.classes, np.asarray(estimator.classes_).tolist(), strict=True))
            own = tuple(names.get(label, label) for label in task.classes)
        takes_table = native.columns is not None or not hasattr(estimator, "n_features_in_")
        return cls(_reseeded(template, 0), task, own, takes_table)

    @property
    def is_quick(self) -> bool:
        return is_quick(self.template)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.template, self.own_classes, self.takes_table)

    def without(self, unwanted: Callable[[object], bool]) -> "CloneRecipe":
        """The recipe without those values in the categories and vocabularies that it was given."""
        template = clone(self.template)
        for name, given in template.get_params().items():
            last = name.rpartition("__")[2]
            if last == "categories" and isinstance(given, list | tuple):
                kept = [[one for one in column if not unwanted(one)] for column in given]
                if list(map(len, kept)) != list(map(len, given)):
                    template.set_params(**{name: kept})
            elif last == "vocabulary" and given is not None and any(map(unwanted, given)):
                words = sorted(given, key=given.__getitem__) if isinstance(given, dict) else given
                template.set_params(**{name: [one for one in words if not unwanted(one)]})
        return replace(self, template=template)

    def fit(self, records: Records, run: Run) -> Native:
        try:
            return self._fit(records, run.seed)
        except ValueError:
            # An estimator that splits its data by class refuses a class of a few rows.
            places = self.task.positions(records.labels)
            if not self.task.classes or (common := np.bincount(places)[places] >= RARE).all():
                raise
            return self._fit(records.take(common), run.seed)

    def _fit(self, records: Records, seed: int) -> Native:
        inputs = in_memory(records.inputs) if self.takes_table else np.asarray(records.inputs)
        if reads_text(self.template):
            inputs = estimator_input(self.template, inputs)
        elif getattr(self.template, "categorical_features", None) == "from_dtype" or is_instance(
            self.template, "lightgbm", "LGBMModel"
        ):
            inputs = with_categories(inputs)
        estimator = _reseeded(clone(self.template), seed)
        targets = self.task.targets(records.labels)
        if not self.task.classes:
            return adapt(estimator.fit(inputs, targets))
        present, own = np.unique(targets), np.asarray(self.own_classes)
        if is_instance(_final(estimator), "xgboost", "XGBModel"):  # it wants no gap in the numbers
            own[present] = np.arange(len(present))
        native = adapt(estimator.fit(inputs, own[targets]))
        order = present[np.argsort(own[present])]
        return native.renamed(tuple(self.task.classes[place] for place in order))


def is_quick(estimator: Any) -> bool:
    final = _final(estimator)
    parameters = final.get_params()
    slow = (
        (parameters.get("n_estimators") or 0) > 200
        or parameters.get("solver") == "saga"
        or "cv" in parameters
    )
    return type(final).__module__.startswith(QUICK_FAMILIES) and not slow


def tolerate_new_categories(model: Any) -> None:
    """Let encoders pass unknown categories: a reference is asked about records it never saw."""
    if isinstance(model, Pipeline | ColumnTransformer):
        for _, step, *_ in model.steps if isinstance(model, Pipeline) else model.transformers_:
            tolerate_new_categories(step)
    elif isinstance(model, OneHotEncoder) and model.handle_unknown == "error":
        model.set_params(handle_unknown="ignore")
    elif isinstance(model, OrdinalEncoder) and model.handle_unknown == "error":
        model.set_params(handle_unknown="use_encoded_value", unknown_value=-1)


def _with_fitted_columns(template: Any, fitted: Any) -> None:
    """Name the columns that were picked by type, since a CSV file does not keep types."""
    if isinstance(template, Pipeline):
        for (_, step), (_, done) in zip(template.steps, fitted.steps, strict=True):
            _with_fitted_columns(step, done)
    elif isinstance(template, ColumnTransformer):
        columns = {name: picked for name, _, picked in fitted.transformers_}
        template.transformers = [
            (name, step, columns[name]) for name, step, _ in template.transformers
        ]


def _reseeded(estimator: Any, seed: int) -> Any:
    """Give the estimator our seed and no workers: references already run side by side."""
    values = {"random_state": seed, "n_jobs": None, "memory": None}
    names = {name: name.rpartition("__")[2] for name in estimator.get_params()}
    estimator.set_params(**{k: values[last] for k, last in names.items() if last in values})
    if is_instance(final := _final(estimator), "lightgbm", "LGBMModel"):
        final.set_params(n_jobs=0)  # to LightGBM, None means every core
    return estimator


def _final(estimator: Any) -> Any:
    return estimator[-1] if isinstance(estimator, Pipeline) else estimator
