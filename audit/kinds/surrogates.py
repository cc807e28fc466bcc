"""Which recipes may stand in for a target that came without one."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from privaudit.audit.data import images
from privaudit.audit.data.labels import Task
from privaudit.audit.data.records import Records, join
from privaudit.audit.kinds.table import recipe_for
from privaudit.audit.models.native import is_instance
from privaudit.audit.tasks.predictor import Predictor, bind
from privaudit.audit.training.recipe import Recipe, Run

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


def own_recipe(target: Predictor, members: Records) -> Recipe | None:
    """The recipe that the model itself gives away."""
    native, task = target.native, target.task
    if native.graph is not None:
        from privaudit.audit.training.graphs import GraphRecipe

        return GraphRecipe.of(native.graph, task)
    if native.network is not None:
        from privaudit.audit.training.reinitialise import ReinitialisedRecipe

        return ReinitialisedRecipe.of(target, members)
    # A saved booster has neither the class weights nor the code of its own objective.
    special = getattr(native.model, "class_weight", None) or callable(
        getattr(native.model, "objective", None)
    )
    if is_instance(native.model, "lightgbm", "Booster", "LGBMModel") and not special:
        from privaudit.audit.training.boosters import LightGbmRecipe

        return LightGbmRecipe.of(native.model, task)
    if is_instance(native.model, "xgboost", "Booster", "XGBModel"):
        from privaudit.audit.training.boosters import XgboostRecipe

        return XgboostRecipe.of(native.model, task)
    from privaudit.audit.flavors.sklearn import CloneRecipe

    return CloneRecipe.of(native, task)


def exact_recipe(target: Predictor, members: Records, unseen: Records) -> Recipe | None:
    """A clone, if on the model's own records it comes as near to the model as to another clone.

    A clone knows nothing of sample weights, resampling, or whatever else was done around `fit`.
    """
    from privaudit.audit.flavors.sklearn import CloneRecipe

    estimator = hasattr(target.native.model, "get_params")
    recipe = (
        CloneRecipe.of(target.native, target.task) if estimator else own_recipe(target, members)
    )
    if recipe is None or recipe.is_guess:
        return None
    sample = join([members.sample(2000), unseen.sample(2000)]).inputs
    try:
        clones = [bind(recipe.fit(members, Run(seed)), target.task, sample) for seed in range(3)]
        ours, *theirs = (model(sample) for model in (target, *clones))
    except (ValueError, TypeError):
        return None
    scale = (ours.std() or 1.0) if target.task.is_regression else 1.0

    def apart(one: np.ndarray, other: np.ndarray) -> float:
        gap = one - other if target.task.is_regression else np.exp(one) - np.exp(other)
        return float(np.abs(gap).reshape(len(gap), -1).max(axis=1).mean() / scale)

    among = max(apart(*pair) for pair in combinations(theirs, 2))
    return recipe if min(apart(ours, one) for one in theirs) <= 1.15 * among + 0.001 else None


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
