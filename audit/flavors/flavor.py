"""What a flavor is made of."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from privaudit.audit.data.records import Inputs, Records
from privaudit.audit.models.native import Native, Output
from privaudit.audit.readings.reading import Candidates, Reading, UnreadableError
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.tables import LazyTable
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.training.recipe import Recipe

PYFUNC = "mlflow.pyfunc"


class Stored(NamedTuple):
    """What a model's MLmodel file says."""

    flavors: Mapping[str, Any]
    metadata: Mapping[str, Any]
    columns: Sequence[Any]  # of its signature


@dataclass(frozen=True)
class Saving:
    """The call that saves a model so that plain MLflow loads it, without privaudit."""

    module: str  # whose `save_model` is called
    model: Any  # its first argument. Of a pyfunc, the name of a script in registry/served/
    packages: tuple[str, ...]  # that loading needs
    options: Mapping[str, Any] = field(default_factory=dict)
    signature: tuple[Any, ...] = ()  # the inputs, and perhaps outputs, to infer one from
    metadata: Mapping[str, Any] = field(default_factory=dict)


class Flavor(ABC):
    """The models of one library. Its file must import that library only where it is used."""

    name: ClassVar[str]  # of its entry in an MLmodel file
    module: ClassVar[str]  # with MLflow's `load_model` and `save_model`
    marker: ClassVar[str] = ""  # in the metadata of a pyfunc that we saved with such a model in it
    release: ClassVar[tuple[str, str] | None] = None  # its package, and the key of its release
    weights: ClassVar[tuple[str, ...]] = ()  # the keys that name its files, which hold no rows

    @abstractmethod
    def recognises(self, model: Any) -> bool: ...

    @abstractmethod
    def adapt(self, model: Any, device: str | None) -> Native: ...

    def owns(self, native: Native) -> bool:
        """Whether this flavor clones and saves the model."""
        return self.recognises(native.model)

    def recipe(self, target: Predictor, members: Records) -> Recipe | None:
        """The recipe that the model itself gives away. Without one it gets surrogates."""
        return None

    def read(self, native: Native, candidates: Candidates) -> Reading:
        """Read the files of one fitted part, which is no pipeline or wrapper."""
        raise UnreadableError(f"a {type(native.model).__name__}")

    def load_options(self, stored: Stored) -> dict[str, Any]:
        """The options for `load_model`. It may refuse the model."""
        return {}

    def adapt_loaded(self, loaded: Any, stored: Stored, device: str | None) -> Native:
        """Adapt what `load_model` gave, which may be of another library that this one pickles."""
        served = stored.flavors.get("python_function", {}).get("predict_fn")
        return adapt(loaded, device).serving(served or "predict")

    def unwrap(self, python_model: Any, device: str | None) -> Native:
        """Adapt the model in a pyfunc that has the `marker`."""
        return self.adapt(python_model, device)

    def saving(self, native: Native, inputs: Inputs, scratch: Path, own_code: bool) -> Saving:
        """How to save the model. With `own_code`, the user's modules are saved with it."""
        return Saving(self.module, native.model, self.release[:1] if self.release else ())

    def served_output(self, output: Output) -> Output:
        """What plain MLflow answers with, where we read that."""
        return output


# A new flavor is registered here. Later ones are asked first, so the general ones stand on top.
FLAVORS = LazyTable[Flavor](
    function="privaudit.audit.flavors.function:FLAVOR",
    sklearn="privaudit.audit.flavors.sklearn:FLAVOR",
    lightgbm="privaudit.audit.flavors.lightgbm:FLAVOR",
    xgboost="privaudit.audit.flavors.xgboost:FLAVOR",
    catboost="privaudit.audit.flavors.catboost:FLAVOR",
    statsmodels="privaudit.audit.flavors.statsmodels:FLAVOR",
    pytorch="privaudit.audit.flavors.pytorch:FLAVOR",
    geometric="privaudit.audit.flavors.geometric:FLAVOR",
    keras="privaudit.audit.flavors.keras:FLAVOR",
    onnx="privaudit.audit.flavors.onnx:FLAVOR",
    transformers="privaudit.audit.flavors.transformers:FLAVOR",
)


def first_flavor(fits: Callable[[Flavor], object]) -> Flavor | None:
    return next(filter(fits, reversed([*FLAVORS.values()])), None)


def flavor_of(native: Native) -> Flavor:
    return first_flavor(lambda flavor: flavor.owns(native)) or FLAVORS["function"]


def adapt(model: Any, device: str | None = None) -> Native:
    """Wrap a model of any flavor."""
    if isinstance(model, Native):
        return model
    if (flavor := first_flavor(lambda one: one.recognises(model))) is None:
        raise InputError(
            f"A {type(model).__name__} is not a model. Give one that has predict or predict_proba, "
            "a torch module, or a function of the features. Anything else can only be searched, "
            "with --checks stored_records."
        )
    return flavor.adapt(model, device)
