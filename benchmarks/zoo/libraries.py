"""How each library trains a model, answers with it and logs it, with no help from privaudit."""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cloudpickle
import mlflow
import numpy as np
import pandas as pd
import uv
from mlflow.models import infer_signature
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.zoo import wrappers

os.environ.setdefault("KERAS_BACKEND", "torch")
cloudpickle.register_pickle_by_value(wrappers)
LOGGING = {"name": "model", "pip_requirements": ["mlflow"]}


@dataclass(frozen=True)
class Maker:
    fit: Callable[[pd.DataFrame, np.ndarray, int], Any]
    answer: Callable[[Any, pd.DataFrame], Any]
    log: Callable[[Any, pd.DataFrame, np.ndarray], str]  # gives the model's URI


def encoder() -> Any:
    return make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
        sparse_threshold=0,
    )


def encoded(estimator: Any) -> Any:
    return make_pipeline(encoder(), estimator)


def scores(model: Any, x: Any) -> Any:
    if not hasattr(model, "predict_proba"):
        return model.predict(x)
    found = model.predict_proba(x)
    return np.column_stack([one[:, 1] for one in found]) if isinstance(found, list) else found


def seeded(estimator: Any, seed: int) -> Any:
    names = [name for name in estimator.get_params() if name.endswith("random_state")]
    return clone(estimator).set_params(**dict.fromkeys(names, seed))


def logger(flavor: str, **options: Any) -> Callable[[Any, pd.DataFrame, np.ndarray], str]:
    def log(model: Any, x: pd.DataFrame, y: np.ndarray) -> str:
        return getattr(mlflow, flavor).log_model(model, **LOGGING, **options).model_uri

    return log


def sklearn(estimator: Any, given: Callable[[pd.DataFrame], Any] = lambda x: x) -> Maker:
    return Maker(
        lambda x, y, seed: seeded(estimator, seed).fit(given(x), y),
        lambda model, x: scores(model, given(x)),
        logger("sklearn", serialization_format="cloudpickle"),
    )


def wrapped(estimator: Any, wrapper: type[wrappers.Scores]) -> Maker:
    def log(model: Any, x: pd.DataFrame, y: np.ndarray) -> str:
        whole = wrapper(model, x) if wrapper is wrappers.Keeping else wrapper(model)
        signature = infer_signature(x, whole.predict(None, x))
        return mlflow.pyfunc.log_model(python_model=whole, signature=signature, **LOGGING).model_uri

    is_labels = wrapper is wrappers.Labels
    return Maker(sklearn(estimator).fit, (lambda m, x: m.predict(x)) if is_labels else scores, log)


def categorical(x: pd.DataFrame) -> pd.DataFrame:
    return x.astype(dict.fromkeys(x.select_dtypes("str"), "category"))


def booster(flavor: str, estimator: Any, *, stops: bool = False, weighs: bool = False) -> Maker:
    def fit(x: pd.DataFrame, y: np.ndarray, seed: int) -> Any:
        x, model = categorical(x), seeded(estimator, seed)
        if not stops:
            return model.fit(x, y, sample_weight=1 + 2.0 * y if weighs else None)
        cut = len(x) * 9 // 10
        quiet = {"verbose": False} if flavor == "xgboost" else {}
        return model.fit(x[:cut], y[:cut], eval_set=[(x[cut:], y[cut:])], **quiet)

    return Maker(fit, lambda model, x: scores(model, categorical(x)), logger(flavor))


def catboost(**parameters: Any) -> Maker:
    def fit(x: pd.DataFrame, y: np.ndarray, seed: int) -> Any:
        from catboost import CatBoostClassifier

        quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
        model = CatBoostClassifier(random_seed=seed, **quiet, **parameters)
        return model.fit(x, y, cat_features=list(x.select_dtypes("str")))

    return Maker(fit, scores, logger("catboost"))


