"""A graph network of PyTorch Geometric, as an MLflow model.

This file is copied into the model, so it must import nothing from privaudit.
"""

from typing import Any

import mlflow
import numpy as np
import torch
from torch_geometric.nn import models


class GraphNetwork(mlflow.pyfunc.PythonModel):  # type: ignore[name-defined,misc]
    """Takes the nodes' features `x`, and `edge_index` with each edge in both directions. Gives each
    node a score for each of the `classes` in the model's metadata."""

    def load_context(self, context: Any) -> None:
        self.config = dict(context.model_config)
        sizes = {name: value for name, value in self.config.items() if name != "class"}
        self.network = getattr(models, self.config["class"])(**sizes).eval()
        self.network.load_state_dict(torch.load(context.artifacts["weights"], weights_only=True))

    # MLflow would check a dictionary against any type that is named here.
    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN201
        features = torch.tensor(np.asarray(model_input["x"]), dtype=torch.float32)
        edges = torch.tensor(np.asarray(model_input["edge_index"]), dtype=torch.long)
        with torch.no_grad():
            return self.network(features, edges).numpy()


mlflow.models.set_model(GraphNetwork())
