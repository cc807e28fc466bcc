"""Several MLflow models as one: shards that answer together, perhaps behind a frozen backbone.

This file is copied into the model, so it must import nothing from privaudit.
"""

from collections.abc import Callable
from typing import Any

import mlflow
import numpy as np
from scipy import special


class Composite(mlflow.pyfunc.PythonModel):  # type: ignore[name-defined,misc]
    """Gives the shards' mean probability for each of the `classes` in the model's metadata.

    Without shards it gives the head's logits, and for a regression the mean value.
    """

    def load_context(self, context: Any) -> None:
        self.config = context.model_config
        self.parts = {name: _load(folder) for name, folder in context.artifacts.items()}

    def predict(self, context: Any, model_input: Any, params: Any = None) -> np.ndarray:
        if "backbone" in self.parts:
            model_input = self.parts["backbone"](model_input)
        if "head" in self.parts:
            return np.asarray(self.parts["head"](model_input))
        answers = [
            self._shares(np.asarray(self.parts[name](model_input)), **reading)
            for name, reading in self.config["shards"].items()
        ]
        return np.asarray(np.mean(answers, axis=0))

    def _shares(self, raw: np.ndarray, output: str, places: list[int]) -> np.ndarray:
        """`places` are those of the classes that this shard knows."""
        raw = raw.reshape(len(raw), -1).astype(float)
        if output == "values":
            return raw[:, 0]
        if raw.shape[1] == 1 and len(places) == 2:
            raw = np.hstack([np.zeros_like(raw) if output == "logits" else 1 - raw, raw])
        shares = np.zeros((len(raw), self.config["classes"]))
        shares[:, places] = special.softmax(raw, axis=1) if output == "logits" else raw
        return shares


def _load(folder: str) -> Callable[[Any], Any]:
    flavors = mlflow.models.Model.load(folder).flavors
    if "sklearn" in flavors:
        model = mlflow.sklearn.load_model(folder)
        methods = ("predict_proba", "decision_function", "predict")
        return next(getattr(model, name) for name in methods if hasattr(model, name))  # type: ignore[no-any-return]
    if "transformers" not in flavors:
        return mlflow.pyfunc.load_model(folder).predict  # type: ignore[no-any-return]
    pipeline = mlflow.transformers.load_model(folder)

    def logits(table: Any) -> list[list[float]]:
        texts, places = table.iloc[:, 0].fillna("").tolist(), pipeline.model.config.label2id
        answers = pipeline(texts, top_k=None, function_to_apply="none", truncation=True)
        ordered = (sorted(answer, key=lambda one: places[one["label"]]) for answer in answers)
        return [[one["score"] for one in answer] for answer in ordered]

    return logits


mlflow.models.set_model(Composite())
