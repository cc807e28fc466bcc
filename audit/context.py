"""What every check is given."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pandas as pd

from privaudit.audit.exhibits import Part
from privaudit.audit.models.predictor import Predictor
from privaudit.audit.policy import Policy
from privaudit.audit.records import Records
from privaudit.audit.settings import Settings
from privaudit.audit.training.executor import Executor
from privaudit.audit.training.recipe import Recipe

Progress = Callable[[str, int, int], None]  # the step's name, how much is done, and of how much


def quiet(step: str, done: int, total: int) -> None:
    """Progress that shows nothing."""


class Cache(Protocol):
    """Keeps arrays derived from records, and remembers whose they were."""

    def has(self, key: str) -> bool: ...

    def get(self, key: str) -> Mapping[str, np.ndarray] | None: ...

    def put(self, key: str, arrays: Mapping[str, np.ndarray], seen: Records) -> None: ...


class MemoryCache:
    def __init__(self) -> None:
        self._entries: dict[str, Mapping[str, np.ndarray]] = {}

    def has(self, key: str) -> bool:
        return key in self._entries

    def get(self, key: str) -> Mapping[str, np.ndarray] | None:
        return self._entries.get(key)

    def put(self, key: str, arrays: Mapping[str, np.ndarray], seen: Records) -> None:
        self._entries[key] = arrays


class CanaryCounts(Part):
    canaries: int
    guesses: int
    correct: int


class Claims(Part):
    """What the training run recorded about its own privacy."""

    epsilon: float | None = None
    delta: float = 1e-5
    canaries: CanaryCounts | None = None


@dataclass(frozen=True)
class Context:
    target: Predictor
    members: Records
    non_members: Records
    recipe: Recipe | None = None
    settings: Settings = field(default_factory=Settings)
    policy: Policy = field(default_factory=Policy.default)
    claims: Claims = field(default_factory=Claims)
    doubts: tuple[str, ...] = ()  # reasons, known beforehand, not to trust the two sets
    asked: Records | None = None  # records of unknown membership to give an answer for
    shadow: Records | None = None  # another data set, for a shadow model
    cache: Cache = field(default_factory=MemoryCache)
    executor: Executor | None = None  # one whose workers were started early
    progress: Progress = quiet

    # Filled in by the checks.
    references: Counter[str] = field(default_factory=Counter)  # "trained" and "reused"
    private: dict[str, pd.DataFrame] = field(default_factory=dict)  # never part of a result
