"""The kinds of model that a job file can name."""

from typing import Any, Literal

from pydantic import Field, PositiveInt

from privaudit.audit.exhibits import Part
from privaudit.audit.labels import Task
from privaudit.audit.training.private import Privacy
from privaudit.audit.training.recipe import Recipe

Kind = Literal[
    "logistic_regression", "decision_tree", "random_forest", "gradient_boosting", "mlp", "lenet"
]
NETWORK_KINDS = ("mlp", "lenet")


class NetworkParameters(Part):
    epochs: PositiveInt = 30
    batch_size: PositiveInt = 128
    learning_rate: float = Field(0.002, gt=0)
    weight_decay: float = Field(0.0, ge=0)
    hidden: list[PositiveInt] | None = None
    dropout: float = Field(0.0, ge=0, lt=1)
    keep_best: bool = False
    dp: Privacy | None = None


def recipe_for(kind: str, parameters: dict[str, Any], task: Task, *, guess: bool = False) -> Recipe:
    if kind in NETWORK_KINDS:
        from privaudit.audit.training.networks import NetworkRecipe

        return NetworkRecipe(kind, NetworkParameters.model_validate(parameters), task, guess)
    from privaudit.audit.training.tables import TableRecipe

    return TableRecipe(kind, parameters, task, guess)
