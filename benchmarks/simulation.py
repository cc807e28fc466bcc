"""Simulated models, whose leak is known exactly.

A model's confidence in a record is the record's ease, plus a lift if the model trained on it and
the record is one of those exposed, plus noise of spread 1. The lift may depend on how many records
the model trained on.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import optimize, special

from privaudit.audit.data.records import Records
from privaudit.audit.inference.context import Context
from privaudit.audit.models.native import Native
from privaudit.audit.schema.settings import Settings
from privaudit.audit.stats.roc import Roc
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.recipe import Recipe, Run

TASK = Classification((0, 1))
MEAN_EASE, SPREAD_OF_EASE = 2.0, 2.0


@dataclass(frozen=True)
class Leak:
    lift: float
    exposed: float = 1.0  # the share of records that get the lift
    growth: float = 1.0  # the factor by which the lift changes when the training set doubles

    @classmethod
    def reaching(cls, metric: str, value: float, exposed: float, references: int) -> "Leak":
        """The leak with which the best attack with that many references reaches that figure."""

        def excess(lift: float) -> float:
            return truth(cls(lift, exposed), references, 400_000)[metric] - value

        return cls(optimize.brentq(excess, 0.1, 8, xtol=0.002), exposed)


@dataclass(frozen=True)
class SimulatedRecipe(Recipe):
    keys: np.ndarray  # sorted; a record's first feature, by which a model recognises it
    ease: np.ndarray
    lift: np.ndarray
    labels: np.ndarray
    size: int  # of the version's training set, at which the lift is as given
    growth: float
    task: Task = TASK

    @property
    def description(self) -> str:
        return "simulated"

    @property
    def fingerprint(self) -> str:
        return "simulated"

    def fit(self, records: Records, run: Run) -> Native:
        confidence = self.ease + np.random.default_rng(run.seed).normal(size=len(self.keys))
        trained = np.searchsorted(self.keys, records.inputs[:, 0])
        confidence[trained] += self.lift[trained] * self.growth ** np.log2(len(records) / self.size)
        logit = np.where(self.labels == 1, confidence, -confidence)
        return Native(None, lambda x: logit[np.searchsorted(self.keys, x[:, 0])], "logits")


def simulate(leak: Leak, members: int, non_members: int, seed: int, **settings: object) -> Context:
    """An audit that is ready to run."""
    rng, size = np.random.default_rng([seed, members, non_members]), members + non_members
    inputs, labels = rng.normal(size=(size, 2)), rng.integers(2, size=size)
    order = np.argsort(inputs[:, 0])
    recipe = SimulatedRecipe(
        inputs[order, 0],
        rng.normal(MEAN_EASE, SPREAD_OF_EASE, size),
        leak.lift * (rng.random(size) < leak.exposed),
        labels[order],
        members,
        leak.growth,
    )
    records = Records(inputs, labels, np.arange(size).astype(str).astype(object))
    inside, outside = records.take(np.arange(members)), records.take(np.arange(members, size))
    target = TASK.bind(recipe.fit(inside, Run(int(rng.integers(2**31)))), inputs)
    how = Settings.model_validate({"seed": seed, "workers": 1, **settings})
    return Context(target, inside, outside, recipe, how)


@cache
def truth(leak: Leak, references: int, size: int = 2_000_000) -> dict[str, float]:
    """The figures of the exact likelihood ratio, which no attack on these signals can beat."""
    if leak.lift == 0:
        return {"auc": 0.5, "tpr_at_fpr_0.01": 0.01, "tpr_at_fpr_0.001": 0.001}
    # The target's signal, and the means of the IN and of the OUT references', which tell all.
    rng, noise = np.random.default_rng(0), np.array([1, 2 / references, 2 / references])
    member, inside = np.arange(size) % 2 == 0, np.array([1, 0])
    lift = leak.lift * (rng.random(size) < leak.exposed)
    signals = rng.normal(0, noise**0.5, (size, 3)) + rng.normal(0, SPREAD_OF_EASE, (size, 1))
    signals += lift[:, None] * np.column_stack([member, np.tile(inside, (size, 1))])
    precision = np.linalg.inv(np.diag(noise) + SPREAD_OF_EASE**2)

    def log_likelihood(is_member: int) -> np.ndarray:
        mean = leak.lift * np.append(is_member, inside)
        if_exposed = signals @ precision @ mean - mean @ precision @ mean / 2
        options = np.column_stack([if_exposed, np.zeros(size)])
        return special.logsumexp(options, b=[leak.exposed, 1 - leak.exposed], axis=1)

    roc = Roc.of(log_likelihood(1) - log_likelihood(0), member)
    rates = {f"tpr_at_fpr_{fpr}": float(roc.tpr_at(fpr)) for fpr in (0.01, 0.001)}
    return {"auc": roc.auc, **rates}
