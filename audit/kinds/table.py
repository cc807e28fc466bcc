"""The recipe of each built-in kind."""

from typing import Any

from privaudit.audit.tasks.task import Task
from privaudit.audit.training.parameters import (
    NETWORK_KINDS,
    CausalParameters,
    GraphParameters,
    SmallParameters,
    TextParameters,
    TimmParameters,
)
from privaudit.audit.training.recipe import Recipe


def recipe_for(kind: str, parameters: dict[str, Any], task: Task, *, guess: bool = False) -> Recipe:
    """With fixed features, a timm recipe is that of the head, and takes the features."""
    if kind not in NETWORK_KINDS:
        from privaudit.audit.kinds.estimators import TableRecipe

        return TableRecipe(kind, parameters, task, guess)
    given = NETWORK_KINDS[kind].model_validate(parameters)
    if isinstance(given, TimmParameters):
        from privaudit.audit.kinds.timm import HeadRecipe, TimmRecipe

        return (HeadRecipe if given.has_fixed_features else TimmRecipe)(kind, given, task)
    if isinstance(given, TextParameters):
        from privaudit.audit.kinds.text_classifier import TextRecipe

        return TextRecipe(kind, given, task)
    if isinstance(given, CausalParameters):
        from privaudit.audit.kinds.causal_lm import CausalRecipe

        return CausalRecipe(kind, given, task)
    if isinstance(given, GraphParameters):
        from privaudit.audit.training.graphs import GraphRecipe

        return GraphRecipe(kind, given, task)
    from privaudit.audit.kinds.small_networks import SmallRecipe

    return SmallRecipe(kind, SmallParameters.model_validate(given), task, guess)
