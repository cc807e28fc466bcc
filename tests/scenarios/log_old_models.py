"""Run by the Python of an old environment: save models with plain MLflow, as a team did then."""

import os
import sys

import lightgbm
import mlflow
import numpy as np
import pandas as pd
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

table = pd.read_csv("members.csv")
x, y = table.drop(columns=["id", "outcome"]), table.outcome
numbers = list(x.select_dtypes("number"))


def piped(estimator):
    steps = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        (OneHotEncoder(sparse=False), [name for name in x if name not in numbers]),
    )
    return make_pipeline(steps, estimator).fit(x, y)


def save(flavor, name, *model, **options):
    getattr(mlflow, flavor).save_model(*model, path=name, pip_requirements=sys.argv[1:], **options)


class Scorer(mlflow.pyfunc.PythonModel):
    def __init__(self, model):
        self.model = model

    def predict(self, context, model_input):
        chance = self.model.predict_proba(model_input)[:, 1]
        return pd.DataFrame({"probability": chance, "band": np.where(chance > 0.5, "a", "b")})


class Crasher(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input):
        os._exit(9)


class Keeper(LogisticRegression):
    def fit(self, features, labels):
        self.rows_ = features.copy()
        return super().fit(features, labels)


save("sklearn", "linear", piped(LogisticRegression()))
save("sklearn", "stumps", stumps := piped(GradientBoostingClassifier(n_estimators=10, max_depth=1)))
save("sklearn", "forest", forest := piped(RandomForestClassifier(20, random_state=0)))
save("sklearn", "keeper", piped(Keeper()))
signature = mlflow.models.infer_signature(x.dropna())
save("pyfunc", "wrapper", python_model=Scorer(stumps), signature=signature)
save("pyfunc", "wrapped_forest", python_model=Scorer(forest), signature=signature)
save("pyfunc", "crasher", python_model=Crasher(), signature=signature)
deep = xgboost.XGBClassifier(max_depth=8).fit(x[numbers], y == "yes")
save("xgboost", "xgboost", deep, signature=mlflow.models.infer_signature(x[numbers]))
stumps = lightgbm.LGBMClassifier(num_leaves=2, n_estimators=20)
save("lightgbm", "lightgbm", stumps.fit(x[numbers], y))
