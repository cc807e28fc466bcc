"""What XGBoost and LightGBM share. Each has a native and a scikit-learn interface."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from privaudit.audit.data.records import Inputs, Records
from privaudit.audit.flavors.flavor import Saving
from privaudit.audit.flavors.sklearn import Sklearn
from privaudit.audit.flavors.spaces.boosting import Names, boosting
from privaudit.audit.flavors.spaces.given import Given
from privaudit.audit.models.native import Native, is_instance
from privaudit.audit.schema.settings import Release
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.recipe import Recipe
from privaudit.audit.training.space import Changes, SearchSpace

QUICK_ROUNDS, ROUNDS = 500, "num_boost_round"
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

    def changed(self, changes: Changes) -> Self:
        others = {name: value for name, value in changes.items() if name != ROUNDS}
        rounds = changes.get(ROUNDS, self.rounds)
        return replace(self, parameters=self.parameters | others, rounds=rounds)

    def lines(self, changes: Changes) -> list[str]:
        given = [f'    "{name}": {value!r},' for name, value in changes.items() if name != ROUNDS]
        rounds = [f"{ROUNDS} = {changes[ROUNDS]}"] if ROUNDS in changes else []
        return ["params.update({", *given, "})", *rounds]

    def _space(self, names: Names, records: Records, release: Release) -> SearchSpace:
        given = Given.of(self.parameters | {ROUNDS: self.rounds}, records, self.task, release)
        return boosting({**names, "rounds": ROUNDS}, given)
