"""The original and a new model side by side, on records that neither was trained on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from privaudit.audit.data.records import Records
from privaudit.audit.fixing.quality import Measure
from privaudit.audit.fixing.trials import Trials, failures
from privaudit.audit.inference.groupings import groupings_of
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.result import Estimate
from privaudit.audit.schema.wording import count, measure_name
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.training.recipe import Recipe

MOST_COMPARED, FEWEST_COMPARED, FEWEST_IN_GROUP = 100_000, 100, 20
NOTICEABLE = 0.01


@dataclass(frozen=True)
class Comparison:
    measure: Measure
    records: Records
    before: np.ndarray  # the outputs
    after: np.ndarray
    measured_on: str

    @classmethod
    def on(cls, unseen: Records, before: Predictor, after: Predictor, measure: Measure) -> Self:
        some = unseen.sample(MOST_COMPARED)
        said = f"{count(len(some), 'non-member')} that the search never saw"
        return cls(measure, some, before(some.inputs), after(some.inputs), said)

    @classmethod
    def of_recipes(cls, trials: Trials, before: Recipe, after: Recipe) -> Self:
        """Without non-members: each member, under new models of the other half."""
        pairs = trials.models([before, after], 2)
        if failed := failures([*pairs[0], *pairs[1]]):
            raise InputError(f"The recipe fails on half of the members ({failed[0]}). Mend that.")
        outputs = [next(trials.unseen(pair)) for pair in pairs]
        said = "members, under new models of the other half, as there are too few non-members"
        return cls(trials.measure, trials.halves.scored, outputs[0], outputs[1], said)

    def values(self) -> tuple[float, float]:
        labels = self.records.labels
        return self.measure(labels, self.before), self.measure(labels, self.after)

    def beside(self) -> dict[str, tuple[float, float]]:
        labels = self.records.labels
        before, after = (self.measure.beside(labels, one) for one in (self.before, self.after))
        return {name: (before[name], after[name]) for name in before if name != self.measure.name}

    def warnings(self, most: float) -> Iterator[str]:
        """Of what got worse by more than the measure may."""
        for name, (before, after) in self.beside().items():
            if before - after > max(most, NOTICEABLE):
                title = measure_name(name.removeprefix("neg_"))
                yield (
                    f"Its {title} got worse, from {abs(before):.3f} to "
                    f"{abs(after):.3f}. Check any threshold that is set on its scores, or search "
                    f"with --measure {name}."
                )

    def loss(self, limit: float) -> Estimate:
        return Estimate.of(self.measure.loss(self.records, self.before, self.after), limit)

    def by_group(self, members: Records) -> dict[tuple[str, str], tuple[float, float]]:
        """The task's own metric before and after, in each group that has enough records."""
        task, found = self.measure.task, {}
        targets = task.targets(self.records.labels)
        skills = [task.skill(task.decided(o), targets, targets) for o in (self.before, self.after)]
        ours = np.arange(len(members), len(members) + len(self.records))
        for grouping in groupings_of([members, self.records], task):
            parts = grouping.take(ours).rows(np.ones(len(ours), bool))
            for name, rows in zip(grouping.names, parts, strict=True):
                if len(rows) >= FEWEST_IN_GROUP:
                    before, after = (task.as_metric(float(one[rows].mean())) for one in skills)
                    found[grouping.by, name] = before, after
        return found
