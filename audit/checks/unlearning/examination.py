"""The attacks on the original, which is the positive control, and on each candidate."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from privaudit.audit.attacks.further_outputs import FurtherOutputs
from privaudit.audit.checks.unlearning.attacks import DISTANCE, TWO_SIDED, TWO_VERSIONS, U_LIRA
from privaudit.audit.checks.unlearning.baselines import Baselines
from privaudit.audit.checks.unlearning.reading import Reading
from privaudit.audit.checks.unlearning.shadows import Shadows
from privaudit.audit.inference.assessment import FEWEST_PEOPLE, Assessment, screen
from privaudit.audit.inference.attack import Attack
from privaudit.audit.inference.evidence import Evidence
from privaudit.audit.inference.scoring import Truth, run_attack
from privaudit.audit.schema.result import Trial
from privaudit.audit.stats.intervals import Scored


@dataclass(frozen=True)
class Measured:
    attack: Attack
    scores: np.ndarray  # also of the records that matching dropped
    scored: Scored
    trials: list[Trial] = field(default_factory=list)


@dataclass(frozen=True)
class Examination:
    baselines: Baselines
    rows: np.ndarray  # of the pool: the forgotten records in question, and the outsiders

    @classmethod
    def of(cls, baselines: Baselines, only: np.ndarray | None = None) -> "Examination":
        """Examine all the forgotten records, or those that `only` marks in the pool."""
        member = baselines.trial.truth.member
        return cls(baselines, np.flatnonzero(~member | (member if only is None else only)))

    @cached_property
    def given(self) -> Truth:
        return self.baselines.trial.truth.take(self.rows)

    @property
    def forgotten(self) -> np.ndarray:
        """The forgotten records in question, as rows of the pool."""
        return np.asarray(self.rows[self.given.member])

    @cached_property
    def screened(self) -> Assessment | None:
        """The two sets, screened by the blind twin. None if the people are too few to fit on."""
        if min(self.given.people()) < FEWEST_PEOPLE:
            return None
        baselines = self.baselines
        return screen(self._evidence(baselines.original), self.given, baselines.trial.seed)

    @property
    def truth(self) -> Truth:
        return self.given if self.screened is None else self.screened.truth

    @property
    def can_learn(self) -> bool:
        return min(self.truth.people()) >= FEWEST_PEOPLE

    @cached_property
    def before(self) -> list[Measured]:
        return self.attack(self.baselines.original)

    def attack(self, reading: Reading) -> list[Measured]:
        """Run the usual attacks, the headline first. They need records on both sides."""
        if not min(self.truth.people()):
            return []
        evidence = self._evidence(reading)
        scores = DISTANCE.prepare(evidence, 0)["score"]
        distance = Measured(DISTANCE, scores, self.truth.scored(scores, cross_fitted=False))
        learned = [self._run(TWO_SIDED, evidence, self.truth)] if self.can_learn else []
        return [*learned, distance]

    def u_lira(self, reading: Reading, shadows: Shadows, method: str) -> Measured | None:
        places = np.searchsorted(self.rows, shadows.rows)
        truth, plain = self.truth.take(places), self._evidence(reading).take(places)
        if min(truth.people()) < FEWEST_PEOPLE:
            return None
        references = {"confidence": shadows.confidence[method]}
        evidence = Evidence(plain.target, references, shadows.inside, plain.classes, plain.plain)
        return self._run(U_LIRA, evidence, truth)

    def further(self, reading: Reading, outputs: FurtherOutputs) -> list[Measured]:
        """The attacks on what a candidate serves besides its prediction."""
        if not self.can_learn:
            return []
        evidence = self.baselines.evidence(reading)
        evidence = replace(evidence, target={**evidence.target, **outputs.signals}).take(self.rows)
        return [self._run(attack, evidence, self.truth) for attack in outputs.attacks]

    def two_versions(self, reading: Reading) -> Measured | None:
        if not self.can_learn:
            return None
        evidence = self.baselines.evidence(reading, [self.baselines.original]).take(self.rows)
        return self._run(TWO_VERSIONS, evidence, self.truth)

    def _evidence(self, reading: Reading) -> Evidence:
        return self.baselines.evidence(reading).take(self.rows)

    def _run(self, attack: Attack, evidence: Evidence, truth: Truth) -> Measured:
        settings = self.baselines.context.settings
        budget, seed = settings.fpr_budget, settings.seed
        outcome = run_attack(attack, evidence, truth, budget=budget, seed=seed)
        return Measured(attack, outcome.scores, outcome.scored, outcome.trials)
