"""The original and the retrained models, read once for all candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from privaudit.audit.checks.unlearning.reading import Depth, Reading
from privaudit.audit.checks.unlearning.retrained import Retrainer
from privaudit.audit.checks.unlearning.trial import ForgettingTrial
from privaudit.audit.inference import resemblance
from privaudit.audit.inference.context import Context
from privaudit.audit.inference.evidence import Evidence, plain_numbers
from privaudit.audit.kinds.surrogates import surrogates
from privaudit.audit.schema.errors import InputError
from privaudit.audit.stats.intervals import mean_difference
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.training.recipe import Recipe

NO_RECIPE = (
    "The test retrains the language model without the texts. Say how, with a --job that has "
    "`model: {kind: causal_lm, params: {name: BASE}}`, or with --recipe."
)
RETRAINED = 3
SUSPICIOUS_LEAD = 0.05  # a more careful model may be a little better too
FEWEST_ROUNDS, MOST_ROUNDS, RECORDS_PER_ROUND = 5, 100, 500


@dataclass(frozen=True)
class Baselines:
    context: Context  # its target is the original
    trial: ForgettingTrial
    depth: Depth
    recipe: Recipe
    original: Reading
    retrained: list[Reading]

    @classmethod
    def of(
        cls, context: Context, trial: ForgettingTrial, candidates: Sequence[Predictor]
    ) -> "Baselines":
        model = context.target
        recipe = context.recipe_for(trial.retain)
        if (recipe is None or recipe.is_guess) and trial.task.has_base:
            raise InputError(NO_RECIPE)
        inside = all(one.native.network is not None for one in (model, *candidates))
        inside = inside and trial.may_train_on_forgotten and len(trial.forget) > 0
        depth = Depth(
            labels_only=any(one.labels_only for one in (model, *candidates)),
            rounds=_rounds(recipe, trial) if inside else 0,
        )
        original = Reading.of(model, trial, depth, runs=0)
        retrainer = Retrainer(context, trial, depth)
        recipe = recipe or retrainer.closest(surrogates(trial.retain, trial.task), original)
        count = context.settings.references or (2 if trial.task.record_cost > 1 else RETRAINED)
        retrained = retrainer.readings(recipe, count)
        return cls(context, trial, depth, recipe, original, retrained)

    @property
    def seconds(self) -> float:
        """How long a retraining takes."""
        return float(self.retrained[0]["seconds"])

    def evidence(self, target: Reading, references: Sequence[Reading] = ()) -> Evidence:
        signals = [one.signals for one in references or self.retrained]
        names = [name for name in target.signals if all(name in one for one in signals)]
        task, labels = self.trial.task, self.trial.pool.labels
        return Evidence(
            target.signals,
            {name: np.stack([one[name] for one in signals], axis=1) for name in names},
            np.zeros((len(labels), len(signals)), bool),
            task.strata(labels),
            self._plain,
        )

    def resembles(self, candidate: Reading) -> bool:
        """Whether the retrained models are like the original, or like the candidate."""
        if self.trial.recipe_is_logged:
            return True
        guess = self.recipe.is_guess
        tolerance = resemblance.TOLERANCE_FOR_GUESS if guess else resemblance.TOLERANCE
        theirs = [one["sureness"] for one in self.retrained]
        return any(
            resemblance.of_confidence(
                one["sureness"], theirs, self.skill(one).mean() - self.usual_skill.mean()
            ).holds(tolerance)
            for one in (self.original, candidate)
        )

    def knows_unseen(self, candidate: Reading) -> bool:
        """Whether it is far better on unseen records, as after a refit on all the data."""
        person, ours = self.trial.test.person_numbers, self.skill(candidate)
        return all(
            mean_difference(theirs, ours, person).high < -SUSPICIOUS_LEAD
            for theirs in (self.usual_skill, self.skill(self.original)[None])
        )

    def skill(self, reading: Reading) -> np.ndarray:
        return reading.skill("test", self.trial.test, self.trial)

    @cached_property
    def usual_skill(self) -> np.ndarray:
        """The skill of each retrained model on each test record."""
        return np.stack([self.skill(one) for one in self.retrained])

    @cached_property
    def _plain(self) -> np.ndarray:
        pool = self.trial.pool
        return plain_numbers(pool.features, self.trial.task.targets(pool.labels))


def _rounds(recipe: Recipe | None, trial: ForgettingTrial) -> int:
    """How many rounds of relearning cost a tenth of a training."""
    epochs = getattr(getattr(recipe, "plan", None), "epochs", 30)
    rounds = epochs * len(trial.retain) // (10 * RECORDS_PER_ROUND)
    return int(np.clip(rounds, FEWEST_ROUNDS, MOST_ROUNDS))
