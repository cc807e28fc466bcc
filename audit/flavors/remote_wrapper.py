"""References for a wrapper that runs in an environment of its own."""

from dataclasses import dataclass

from privaudit.audit.compute.portable.insides import estimators_in
from privaudit.audit.compute.remote import anywhere
from privaudit.audit.data.records import Records, probe
from privaudit.audit.flavors.flavor import adapt, flavor_of
from privaudit.audit.models.native import Native
from privaudit.audit.schema.errors import ServiceError
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.recipe import Recipe, Run


@dataclass(frozen=True)
class HeldModelRecipe(Recipe):
    """The recipe of the wrapper's one estimator, without the code around it."""

    inner: Recipe
    task: Task
    is_guess = True
    keeps_parts = True  # so that it is weighed against surrogates

    @classmethod
    def of(cls, target: Predictor, members: Records) -> "HeldModelRecipe | None":
        """None unless it holds one estimator, which takes the records as they are."""
        try:
            [model] = anywhere(estimators_in)(target.native.model.unwrap_python_model())
            native = adapt(model)
            if native.classes is not None and {*native.classes} != {*target.task.classes}:
                native = native.renamed(target.task.classes)  # the wrapper names them
            held = target.task.bind(native, probe(members.inputs))
            inner = flavor_of(held.native).recipe(held, members)
        except ServiceError:
            raise
        except Exception:  # it is anyone's object, given records that it may not expect
            return None
        return None if inner is None else cls(inner, target.task)

    @property
    def description(self) -> str:
        return f"like the model in the wrapper ({self.inner.description})"

    @property
    def fingerprint(self) -> str:
        return self.inner.fingerprint

    @property
    def is_quick(self) -> bool:
        return self.inner.is_quick

    def fit(self, records: Records, run: Run) -> Native:
        return self.inner.fit(records, run)
