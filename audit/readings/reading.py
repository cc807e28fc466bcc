"""What a reading of a model's files is made of."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np


class UnreadableError(Exception):
    """A fitted part cannot be read. The message is a noun phrase that names it, with no record."""


@dataclass(frozen=True)
class Candidates:
    """Records as one fitted part meets them, in an order that tells nothing."""

    inputs: Any  # a table, an array, a sparse matrix or paged images
    # Each label's place among the part's own classes, or its value on the part's own scale.
    # Several labels or targets are a row. A class that the part does not know is -1.
    targets: np.ndarray
    weights: np.ndarray | None = None
    classes: int = 0  # how many a label has; none for values

    def __len__(self) -> int:
        return len(self.targets)


@dataclass(frozen=True)
class Attacker:
    """What the attacker holds. It does not say who is a member."""

    rows: np.ndarray  # of the candidates, in rising order
    prior: float  # the share of those that are members
    held: float = 1.0  # at most this share of the training records is among them
    stripped: bool = False  # the files lack the reading's `statistics`


class Reading(ABC):
    """One fitted part beside the candidates. Work that attackers share is done once."""

    description: str  # a noun phrase: "the 100 trees of LightGBM"
    statistics: tuple[str, ...] = ()  # stored under these names, and not needed for answers
    unread: tuple[str, ...] = ()  # noun phrases for whatever it learned that is not attacked
    needs_references: bool = False  # it may find less than answers do, so alone it cannot pass

    @abstractmethod
    def columns(self, attacker: Attacker) -> np.ndarray:
        """A few finite numbers for each of the attacker's rows.

        The first is the best single score, and is higher for a member.
        """

    def share_held(self, member: np.ndarray) -> float | None:
        """The share of its training records that the files show these candidates to be.

        None if they do not tell. This alone is told who is a member, and no score depends on it.
        """
        return None