def statsmodels(*, keeps_data: bool) -> Maker:
    def fit(x: pd.DataFrame, y: np.ndarray, seed: int) -> Any:
        import statsmodels.api as sm

        return sm.Logit(y, x.astype(float)).fit(disp=0)

    return Maker(fit, scores, logger("statsmodels", remove_data=not keeps_data))


def onnx(estimator: Any) -> Maker:
    def log(model: Any, x: pd.DataFrame, y: np.ndarray) -> str:
        from skl2onnx import to_onnx

        graph = to_onnx(model, x.to_numpy()[:1], options={"zipmap": False})
        return logger("onnx")(graph, x, y)

    plain = sklearn(estimator, pd.DataFrame.to_numpy)
    return Maker(plain.fit, plain.answer, log)


def keras(width: int, epochs: int) -> Maker:
    def fit(x: pd.DataFrame, y: np.ndarray, seed: int) -> Any:
        import keras

        keras.utils.set_random_seed(seed)
        layers = [keras.layers.Dense(width, "relu"), keras.layers.Dense(y.max() + 1, "softmax")]
        model = keras.Sequential([keras.Input(x.shape[1:]), *layers])
        model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
        model.fit(x.to_numpy(), y, epochs=epochs, batch_size=500, verbose=0)
        return model

    return Maker(fit, lambda m, x: m.predict(x.to_numpy(), 10_000, verbose=0), logger("keras"))


def torch(width: int, steps: int) -> Maker:
    def fit(x: pd.DataFrame, y: np.ndarray, seed: int) -> Any:
        import torch
        from torch import nn

        torch.manual_seed(seed)
        layers = nn.Linear(x.shape[1], width), nn.ReLU(), nn.Linear(width, y.max() + 1)
        model, inputs = nn.Sequential(*layers), torch.tensor(x.to_numpy())
        optimizer = torch.optim.Adam(model.parameters(), 0.02)
        for _ in range(steps):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), torch.tensor(y)).backward()
            optimizer.step()
        return model.eval()

    def answer(model: Any, x: pd.DataFrame) -> Any:
        import torch

        return model(torch.tensor(x.to_numpy())).double().softmax(1).detach().numpy()

    def log(model: Any, x: pd.DataFrame, y: np.ndarray) -> str:
        return logger("pytorch", input_example=np.zeros_like(x.to_numpy()[:2]))(model, x, y)

    return Maker(fit, answer, log)


OLD = ("mlflow==2.16.2", "scikit-learn==1.3.2", "pandas==2.1.4", "numpy==1.26.4", "setuptools<80")
OLD_TRAINING = """
import json, sys, mlflow, pandas
from sklearn import compose, ensemble, linear_model, pipeline, preprocessing as p
folder, kind, parameters = sys.argv[1:]
x = pandas.read_csv(folder + "/rows.csv")
y = x.pop("label")
encode = compose.make_column_transformer(
    (p.StandardScaler(), list(x.select_dtypes("number"))),
    remainder=p.OneHotEncoder(handle_unknown="ignore"), sparse_threshold=0)
estimator = getattr(ensemble, kind, None) or getattr(linear_model, kind)
model = pipeline.make_pipeline(encode, estimator(**json.loads(parameters))).fit(x, y)
mlflow.sklearn.save_model(model, folder + "/model")
"""


def old(kind: type, parameters: str = "{}") -> Maker:
    """Trained and saved under the releases of some years ago. `parameters` are JSON."""

    def log(model: Any, x: pd.DataFrame, y: np.ndarray) -> str:
        folder = tempfile.mkdtemp(dir=".")
        x.assign(label=y).to_csv(f"{folder}/rows.csv", index=False)
        run = [uv.find_uv_bin(), "run", "--no-project", *(f"--with={one}" for one in OLD)]
        script = ["python", "-I", "-c", OLD_TRAINING, folder, kind.__name__, parameters]
        subprocess.run([*run, "--isolated", *script], check=True, capture_output=True)
        mlflow.log_artifacts(f"{folder}/model", "model")
        return mlflow.get_artifact_uri("model")

    today = sklearn(encoded(kind(**json.loads(parameters))))
    return Maker(today.fit, today.answer, log)
