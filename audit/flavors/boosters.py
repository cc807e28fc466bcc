"""What XGBoost and LightGBM share. Each has a native and a scikit-learn interface."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from privaudit.audit.data.records import Inputs
from privaudit.audit.flavors.flavor import Saving
from privaudit.audit.flavors.sklearn import Sklearn
from privaudit.audit.models.native import Native, is_instance
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.recipe import Recipe

QUICK_ROUNDS = 500
# A bare booster names one of these also when it is a classifier, as with an objective of its own.
UNTELLING = ("reg:squarederror", "reg:logistic", "custom", "none", "cross_entropy", "xentropy")


class Boosted(Sklearn):
    def saving(self, native: Native, inputs: Inputs, scratch: Path, own_code: bool) -> Saving:
        """Save a bare booster as such. An estimator is pickled whole, to keep its parameters."""
        if not is_instance(native.model, self.name, "Booster"):
            return super().saving(native, inputs, scratch, own_code)
        return Saving(self.module, native.model, (self.name,), signature=(inputs,))


@dataclass(frozen=True)
class BoosterRecipe(Recipe):
    parameters: dict[str, Any]
    rounds: int
    task: Task
    library: Any  # its module, in the environment where the model runs

    @property
    def is_quick(self) -> bool:
        return self.rounds <= QUICK_ROUNDS
