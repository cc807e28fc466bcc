"""Running one attack so that no record is scored by anything that knew its membership."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from privaudit.audit.compute.executor import limit_threads
from privaudit.audit.inference.attack import Attack, Columns, take
from privaudit.audit.inference.evidence import Evidence
from privaudit.audit.inference.learner import blend, learn
from privaudit.audit.schema.result import Trial
from privaudit.audit.stats.folds import FOLDS, assign_folds, rotate
from privaudit.audit.stats.intervals import Scored
from privaudit.audit.stats.roc import share_below
from privaudit.audit.stats.tuning import tune

# For each side. More adds time and next to no power.
MOST_TO_FIT = 30_000
MOST_TO_TUNE = 4_000


@dataclass(frozen=True)
class Truth:
    """Who is a member. Records that are not `known` get a score, and count for nothing else."""

    member: np.ndarray
    person: np.ndarray
    known: np.ndarray

    @property
    def sides(self) -> tuple[np.ndarray, np.ndarray]:
        """Which records are known members, and which are known non-members."""
        return self.known & self.member, self.known & ~self.member

    def take(self, rows: np.ndarray) -> "Truth":
        return Truth(self.member[rows], self.person[rows], self.known[rows])

    def folds(self, seed: int, count: int = FOLDS) -> np.ndarray:
        return assign_folds(np.where(self.known, self.member, 2), self.person, seed, count)

    def scored(self, scores: np.ndarray, cross_fitted: bool) -> Scored:
        return Scored(scores, self.member, self.person, cross_fitted).take(self.known)

    def people(self) -> tuple[int, int]:
        """How many people are known members, and known non-members."""
        inside, outside = self.sides
        return len(np.unique(self.person[inside])), len(np.unique(self.person[outside]))


@dataclass(frozen=True)
class AttackOutcome:
    attack: Attack
    truth: Truth
    scores: np.ndarray
    flagged: np.ndarray  # at the threshold frozen for the false-positive budget
    guessed: np.ndarray  # at the threshold frozen for balanced accuracy
    scored: Scored
    trials: list[Trial]
    columns: Columns  # as the attack prepared them


class Crossed(NamedTuple):
    """What is known of each record after its fold was scored."""

    scores: np.ndarray
    flagged: np.ndarray
    guessed: np.ndarray
    trials: list[Trial]

    def outcome(self, attack: Attack, columns: Columns, truth: Truth) -> AttackOutcome:
        scores, flagged, guessed, trials = self
        scored = truth.scored(scores, cross_fitted=attack.learn is not None or bool(attack.space))
        return AttackOutcome(attack, truth, scores, flagged, guessed, scored, trials, columns)


def run_attack(
    attack: Attack, evidence: Evidence, truth: Truth, *, budget: float, seed: int
) -> AttackOutcome:
    with limit_threads(1):
        columns = attack.prepare(evidence, seed)
        return score_folds(attack, columns, truth, budget, seed).outcome(attack, columns, truth)


def score_folds(
    attack: Attack, columns: Columns, truth: Truth, budget: float, seed: int
) -> Crossed:
    """Score each fold with parameters, a threshold and a learner from the other folds."""
    size, trials = len(truth.member), []
    scores, flagged, guessed = np.zeros(size), np.zeros(size, bool), np.zeros(size, bool)
    splits = rotate(truth.folds(seed), truth.known, tuning_folds=1 if attack.learn else FOLDS - 1)
    for fold, split in enumerate(splits):
        tuning = thin(split.tune, truth.member, max(MOST_TO_TUNE, int(40 / budget)), seed)
        calibration, test = take(columns, tuning), take(columns, split.test)
        if attack.learn is not None:
            rows = thin(split.fit, truth.member, MOST_TO_FIT, seed)
            transform = attack.learn(take(columns, rows), truth.member[rows], seed)
            calibration, test = transform(calibration), transform(test)
        score = partial(attack.score, calibration)
        tuned = tune(score, truth.member[tuning], attack.space, budget=budget, seed=seed + fold)

        raw = attack.score(test, **tuned.parameters)
        flagged[split.test] = raw > tuned.threshold
        guessed[split.test] = raw > tuned.balanced_threshold
        if attack.space and attack.learn is None:
            # Parameters differ by fold and change the scale. Ranks among all records do not.
            raw = share_below(raw, attack.score(columns, **tuned.parameters))
        scores[split.test] = raw
        trials += [
            Trial(fold=fold, number=n, parameters=tried, value=value, chosen=n == tuned.best)
            for n, (tried, value) in enumerate(tuned.trials)
        ]
    return Crossed(scores, flagged, guessed, trials)


def cross_fitted(
    columns: Columns, truth: Truth, most: int, seed: int, folds: int = FOLDS
) -> np.ndarray:
    """Score each fold by the untuned learner, fitted on `most` of each side from the others."""
    scores = np.zeros(len(truth.member))
    for split in rotate(truth.folds(seed, folds), truth.known, tuning_folds=0, count=folds):
        rows = thin(split.fit, truth.member, most, seed)
        transform = learn(take(columns, rows), truth.member[rows], seed)
        scores[split.test] = blend(transform(take(columns, split.test)))
    return scores


def thin(rows: np.ndarray, member: np.ndarray, most: int, seed: int) -> np.ndarray:
    """Draw at most that many rows of each side."""
    rng = np.random.default_rng(seed)
    sides = (rows[member[rows]], rows[~member[rows]])
    return np.sort(np.concatenate([rng.permutation(side)[:most] for side in sides]))
