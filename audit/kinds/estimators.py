"""The built-in scikit-learn kinds."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import sklearn
from sklearn import ensemble, linear_model, neighbors, neural_network, svm, tree
from sklearn.base import is_classifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from privaudit.audit.data.records import Records, in_memory
from privaudit.audit.flavors.cloning import is_quick, weight_arguments
from privaudit.audit.flavors.flavor import adapt
from privaudit.audit.flavors.spaces.estimators import space_of
from privaudit.audit.models.native import Native
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.settings import Release
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.encoding import encoder
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.recipe import Recipe, Run
from privaudit.audit.training.space import Changes, SearchSpace


@dataclass(frozen=True)
class Family:
    classifier: type
    regressor: type
    defaults: dict[str, Any] = field(default_factory=dict)
    scaled: bool = False
    one_hot: bool = True


FAMILIES = {
    "logistic_regression": Family(
        linear_model.LogisticRegression, linear_model.Ridge, {"max_iter": 1000}, scaled=True
    ),
    "decision_tree": Family(tree.DecisionTreeClassifier, tree.DecisionTreeRegressor),
    "random_forest": Family(ensemble.RandomForestClassifier, ensemble.RandomForestRegressor),
    # Its own early stopping switches on with the size of the data, so references would differ.
    "gradient_boosting": Family(
        ensemble.HistGradientBoostingClassifier,
        ensemble.HistGradientBoostingRegressor,
        {"early_stopping": False},
        one_hot=False,
    ),
    # The rest serve only as surrogates.
    "ordinal_forest": Family(
        ensemble.RandomForestClassifier, ensemble.RandomForestRegressor, one_hot=False
    ),
    "unscaled_linear_model": Family(
        linear_model.LogisticRegression, linear_model.Ridge, {"max_iter": 1000}
    ),
    "one_hot_boosting": Family(
        ensemble.HistGradientBoostingClassifier,
        ensemble.HistGradientBoostingRegressor,
        {"early_stopping": False},
    ),
    # Scaling also fills the empty cells, which it does not take.
    "exact_boosting": Family(
        ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor, scaled=True
    ),
    "extra_trees": Family(ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor),
    "support_vector_machine": Family(svm.SVC, svm.SVR, scaled=True),
    "unscaled_network": Family(neural_network.MLPClassifier, neural_network.MLPRegressor),
    "nearest_neighbours": Family(
        neighbors.KNeighborsClassifier, neighbors.KNeighborsRegressor, scaled=True
    ),
    "small_network": Family(
        neural_network.MLPClassifier, neural_network.MLPRegressor, {"max_iter": 40}, scaled=True
    ),
}


@dataclass(frozen=True)
class TableRecipe(Recipe):
    kind: str
    parameters: dict[str, Any]
    task: Task
    is_guess: bool = False

    def __post_init__(self) -> None:
        known = self._estimator_type().get_params()
        if unknown := sorted(set(self.parameters) - set(known)):
            raise InputError(
                f"{self.kind} has no parameter {', '.join(unknown)}. It takes {', '.join(known)}."
            )

    @property
    def _estimator_type(self) -> Any:
        return getattr(FAMILIES[self.kind], self.task.estimator_type)

    @property
    def is_quick(self) -> bool:
        return is_quick(self._estimator_type(**self.parameters))

    @property
    def description(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.parameters.items())
        kind = self.kind.replace("_", " ") + (f", {settings}" if settings else "")
        return kind if self.is_guess else f"trained by the job's recipe ({kind})"

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(sklearn.__version__, self.kind, self.parameters, self.is_guess)

    def space(self, records: Records, release: Release) -> SearchSpace | None:
        return space_of(self._estimator(), records, self.task, release)

    def changed(self, changes: Changes) -> "TableRecipe":
        return replace(self, parameters={**self.parameters, **changes})

    def lines(self, changes: Changes) -> list[str]:
        given = (f"    {name}: {json.dumps(value)}" for name, value in changes.items())
        return ["model:", "  params:", *given]

    def _estimator(self) -> Any:
        return self._estimator_type(**{**FAMILIES[self.kind].defaults, **self.parameters})

    def fit(self, records: Records, run: Run) -> Native:
        family, estimator = FAMILIES[self.kind], self._estimator()
        if "random_state" in estimator.get_params():
            estimator.set_params(random_state=run.seed)
        encode = encoder(
            records, scaled=family.scaled, one_hot=family.one_hot, keep_rare=self.is_guess
        )
        labels = records.labels
        if labels.ndim > 1:
            labels = self.task.targets(labels) if self.is_guess else labels
            is_network = isinstance(estimator, neural_network.MLPClassifier)  # only for 0 and 1
            if is_network or not get_tags(estimator).target_tags.multi_output:
                each = MultiOutputClassifier if is_classifier(estimator) else MultiOutputRegressor
                estimator = each(estimator)
        pipeline = Pipeline([("encode", encode), ("model", estimator)])
        weights = weight_arguments(pipeline, records.weights)
        return adapt(pipeline.fit(in_memory(records.inputs), labels, **weights))
