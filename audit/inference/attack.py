"""What a membership attack is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from privaudit.audit.data.records import Records
from privaudit.audit.inference.context import Context
from privaudit.audit.inference.evidence import Evidence
from privaudit.audit.stats.tuning import Choice, Space

Columns = dict[str, np.ndarray]  # each with a row for each record
Transform = Callable[[Columns], Columns]


def as_is(columns: Columns) -> np.ndarray:
    return columns["score"]


def from_target(signal: str, column: str = "score") -> Callable[[Evidence, int], Columns]:
    """A `prepare` step that takes one signal of the target as it is."""
    return lambda evidence, seed: {column: evidence.target[signal]}


@dataclass(frozen=True)
class Attack:
    """Up to four steps. Only `learn` is told who is a member, and never of the records it scores.

    query(context, records)       asks the target; the answer becomes evidence.target[name]
    prepare(evidence, seed)       columns, computed once
    learn(columns, member, seed)  a transform of such columns
    score(columns, **parameters)  a score for each record; Optuna picks the parameters from `space`
    """

    name: str
    title: str
    paper: str
    access: Literal["labels", "scores", "weights"]  # to the target
    prepare: Callable[[Evidence, int], Columns]
    learn: Callable[[Columns, np.ndarray, int], Transform] | None = None
    score: Callable[..., np.ndarray] = as_is
    space: Space = field(default_factory=dict)
    query: Callable[[Context, Records], np.ndarray] | None = None

    signal: str = "confidence"  # the target must give this one
    references: int = 0  # the fewest that it works with
    shadows: int = 0  # fully trained references that it takes by default
    sampled: bool = False  # too many queries to run on every record
    own_rule: bool = False  # without any known member, it decides by score > 0
    can_pass: bool = False
    outputs: tuple[str, ...] = ()  # those that it attacks, besides the model's prediction

    @property
    def needs(self) -> str:
        others = self.shadows or self.references
        return self.access + (", reference models" if others else "")


# Mirrored and shifted copies help only if the model was trained on such copies.
VIEWS = {"views": Choice((False, True))}


def over_views(scores: np.ndarray, views: bool) -> np.ndarray:
    return np.asarray(scores.mean(axis=1) if views else scores[:, 0])


def take(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: values[rows] for name, values in columns.items()}
