"""Choosing the references of a model that came without a recipe."""

from dataclasses import dataclass

import numpy as np

from privaudit.audit.checks.membership.plan import AttackPlan
from privaudit.audit.checks.membership.references import Reference, References
from privaudit.audit.inference import resemblance
from privaudit.audit.kinds.surrogates import surrogates
from privaudit.audit.tasks.task import Signals
from privaudit.audit.training.recipe import Recipe


@dataclass(frozen=True)
class Choice:
    references: References
    plan: AttackPlan
    target: Signals

    def vetted(self, recipe: Recipe) -> Recipe:
        """The recipe that was read off the model, unless surrogates are the better references."""
        return recipe

    def closest_surrogate(self) -> Recipe:
        """Pick the family whose two references are most like the target. They are used again."""
        records = self.references.pool.records
        families = surrogates(records, self.references.context.target.task)
        wanted = [
            Reference(f, number, self.plan.shortens(f, records))
            for f in families
            for number in (0, 2)
        ]
        signals = self.references.signals(wanted, "Trying surrogate families")
        pairs = zip(signals[::2], signals[1::2], strict=True)
        distances = [resemblance.distance(self.target, *pair) for pair in pairs]
        return families[int(np.argmin(distances))]
