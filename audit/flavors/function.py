"""Any function of the features, and any pyfunc. It may be a wrapper around a model."""

from pathlib import Path
from typing import Any

from privaudit.audit.data.records import Inputs, Records
from privaudit.audit.flavors.flavor import PYFUNC, Flavor, Saving
from privaudit.audit.models.native import Native
from privaudit.audit.schema.errors import InputError
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.training.recipe import Recipe


class Function(Flavor):
    name, module, weights = "python_function", PYFUNC, ("python_model",)

    def recognises(self, model: Any) -> bool:
        return callable(model)

    def adapt(self, model: Any, device: str | None) -> Native:
        return Native(model, model)

    def recipe(self, target: Predictor, members: Records) -> Recipe | None:
        from privaudit.audit.flavors.wrapper import WrapperRecipe

        return WrapperRecipe.of(target, members)

    def saving(self, native: Native, inputs: Inputs, scratch: Path, own_code: bool) -> Saving:
        raise InputError("The recipe must return a model with a predict method, or a torch module.")


FLAVOR = Function()
