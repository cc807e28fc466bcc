"""Dividing the members among models, by person, and choosing those that are scored."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from privaudit.audit.checks.membership.pool import first_drawn, with_small_groups
from privaudit.audit.checks.stored.cells import inputs_of
from privaudit.audit.data.records import Records
from privaudit.audit.data.windows import by_series
from privaudit.audit.inference.context import Context
from privaudit.audit.inference.groupings import Grouping, groupings_of

MOST_SCORED = 10_000  # all the members train; more scores add no precision


@dataclass(frozen=True)
class Halves:
    context: Context

    @cached_property
    def members(self) -> Records:
        """All that the version trained on, with any repeats, and in their order."""
        members = self.context.all_members
        return by_series(members, members.take(np.arange(0))).members

    @cached_property
    def person(self) -> np.ndarray:
        """For each member, the first row of the same person. Copies of a record count as one."""
        members = self.members
        copied = members.subjects is None and _has_copies(members)
        codes = pd.factorize(members.contents if copied else members.people)[0]
        return np.asarray(np.unique(codes, return_index=True)[1][codes])

    @cached_property
    def rows(self) -> np.ndarray:
        """The members that are scored: a sample, and the first people of every group."""
        seed = self.context.settings.seed
        return np.flatnonzero(with_small_groups(self._sampled, self.members, self.groupings, seed))

    @cached_property
    def scored(self) -> Records:
        return self.members.take(self.rows)

    @property
    def counted(self) -> np.ndarray:
        """Which of the scored records count in the overall figures."""
        return np.asarray(self._sampled[self.rows])

    @cached_property
    def groupings(self) -> list[Grouping]:
        return groupings_of([self.members], self.context.target.task)

    def pairs(self, among: np.ndarray, count: int) -> list[np.ndarray]:
        firsts = (self.half(among, f"pair {number}") for number in range(count // 2))
        return [half for first in firsts for half in (first, among & ~first)]

    def half(self, among: np.ndarray, purpose: str) -> np.ndarray:
        return np.asarray(among & (self.places(among, purpose) % 2 == 0))

    def places(self, among: np.ndarray, purpose: str) -> np.ndarray:
        """Number those people by lot, class after class, so that parts share a rare class."""
        people, places = np.unique(self.person[among]), np.zeros(len(among), int)
        draws = self.members.draw(purpose, self.context.settings.seed)[people]
        order = np.lexsort((draws, self.strata[people]))
        places[people[order]] = np.arange(len(people)) + draws.argmin()
        return np.asarray(places[self.person])

    @cached_property
    def strata(self) -> np.ndarray:
        return self.context.target.task.strata(self.members.labels)

    @cached_property
    def _sampled(self) -> np.ndarray:
        return first_drawn(self.members, MOST_SCORED, self.context.settings.seed)


def _has_copies(records: Records) -> bool:
    """Whether records repeat far more than they do with each column shuffled, as if oversampled.

    A copy in the other half would hide what a model has learned of a record.
    """
    if not (repeats := pd.Series(records.contents).duplicated().sum()):
        return False
    rng, columns = np.random.default_rng(0), inputs_of(records)
    shuffled = {name: one[rng.permutation(len(records))] for name, one in columns.items()}
    return len(columns) < 2 or bool(pd.DataFrame(shuffled).duplicated().sum() < repeats / 4)
