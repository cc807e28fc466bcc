"""A recipe is whatever trains a model like the target."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from privaudit.audit.data.records import Records
from privaudit.audit.models.native import Native
from privaudit.audit.models.rendering import Rendered
from privaudit.audit.schema.settings import Release
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.private import Privacy
from privaudit.audit.training.space import Changes, SearchSpace


@dataclass(frozen=True)
class Run:
    """How to follow a recipe this once."""

    seed: int
    short: bool = False  # a fraction of the cost, for a reference
    device: str | None = None
    validation: Records | None = None  # if given, the best epoch on these is kept
    on_epoch: Callable[[dict[str, float]], None] | None = None


def derived_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0] >> 1)


class Recipe(ABC):
    task: Task
    # A guess at the training, as opposed to the training itself, must resemble the target closely.
    is_guess = False
    uses_torch = False
    # Its models share fitted parts with the target, which might know the members.
    keeps_parts = False

    @property
    def is_quick(self) -> bool:
        """Whether its family trains on a small table in about a second."""
        return False

    @property
    @abstractmethod
    def description(self) -> str:
        """Completes "The references were …"."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A digest that is equal for two recipes only if they train alike."""

    @abstractmethod
    def fit(self, records: Records, run: Run) -> Native: ...

    @property
    def bases(self) -> tuple[str, ...]:
        """The hub models, folders or files whose weights its networks begin with."""
        return ()

    def renderer(self) -> Callable[[str], Rendered] | None:
        """What writes a record out for its models, if those are language models."""
        return None

    def has_short_form(self, records: Records) -> bool:
        return False

    def whole(self) -> "Recipe":
        """The recipe with every step that looked at the members, such as a parameter search.

        It is slower than the recipe itself, which repeats only what such a step chose.
        """
        return self

    def without(self, unwanted: Callable[[object], bool]) -> "Recipe":
        """The recipe without those values in the categories and vocabularies that it was given."""
        return self

    # Searching for a model that passes

    def space(self, records: Records, release: Release) -> SearchSpace | None:
        """The parameters that make its models of such records leak less, if it has any."""
        return None

    def changed(self, changes: Changes) -> "Recipe":
        """The recipe with those values from its `space`.

        A fixed version's recipe is made again from its stored changes. So they are absolute, and
        must mean the same in every later release.
        """
        return self

    def lines(self, changes: Changes) -> list[str]:
        """The changes as lines to paste into the training code, or the job file."""
        return [f"{name}={value!r}," for name, value in changes.items()]

    def around(self, wrap: Callable[["Recipe"], "Recipe"]) -> "Recipe":
        """The recipe in which each single model is trained by `wrap` of its own recipe."""
        return wrap(self)

    def as_learned(self, records: Records) -> Records:
        """The records as training is given them, which whoever has the files may know."""
        return records

    @property
    def privacy(self) -> Privacy | None:
        """The guarantee that it trains for."""
        return None
