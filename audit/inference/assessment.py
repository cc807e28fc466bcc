"""From signals to measured attacks: the blind twin first, matching if it sees a difference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from privaudit.audit.compute.progress import Progress, quiet
from privaudit.audit.inference.attack import Attack
from privaudit.audit.inference.blind import beats_chance, blind_scores
from privaudit.audit.inference.evidence import Evidence
from privaudit.audit.inference.scoring import AttackOutcome, Truth, run_attack
from privaudit.audit.schema.errors import NotApplicable
from privaudit.audit.schema.wording import count
from privaudit.audit.stats.intervals import Scored
from privaudit.audit.stats.matching import match

FEWEST_PEOPLE = 25  # a side, for every fold to hold a few

# For an attack that asks the target more: the rows that it asked about, and the answers.
Ask = Callable[[Attack, Truth], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Assessment:
    evidence: Evidence
    truth: Truth  # records that matching dropped are no longer known
    dropped: np.ndarray  # the members among those
    blind: Scored
    blind_scores: np.ndarray  # of every record, from before any matching
    unmatched_blind: Scored | None  # set if the records had to be matched
    members_kept: float
    non_members_kept: float
    outcomes: list[AttackOutcome]  # the first is the headline
    not_tested: dict[str, str]


def screen(evidence: Evidence, given: Truth, seed: int) -> Assessment:
    """The blind twin, and the records that are left to attack. It does not look at the target."""
    truth, unmatched, scores = given, None, blind_scores(evidence, given, seed)
    blind = truth.scored(scores, cross_fitted=True)
    if beats_chance(blind):
        known = truth.known.copy()
        known[truth.known] = match(blind.scores, blind.member, seed)
        truth, unmatched = replace(truth, known=known), blind
        if min(truth.people()) >= FEWEST_PEOPLE:
            blind = truth.scored(blind_scores(evidence, truth, seed + 1), cross_fitted=True)
    members, non_members = (float(truth.known[side].mean()) for side in given.sides)
    dropped = given.known & ~truth.known & truth.member
    return Assessment(
        evidence, truth, dropped, blind, scores, unmatched, members, non_members, [], {}
    )


def assess(
    evidence: Evidence,
    truth: Truth,
    attacks: Sequence[Attack],
    *,
    budget: float,
    seed: int,
    ask: Ask | None = None,
    progress: Progress = quiet,
) -> Assessment:
    step = "Running attacks"
    progress(step, 0, len(attacks) + 1)
    screened, outcomes, not_tested = screen(evidence, truth, seed), [], {}
    for done, attack in enumerate(attacks, 1):
        progress(step, done, len(attacks) + 1)
        try:
            outcomes.append(_attempt(attack, evidence, screened.truth, ask, budget, seed))
        except NotApplicable as reason:
            not_tested[attack.name] = str(reason)
    progress(step, len(attacks) + 1, len(attacks) + 1)
    return replace(screened, outcomes=outcomes, not_tested=not_tested)


def _attempt(
    attack: Attack, evidence: Evidence, truth: Truth, ask: Ask | None, budget: float, seed: int
) -> AttackOutcome:
    if min(truth.people()) < FEWEST_PEOPLE:
        raise NotApplicable("Too few members have a comparable non-member.")
    if evidence.reference_count < attack.references:
        raise NotApplicable(
            f"It needs {count(attack.references, 'reference')}, and had {evidence.reference_count}."
        )
    if attack.query is not None and ask is not None:
        rows, answers = ask(attack, truth)
        evidence, truth = evidence.take(rows), truth.take(rows)
        evidence = replace(evidence, target={**evidence.target, attack.name: answers})
        if min(truth.people()) < FEWEST_PEOPLE:
            raise NotApplicable("Its sample holds too few people. Raise --boundary-records.")
    if attack.signal == "gradients" and "gradients" not in evidence.references:
        raise NotApplicable("It needs references that are PyTorch models.")
    return run_attack(attack, evidence, truth, budget=budget, seed=seed)
