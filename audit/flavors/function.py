"""Any function of the features, and any pyfunc. Nothing is known of its inside."""

from pathlib import Path
from typing import Any

from privaudit.audit.data.records import Inputs
from privaudit.audit.flavors.flavor import PYFUNC, Flavor, Saving
from privaudit.audit.models.native import Native
from privaudit.audit.schema.errors import InputError


class Function(Flavor):
    name, module, weights = "python_function", PYFUNC, ("python_model",)

    def recognises(self, model: Any) -> bool:
        return callable(model)

    def adapt(self, model: Any, device: str | None) -> Native:
        return Native(model, model)

    def saving(self, native: Native, inputs: Inputs, scratch: Path, own_code: bool) -> Saving:
        raise InputError("The recipe must return a model with a predict method, or a torch module.")


FLAVOR = Function()
