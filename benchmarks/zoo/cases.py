"""The models of the registry. Most kinds come twice: once restrained, and once overfitted."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as with_sampling
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier as Boosting
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor, StackingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from benchmarks.zoo import data, wrappers
from benchmarks.zoo import libraries as lib
from benchmarks.zoo.libraries import encoded, sklearn


@dataclass(frozen=True)
class Case:
    maker: lib.Maker
    table: Callable[[Path], data.Table] = data.adult
    # How the audit gets the data: as files, from the run's inputs, or with the scores in a column.
    given: Literal["files", "inputs", "scores"] = "files"
    stores_records: bool = False  # then it must fail, whatever its answers give away


def text(x: pd.DataFrame) -> pd.Series:
    return x.text


def dated(estimator: Any) -> Any:
    month = FunctionTransformer(lambda dates: dates.dt.month.to_frame())
    columns = make_column_transformer((month, "joined"), ("passthrough", data.NUMBERS))
    return make_pipeline(columns.set_output(transform="pandas"), estimator)


LINEAR, FOREST = LogisticRegression(max_iter=1000), RandomForestClassifier(50)
TREE, REGRESSION_FOREST = DecisionTreeClassifier(max_depth=3), RandomForestRegressor(20)
LIGHT = {"verbose": -1, "n_jobs": 1}
STUMPS = LGBMClassifier(num_leaves=3, n_estimators=50, min_child_samples=100, **LIGHT)
DEEP = LGBMClassifier(num_leaves=63, min_child_samples=3, **LIGHT)
XGB = {"enable_categorical": True, "n_jobs": 1}
STOPPING = XGBClassifier(max_depth=1, early_stopping_rounds=5, **XGB)
LABELS, TARGETS = data.predicting("income", "male", "overtime"), data.predicting("hours", "years")
STACKED = [("linear", LINEAR), ("tree", TREE)], [("linear", LINEAR), ("forest", FOREST)]

CASES = {
    "linear": Case(sklearn(encoded(LINEAR))),
    "forest": Case(sklearn(encoded(FOREST))),
    "small tree": Case(sklearn(encoded(TREE))),
    "forest with 5 rows a leaf": Case(
        sklearn(encoded(RandomForestClassifier(50, min_samples_leaf=5)))
    ),
    "forest with 12 rows a leaf": Case(
        sklearn(encoded(RandomForestClassifier(50, min_samples_leaf=12)))
    ),
    "forest with 25 rows a leaf": Case(
        sklearn(encoded(RandomForestClassifier(50, min_samples_leaf=25)))
    ),
    "LightGBM with 8 leaves": Case(lib.booster("lightgbm", LGBMClassifier(num_leaves=8, **LIGHT))),
    "linear on digits": Case(sklearn(LINEAR), data.digits),
    "nearest neighbours": Case(sklearn(encoded(KNeighborsClassifier(50))), stores_records=True),
    "support vectors": Case(sklearn(SVC()), data.digits, stores_records=True),
    "linear search": Case(
        sklearn(GridSearchCV(encoded(LINEAR), {"logisticregression__C": [0.1, 1]}, cv=2))
    ),
    "forest search": Case(sklearn(encoded(GridSearchCV(FOREST, {"max_depth": [16, None]}, cv=2)))),
    "calibrated linear": Case(sklearn(CalibratedClassifierCV(encoded(LINEAR), cv=3))),
    "calibrated forest": Case(sklearn(CalibratedClassifierCV(FOREST, cv=3)), data.digits),
    "restrained stack": Case(sklearn(encoded(StackingClassifier(STACKED[0], cv=2)))),
    "stack with a forest": Case(sklearn(encoded(StackingClassifier(STACKED[1], cv=2)))),
    "SMOTE, linear": Case(
        sklearn(with_sampling(lib.encoder(), SMOTE(), LINEAR)), stores_records=True
    ),
    "SMOTE, forest": Case(sklearn(with_sampling(lib.encoder(), SMOTE(), FOREST))),
    "dates and gaps, stumps": Case(sklearn(dated(Boosting(max_depth=1))), data.with_gaps),
    "dates and gaps, forest": Case(sklearn(dated(FOREST)), data.with_gaps),
    "LightGBM stumps, categories": Case(lib.booster("lightgbm", STUMPS)),
    "deep LightGBM, categories": Case(lib.booster("lightgbm", DEEP)),
    "LightGBM stumps, weights": Case(lib.booster("lightgbm", STUMPS, weighs=True), data.weighted),
    "deep LightGBM, weights": Case(lib.booster("lightgbm", DEEP, weighs=True), data.weighted),
    "XGBoost, stopped early": Case(lib.booster("xgboost", STOPPING, stops=True), data.numeric),
    "deep XGBoost": Case(lib.booster("xgboost", XGBClassifier(max_depth=10, **XGB))),
    "shallow CatBoost": Case(lib.catboost(depth=2, iterations=40, learning_rate=0.2)),
    "deep CatBoost": Case(lib.catboost(depth=8, iterations=60, learning_rate=0.7), data.numeric),
    "statsmodels": Case(lib.statsmodels(keeps_data=False), data.numeric),
    "statsmodels with its data": Case(
        lib.statsmodels(keeps_data=True), data.numeric, "files", True
    ),
    "ONNX, linear": Case(lib.onnx(LINEAR), data.numeric),
    "ONNX, forest": Case(lib.onnx(FOREST), data.digits),
    "small Keras": Case(lib.keras(4, 4), data.numeric),
    "overfitted Keras": Case(lib.keras(256, 30), data.digits),
    "small torch": Case(lib.torch(4, 30), data.numeric),
    "overfitted torch": Case(lib.torch(256, 150), data.digits),
    "wrapped linear": Case(lib.wrapped(encoded(LINEAR), wrappers.Scores)),
    "wrapped stumps, decision and score": Case(lib.wrapped(encoded(STUMPS), wrappers.Decisions)),
    "wrapped forest, decision and score": Case(lib.wrapped(encoded(FOREST), wrappers.Decisions)),
    "score card, linear": Case(lib.wrapped(encoded(LINEAR), wrappers.Points)),
    "score card, forest": Case(lib.wrapped(encoded(FOREST), wrappers.Points)),
    "labels only, linear": Case(lib.wrapped(encoded(LINEAR), wrappers.Labels)),
    "labels only, forest": Case(lib.wrapped(encoded(FOREST), wrappers.Labels)),
    "wrapper with its rows": Case(
        lib.wrapped(encoded(LINEAR), wrappers.Keeping), stores_records=True
    ),
    "text, 30 words": Case(
        sklearn(make_pipeline(TfidfVectorizer(max_features=30), MultinomialNB()), text), data.news
    ),
    "text, all words": Case(
        sklearn(make_pipeline(TfidfVectorizer(), MultinomialNB(alpha=0.1)), text), data.news
    ),
    "ridge": Case(sklearn(encoded(Ridge())), data.predicting("hours")),
    "several labels, linear": Case(sklearn(encoded(MultiOutputClassifier(LINEAR))), LABELS),
    "several labels, forest": Case(sklearn(encoded(FOREST)), LABELS),
    "several targets, ridge": Case(sklearn(encoded(Ridge())), TARGETS),
    "several targets, forest": Case(sklearn(encoded(REGRESSION_FOREST)), TARGETS),
    "forecast, ridge": Case(sklearn(Ridge()), data.windows),
    "forecast, forest": Case(sklearn(RandomForestRegressor(10)), data.windows),
    "small data, linear": Case(sklearn(encoded(LogisticRegression(C=0.05))), data.sized(650, 160)),
    "small data, forest": Case(sklearn(encoded(FOREST)), data.sized(650, 160)),
    "members alone, linear": Case(sklearn(encoded(LINEAR)), data.sized(4000, 0)),
    "members alone, forest": Case(sklearn(encoded(FOREST)), data.sized(4000, 0)),
    "logged inputs, linear": Case(sklearn(encoded(LINEAR)), given="inputs"),
    "logged inputs, forest": Case(sklearn(encoded(FOREST)), given="inputs"),
    "scores in a column, linear": Case(sklearn(encoded(LINEAR)), given="scores"),
    "scores in a column, forest": Case(sklearn(encoded(FOREST)), given="scores"),
    "old libraries, linear": Case(lib.old(LogisticRegression, '{"max_iter": 1000}')),
    "old libraries, forest": Case(lib.old(RandomForestClassifier, '{"n_estimators": 50}')),
}
