"""The built-in scikit-learn kinds, and the encoding of tables that the networks share."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from pandas.api.types import infer_dtype
from sklearn import ensemble, linear_model, neighbors, neural_network, tree
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

from privaudit.audit.errors import InputError
from privaudit.audit.labels import Task
from privaudit.audit.models.native import Native, adapt
from privaudit.audit.records import Records, in_memory
from privaudit.audit.training.clone import is_quick
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.recipe import Recipe, Run

MOST_CATEGORIES = 100
FEWEST_PEOPLE = 5
NUMBER_KINDS = ("integer", "floating", "mixed-integer-float", "boolean", "decimal")
TIME_KINDS = ("datetime64", "datetime", "date", "timedelta64", "timedelta")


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
    "nearest_neighbours": Family(
        neighbors.KNeighborsClassifier, neighbors.KNeighborsRegressor, scaled=True
    ),
    "small_network": Family(
        neural_network.MLPClassifier, neural_network.MLPRegressor, {"max_iter": 40}, scaled=True
    ),
}


def encoder(records: Records, *, scaled: bool, one_hot: bool, keep_rare: bool = False) -> Any:
    """An unfitted transformer from the features to numbers, with text and empty cells handled."""
    numbers = [SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)]
    numbers = [*numbers, StandardScaler()] if scaled else []
    features = records.features
    if not isinstance(features, pd.DataFrame):
        flat = (-1, int(np.prod(features.shape[1:])))
        return make_pipeline(FunctionTransformer(np.reshape, kw_args={"shape": flat}), *numbers)

    numeric, times = (
        [name for name in features.columns if infer_dtype(features[name]) in kinds]
        for kinds in (NUMBER_KINDS, TIME_KINDS)
    )
    text = [name for name in features.columns if name not in (*numeric, *times)]
    kept = [
        _categories(features[name], records, keep_rare)[: MOST_CATEGORIES if one_hot else None]
        for name in text
    ]
    known = [[*sorted(values), np.nan] for values in kept]
    coder = (
        OneHotEncoder(categories=known, handle_unknown="ignore", sparse_output=False)
        if one_hot
        else OrdinalEncoder(categories=known, handle_unknown="use_encoded_value", unknown_value=-1)
    )
    as_floats = FunctionTransformer(pd.DataFrame, kw_args={"dtype": "float64"})
    # One kind of empty cell, because MLflow may hand over None where training saw NaN.
    as_text = FunctionTransformer(pd.DataFrame, kw_args={"dtype": "str"})
    parts = [
        ("numbers", make_pipeline(as_floats, *numbers), numeric),
        ("text", make_pipeline(as_text, coder), text),
    ]
    if times:  # only in surrogates, so no saved model needs our function
        parts.append(("times", make_pipeline(FunctionTransformer(_in_days), *numbers), times))
    return ColumnTransformer(parts)


def _in_days(times: pd.DataFrame) -> np.ndarray:
    spans = (
        pd.to_timedelta(column)
        if infer_dtype(column).startswith("timedelta")
        else pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
        for _, column in times.items()
    )
    return np.column_stack([span / pd.Timedelta(days=1) for span in spans])


def _categories(column: pd.Series, records: Records, keep_rare: bool) -> list[str]:
    """The commonest first. The encoder stores them in the model, so none may name one person."""
    values = pd.DataFrame({"value": column.astype(str).to_numpy(), "person": records.people})
    people = (
        values.drop_duplicates()
        .value.value_counts()
        .sort_index()
        .sort_values(ascending=False, kind="stable")
    )
    return [value for value, count in people.items() if keep_rare or count >= FEWEST_PEOPLE]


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
        family = FAMILIES[self.kind]
        return family.regressor if self.task.is_regression else family.classifier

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

    def fit(self, records: Records, run: Run) -> Native:
        family = FAMILIES[self.kind]
        estimator = self._estimator_type(**{**family.defaults, **self.parameters})
        if "random_state" in estimator.get_params():
            estimator.set_params(random_state=run.seed)
        encode = encoder(
            records, scaled=family.scaled, one_hot=family.one_hot, keep_rare=self.is_guess
        )
        pipeline = Pipeline([("encode", encode), ("model", estimator)])
        return adapt(pipeline.fit(in_memory(records.inputs), records.labels))
