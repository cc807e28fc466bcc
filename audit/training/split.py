"""Which records a job trains on. Each person's lot depends on their id and the seed alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from privaudit.audit.data.records import Records, join
from privaudit.audit.schema.errors import InputError
from privaudit.audit.tasks.task import Task


@dataclass(frozen=True)
class Canaries:
    """Records given a wrong label, of which a fair coin lets each into training or not."""

    records: Records
    wrong_labels: np.ndarray
    included: np.ndarray

    @property
    def planted(self) -> Records:
        return replace(self.records, labels=self.wrong_labels).take(self.included)

    def take(self, rows: np.ndarray) -> "Canaries | None":
        taken = Canaries(self.records.take(rows), self.wrong_labels[rows], self.included[rows])
        return taken if len(taken.records) else None


@dataclass(frozen=True)
class Split:
    members: Records
    validation: Records
    held_out: Records
    canaries: Canaries | None

    @property
    def training(self) -> Records:
        """What the recipe is given."""
        return (
            self.members if self.canaries is None else join([self.members, self.canaries.planted])
        )

    def map(self, change: Callable[[Records], Records]) -> "Split":
        """Change every set. `change` keeps the number of records and their order."""
        canaries = self.canaries and replace(self.canaries, records=change(self.canaries.records))
        return Split(change(self.members), change(self.validation), change(self.held_out), canaries)

    def where(self, keep: Callable[[Records], np.ndarray]) -> "Split":
        sets = (some.take(keep(some)) for some in (self.members, self.validation, self.held_out))
        canaries = self.canaries and self.canaries.take(keep(self.canaries.records))
        return Split(next(sets), next(sets), next(sets), canaries)


def split(
    records: Records, task: Task, *, holdout: float, validation: float, canaries: int, seed: int
) -> Split:
    held_out = records.draw("holdout", seed) < holdout
    checking = ~held_out & (records.draw("validation", seed) < validation)
    members, planted = records.take(~held_out & ~checking), None
    if canaries:
        if len(task.classes) < 2 or canaries > len(members) // 2:
            raise InputError(
                "Canaries need a classifier, and at least twice as many training records. Lower "
                "or remove `canaries`."
            )
        singly = replace(members, subjects=None)  # each canary has a coin of its own
        chosen = np.zeros(len(members), dtype=bool)
        chosen[np.argsort(singly.draw("canary", seed))[:canaries]] = True
        steps = 1 + (singly.draw("canary label", seed) * (len(task.classes) - 1)).astype(int)
        places = (task.positions(members.labels) + steps) % len(task.classes)
        wrong = task.respell(np.array(task.classes, dtype=object)[places])
        included = singly.draw("canary coin", seed) < 0.5
        planted = Canaries(members.take(chosen), wrong[chosen], included[chosen])
        members = members.take(~chosen)
    return Split(members, records.take(checking), records.take(held_out), planted)
