"""A model as its library gives it to us."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from privaudit.audit.compute.remote import Remote, anywhere
from privaudit.audit.compute.remote import is_instance as is_instance
from privaudit.audit.data.labels import positions
from privaudit.audit.data.packing import Packing
from privaudit.audit.data.records import Inputs, in_memory
from privaudit.audit.models import estimators
from privaudit.audit.models.answers import Answers
from privaudit.audit.schema.errors import InputError

if TYPE_CHECKING:
    from privaudit.audit.models.graph import GraphModel
    from privaudit.audit.models.language import LanguageModel
    from privaudit.audit.models.network import Network

# "unread" answers are never asked for: the model is only searched for stored records.
Output = Literal["probabilities", "logits", "confidences", "labels", "values", "unread"]
Call = Callable[[Any], Any]
ask, estimator_input = anywhere(estimators.ask), anywhere(estimators.estimator_input)


@dataclass(frozen=True)
class Native:
    """A model, and what it says about itself. None means that it does not say."""

    model: Any
    call: Callable[[Inputs], Any]
    output: Output | None = None
    classes: tuple[Any, ...] | None = None
    columns: tuple[str, ...] | None = None
    network: "Network | None" = None
    categories: tuple[str, ...] = ()  # columns that it takes only as pandas categories
    coded: tuple[str, ...] = ()  # those of them whose categories it knows only by their places
    language: "LanguageModel | None" = None
    graph: "GraphModel | None" = None
    tasks: tuple[str, ...] = ()  # those that it can have, if its kind decides that
    libraries: tuple[str, ...] = ()  # whose releases a result names
    prediction: tuple[str, ...] = ()  # of several outputs, those that are its prediction
    served: Callable[[Inputs], Any] | None = None  # gives what is served besides what `call` gives
    tensors: tuple[str, ...] = ()  # the names of its inputs, if it takes several arrays
    packing: Packing | None = None  # how those lie in the one matrix that `call` is given
    wraps: tuple[Callable[[Call], Call], ...] = ()  # around `call`, from the inside out

    @property
    def is_network(self) -> bool:
        """Whether it is a torch module, also one that runs in an environment of its own."""
        is_remote = isinstance(self.model, Remote) and is_instance(self.model, "torch.nn", "Module")
        return self.network is not None or is_remote

    def answers(self, inputs: Inputs) -> Answers:
        return Answers.of(self.call(in_memory(inputs)), len(inputs), self.prediction)

    def wrapped(self, wrap: Callable[[Call], Call]) -> "Native":
        """The same model, with every way of calling it wrapped."""
        served = self.served and wrap(self.served)
        return replace(self, call=wrap(self.call), served=served, wraps=(*self.wraps, wrap))

    def in_its_place(self, function: Call) -> Call:
        """Let a function stand where the model does: with its inputs, and among its modules."""
        return reduce(lambda call, wrap: wrap(call), self.wraps, function)

    def taking(self, convert: Call) -> "Native":
        """The same model, given its inputs as `convert` returns them."""
        return self.wrapped(lambda call: lambda inputs: call(convert(inputs)))

    def serving(self, method: str) -> "Native":
        """The same estimator, with the answers of the method that is served beside its scores."""
        model = self.model
        if not hasattr(model, "fit") or not hasattr(model, method) or self.network is not None:
            return self
        return replace(self, served=lambda x: {method: ask(model, method, x)})

    def renamed(self, classes: tuple[Any, ...]) -> "Native":
        """The same model with other names for its classes, in the same order."""
        if self.output != "labels" or self.classes is None:
            return replace(self, classes=classes)
        names, own = np.array(classes, dtype=object), self.classes
        return replace(self, classes=classes, call=lambda x: names[positions(own, self.call(x))])


def unread(model: Any) -> Native:
    """A model that is only searched for stored records, and never asked for an answer."""

    def call(inputs: Inputs) -> Any:
        raise InputError(f"A {type(model).__name__} gives no answers that can be attacked.")

    names = getattr(model, "feature_names_in_", None)
    return Native(model, call, "unread", columns=None if names is None else tuple(names))
