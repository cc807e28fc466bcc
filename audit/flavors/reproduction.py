"""Telling whether a model can be retrained exactly, with no recipe given."""

from itertools import combinations

import numpy as np

from privaudit.audit.data.records import Records, join
from privaudit.audit.flavors.clone import CloneRecipe
from privaudit.audit.flavors.flavor import flavor_of
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.training.recipe import Recipe, Run


def exact_recipe(target: Predictor, members: Records, unseen: Records) -> Recipe | None:
    """A clone, if on the model's own records it comes as near to the model as to another clone.

    A clone knows nothing of sample weights, resampling, or whatever else was done around `fit`.
    """
    if hasattr(target.native.model, "get_params"):
        recipe: Recipe | None = CloneRecipe.of(target.native, target.task)
    else:
        recipe = flavor_of(target.native).recipe(target, members)
    if recipe is None or recipe.is_guess:
        return None
    sample = join([members.sample(2000), unseen.sample(2000)]).inputs
    try:
        clones = [target.task.bind(recipe.fit(members, Run(seed)), sample) for seed in range(3)]
        ours, *theirs = (model(sample) for model in (target, *clones))
    except (ValueError, TypeError):
        return None
    scale = target.task.spread(ours)

    def apart(one: np.ndarray, other: np.ndarray) -> float:
        gap = target.task.natural(one) - target.task.natural(other)
        return float(np.abs(gap).reshape(len(gap), -1).max(axis=1).mean() / scale)

    among = max(apart(*pair) for pair in combinations(theirs, 2))
    return recipe if min(apart(ours, one) for one in theirs) <= 1.15 * among + 0.001 else None
