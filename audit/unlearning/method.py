"""What an unlearning method is made of."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from privaudit.audit.compute.cache import Cache, MemoryCache
from privaudit.audit.compute.executor import Executor
from privaudit.audit.compute.progress import Progress, quiet
from privaudit.audit.data.records import Records
from privaudit.audit.models.native import Native
from privaudit.audit.schema.part import Part
from privaudit.audit.schema.result import Setting
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.training.recipe import Recipe, Run


@dataclass(frozen=True)
class UnlearnRequest:
    """What is to be taken out of which model. The original is never changed."""

    original: Predictor
    recipe: Recipe | None
    forget: Records
    retain: Records
    label: int | None = None  # the class's position, if `forget` is a whole class
    run: Run = field(default_factory=lambda: Run(0))
    intact: Collection[int] = ()  # the shards whose records all stay
    cache: Cache = field(default_factory=MemoryCache)
    executor: Executor = field(default_factory=lambda: Executor(1))
    progress: Progress = quiet


@dataclass(frozen=True)
class Unlearned:
    native: Native
    facts: dict[str, Setting] = field(default_factory=dict)  # what the method chose, or used


Need = tuple[Callable[[UnlearnRequest], object], str]  # what must hold, and what to say if not


class NoParameters(Part):
    pass


@dataclass(frozen=True)
class Method:
    name: str
    title: str
    paper: str
    apply: Callable[[UnlearnRequest, Any], Unlearned]
    parameters: type[Part] = NoParameters
    exact: bool = False  # no weight of the result has seen the records
    needs: tuple[Need, ...] = ()
