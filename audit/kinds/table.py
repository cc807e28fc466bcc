"""The recipe of each built-in kind."""

from collections.abc import Callable
from typing import Any

from privaudit.audit.schema.tables import LazyTable
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.parameters import NETWORK_KINDS, TimmParameters
from privaudit.audit.training.recipe import Recipe

RECIPES = LazyTable[Callable[..., Recipe]](
    mlp="privaudit.audit.kinds.small_networks:SmallRecipe",
    lenet="privaudit.audit.kinds.small_networks:SmallRecipe",
    timm="privaudit.audit.kinds.timm:TimmRecipe",
    timm_head="privaudit.audit.kinds.timm:HeadRecipe",
    text_classifier="privaudit.audit.kinds.text_classifier:TextRecipe",
    causal_lm="privaudit.audit.training.language_model:LanguageRecipe",
    seq2seq="privaudit.audit.training.language_model:LanguageRecipe",
    gcn="privaudit.audit.training.graphs:GraphRecipe",
    graphsage="privaudit.audit.training.graphs:GraphRecipe",
)


def recipe_for(kind: str, parameters: dict[str, Any], task: Task, *, guess: bool = False) -> Recipe:
    """The recipe of a kind. With fixed features, timm's trains only the head, on those."""
    if kind not in NETWORK_KINDS:
        from privaudit.audit.kinds.estimators import TableRecipe

        return TableRecipe(kind, parameters, task, guess)
    given = NETWORK_KINDS[kind].model_validate(parameters)
    is_head = isinstance(given, TimmParameters) and given.has_fixed_features
    return RECIPES["timm_head" if is_head else kind](kind, given, task, is_guess=guess)
