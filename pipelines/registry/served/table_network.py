"""A network with the encoder of its table, as an MLflow model.

This file is copied into the model, so it must import nothing from privaudit.
"""

from typing import Any

import mlflow
import numpy as np
import pandas as pd
import skops.io
import torch


class TableNetwork(mlflow.pyfunc.PythonModel):  # type: ignore[name-defined,misc]
    """Gives one score for each class, in the order of the `classes` in the model's metadata."""

    def load_context(self, context: Any) -> None:
        trusted = context.model_config["trusted_types"]
        self.encoder = skops.io.load(context.artifacts["encoder"], trusted=trusted)
        self.network = torch.export.load(context.artifacts["network"]).module()

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> np.ndarray:
        numbers = np.asarray(self.encoder.transform(model_input), dtype=np.float32)
        with torch.no_grad():
            return np.asarray(self.network(torch.tensor(numbers)))


mlflow.models.set_model(TableNetwork())
