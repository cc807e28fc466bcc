"""What a test of forgetting is given, and the records that each model is asked about."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from privaudit.audit.data.records import Records, join
from privaudit.audit.inference.scoring import Truth
from privaudit.audit.tasks.task import Task

MOST_RECORDS = 20_000  # on each side of an attack
MOST_FOR_ACCURACY = 5000


@dataclass(frozen=True)
class ForgettingTrial:
    task: Task
    forget: Records
    retain: Records
    unseen: Records  # by any of the models
    label: int | None = None  # the class's position, if `forget` is a whole class
    seed: int = 0
    recipe_is_logged: bool = False  # so that the retrained models need not prove their likeness
    may_train_on_forgotten: bool = True  # not if they asked to be erased

    @cached_property
    def outsiders(self) -> Records:
        """The unseen records that are comparable to the forgotten ones."""
        some = self.unseen if self.label is None else self.unseen.take(self._in_class)
        return some.sample(MOST_RECORDS // self.task.record_cost, self.seed)

    @cached_property
    def test(self) -> Records:
        some = self.unseen if self.label is None else self.unseen.take(~self._in_class)
        return some.sample(MOST_RECORDS // self.task.record_cost, self.seed)

    @cached_property
    def retained(self) -> Records:
        return self.retain.sample(MOST_FOR_ACCURACY // self.task.record_cost, self.seed)

    @cached_property
    def probed(self) -> Records:
        """For a linear probe: a forgotten class's unseen records, or else the forgotten ones."""
        return (self.forget if self.label is None else self.outsiders).sample(MOST_FOR_ACCURACY)

    @cached_property
    def pool(self) -> Records:
        """The forgotten records, and then the outsiders. Any one text may still be recited."""
        most = len(self.forget) if "extraction" in self.task.checks else MOST_RECORDS
        return join([self.forget.sample(most, self.seed), self.outsiders])

    @cached_property
    def truth(self) -> Truth:
        member = np.arange(len(self.pool)) < len(self.pool) - len(self.outsiders)
        return Truth(member, self.pool.person_numbers, np.ones(len(member), bool))

    @property
    def _in_class(self) -> np.ndarray:
        return np.asarray(self.task.positions(self.unseen.labels) == self.label)
