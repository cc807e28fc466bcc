"""The built-in kinds that may stand in for a target whose recipe is unknown."""

from typing import Any

import pandas as pd

from privaudit.audit.data import images
from privaudit.audit.data.records import Records
from privaudit.audit.kinds.table import recipe_for
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.recipe import Recipe

Surrogate = tuple[str, dict[str, Any]]
FOR_TABLES: tuple[Surrogate, ...] = (
    ("logistic_regression", {}),
    ("random_forest", {}),
    ("random_forest", {"min_samples_leaf": 4}),
    ("gradient_boosting", {}),
    ("gradient_boosting", {"max_iter": 400}),
    ("decision_tree", {}),
    ("decision_tree", {"max_depth": 6}),
    ("small_network", {}),
)
FOR_IMAGES: tuple[Surrogate, ...] = (("lenet", {}), ("lenet", {"epochs": 5}), ("mlp", {}))
MOST_FOR_NEIGHBOURS = 20_000  # their cost grows with the square of the records


def surrogates(records: Records, task: Task) -> list[Recipe]:
    """Several families, of which the closest to the target will be kept."""
    features = records.features
    chosen = list(FOR_IMAGES if images.axes(features) else FOR_TABLES)
    if (
        isinstance(features, pd.DataFrame)
        and len(features.select_dtypes(["number", "bool"]).columns) < features.shape[1]
    ):
        chosen.append(("ordinal_forest", {}))
    if features.ndim == 2 and len(records) <= MOST_FOR_NEIGHBOURS:
        chosen.append(("nearest_neighbours", {}))
    return [recipe_for(kind, parameters, task, guess=True) for kind, parameters in chosen]
