"""From signals to measured attacks: the blind twin first, matching if it sees a difference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from privaudit.audit.compute.executor import Executor, limit_threads
from privaudit.audit.compute.progress import Progress, quiet
from privaudit.audit.inference.attack import Attack, Columns
from privaudit.audit.inference.blind import beats_chance, blind_scores
from privaudit.audit.inference.evidence import Evidence
from privaudit.audit.inference.scoring import AttackOutcome, Truth, score_folds
from privaudit.audit.schema.errors import NotApplicable
from privaudit.audit.schema.wording import count
from privaudit.audit.stats.intervals import Scored
from privaudit.audit.stats.matching import match
from privaudit.audit.tasks.task import Signals

FEWEST_PEOPLE = 25  # a side, for every fold to hold a few
MOST_SHARED = 200 * 2**20  # bytes of evidence; a helper holds a copy

# For an attack that asks the target more: the rows that it asked about, and the answers.
Ask = Callable[[Attack, Truth], tuple[np.ndarray, np.ndarray]]
Further = Callable[[], tuple[Signals, Sequence[Attack]]]  # more of the target, and attacks on that
Prepared = tuple[Columns, np.ndarray]  # an attack's columns, and the rows that they are for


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
    with limit_threads(1):
        return _screened(evidence, given, blind_scores(evidence, given, seed), seed)


def _screened(evidence: Evidence, given: Truth, scores: np.ndarray, seed: int) -> Assessment:
    truth, unmatched = given, None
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
    executor: Executor | None = None,
    further: Further = lambda: ({}, ()),
) -> Assessment:
    """Run the twin and the attacks. Each is on one thread, so the workers change no figure."""
    step = "Running attacks"
    workers = executor if executor and evidence.nbytes <= MOST_SHARED else Executor(1)
    progress(step, 0, len(attacks) + 2)
    # Nobody's membership goes into preparing an attack, so that need not wait for the twin.
    begun = {
        one.name: workers.aside(partial(_attempt, one, evidence, truth, None, seed))
        for one in attacks[:1]
        if one.query is None
    }
    twin = workers.aside(partial(blind_scores, evidence, truth, seed))
    signals, more = further()
    evidence, attacks = replace(evidence, target=evidence.target | signals), [*attacks, *more]
    steps = len(attacks) + 2
    with limit_threads(1):
        screened = _screened(evidence, truth, twin(), seed)

    ready, not_tested = list[tuple[Attack, Columns, Truth]](), {}
    for done, attack in enumerate(attacks, 1):
        progress(step, done, steps)
        if min(screened.truth.people()) < FEWEST_PEOPLE:
            found: Prepared | str = "Too few members have a comparable non-member."
        elif attack.name in begun:
            found = begun[attack.name]()
        else:
            found = _attempt(attack, evidence, screened.truth, ask, seed)
        if isinstance(found, str):
            not_tested[attack.name] = found
        else:
            columns, rows = found
            ready.append((attack, columns, screened.truth.take(rows)))
    crossed = workers.gather([partial(score_folds, *one, budget, seed) for one in ready])
    outcomes = [folds.outcome(*one) for one, folds in zip(ready, crossed, strict=True)]
    progress(step, steps, steps)
    return replace(screened, outcomes=outcomes, not_tested=not_tested)


def _attempt(
    attack: Attack, evidence: Evidence, truth: Truth, ask: Ask | None, seed: int
) -> Prepared | str:
    """Prepare an attack, or say why it cannot run."""
    rows = np.arange(len(truth.member))
    if evidence.reference_count < attack.references:
        needed = count(attack.references, "reference")
        return f"It needs {needed}, and had {evidence.reference_count}."
    try:
        if attack.query is not None and ask is not None:
            rows, answers = ask(attack, truth)
            evidence = evidence.take(rows)
            evidence = replace(evidence, target={**evidence.target, attack.name: answers})
            if min(truth.take(rows).people()) < FEWEST_PEOPLE:
                return "Its sample holds too few people. Raise --boundary-records."
        if attack.signal == "gradients" and "gradients" not in evidence.references:
            return "It needs references that are PyTorch models."
        with limit_threads(1):
            return attack.prepare(evidence, seed), rows
    except NotApplicable as reason:
        return str(reason)
