"""From measured attacks to pass, fail or inconclusive."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from privaudit.audit.checks.membership.assessment import Assessment
from privaudit.audit.checks.membership.figures import FPRS, curve_figures
from privaudit.audit.checks.membership.resemblance import (
    TOLERANCE,
    lacks_gap,
    resemblance,
    target_gap,
)
from privaudit.audit.doubts import Cause, Doubt
from privaudit.audit.result import Estimate, Status
from privaudit.audit.wording import figure, with_interval

# References are added once if the verdict is open, so the data is looked at twice. The two looks
# share the 5% chance of an interval missing the truth.
FIRST_LOOK, SECOND_LOOK, ONLY_LOOK = 0.04, 0.01, 0.05
MAIN_TPR = "tpr_at_fpr_0.01"
NEEDED_FOR_PASS = ("auc", MAIN_TPR)
REMEDIES = (
    "Do not release this version. Retrain it with stronger regularisation (weight decay, dropout, "
    "larger leaves), with fewer epochs or rounds, or with differential privacy, or let it return "
    "labels only; then audit the new version."
)
TEXT_REMEDIES = (
    "Do not release this version. Remove duplicates and personal data from the texts, or train for "
    "fewer epochs, at a lower rate or with LoRA; then audit the new version."
)
SAME_POPULATION = "Use non-members drawn at random from the same population as the members."
GIVE_RECIPE = "Pass the function that trained this model as --recipe FILE.py:FUNCTION."


@dataclass(frozen=True)
class Judgement:
    status: Status
    reason: str
    next_step: str
    cause: Cause | None = None  # of an inconclusive one
    further_causes: tuple[Cause, ...] = ()  # of the obstacles behind this one
    references_may_help: bool = False

    @property
    def causes(self) -> list[Cause] | None:
        """As a finding lists them."""
        return None if self.cause is None else [*dict.fromkeys([self.cause, *self.further_causes])]


def first_of(obstacles: Iterable[Judgement]) -> Judgement | None:
    """The first obstacle to a pass, with the causes of all the others."""
    if not (found := list(obstacles)):
        return None
    causes = tuple(cause for obstacle in found for cause in obstacle.causes or ())
    return replace(found[0], further_causes=causes)


@dataclass(frozen=True)
class Standard:
    """What the evidence is held to."""

    limits: dict[str, float]
    alpha: float
    tolerance: float = TOLERANCE
    doubts: Sequence[Doubt] = ()
    required: Sequence[str] = ()  # attacks asked for by name


def judge(assessment: Assessment, standard: Standard) -> tuple[Judgement, dict[str, Estimate]]:
    """The verdict, and the headline figures."""
    if not assessment.outcomes:
        if assessment.members_kept < 0.5:
            return _unlike(assessment), {}
        reason = f"No attack could run. {next(iter(assessment.not_tested.values()))}"
        return Judgement("not_tested", reason, "Leave out --attacks and --references."), {}
    figures = curve_figures(assessment.outcomes[0].scored, standard.alpha, standard.limits)

    if (gap := target_gap(assessment.evidence, assessment.truth, 0.001)).high < 0.495:
        reason = (
            f"The model knows the non-members better than the members (AUC {gap.value:.2f}), so "
            "the two files are doubtful."
        )
        return Judgement(
            "inconclusive", reason, "Check that --members and --non-members are not swapped."
        ), figures
    if (excess := _excess(assessment, standard)) is not None:
        return Judgement("fail", excess, REMEDIES), figures
    if (obstacle := next(_obstacles(assessment, standard, figures), None)) is not None:
        return obstacle, figures
    reason = (
        f"An attacker finds {with_interval(MAIN_TPR, figures[MAIN_TPR])} of the members "
        f"at 1% false alarms, within the limit of {figure(MAIN_TPR, standard.limits[MAIN_TPR])}."
    )
    return Judgement("pass", reason, ""), figures


def _excess(assessment: Assessment, standard: Standard) -> str | None:
    """Any attack can fail a model. All but the headline share one chance of a false alarm."""
    matched = assessment.unmatched_blind is not None
    blind = curve_figures(assessment.blind, standard.alpha) if matched else {}
    for place, outcome in enumerate(assessment.outcomes):
        alpha = standard.alpha / (len(assessment.outcomes) if place else 1)
        figures = curve_figures(outcome.scored, alpha, standard.limits)
        for name in (*FPRS, "auc"):
            found = figures.get(name)
            if found is None or found.status != "fail":
                continue
            # After matching, a leak must also stand clear of whatever difference is left.
            if name in blind and (found.low or 0) <= (blind[name].high or 0):
                continue
            who = f"The attack “{outcome.attack.title}”" if place else "An attacker"
            limit = figure(name, standard.limits[name])
            if name == "auc":
                return (
                    f"{who} tells members from others with an AUC of "
                    f"{with_interval(name, found)}, above the limit of {limit}."
                )
            return (
                f"{who} finds {with_interval(name, found)} of the members at "
                f"{FPRS[name] * 100:g}% false alarms, above the limit of {limit}."
            )
    return None


def _obstacles(
    assessment: Assessment, standard: Standard, figures: dict[str, Estimate]
) -> Iterator[Judgement]:
    """Whatever stands between "no leak was shown" and a pass, the most basic first."""
    evidence, truth = assessment.evidence, assessment.truth
    yield from doubted(standard.doubts)
    if assessment.members_kept <= 0.5:
        yield _unlike(assessment)
    for name in standard.required:
        if name in assessment.not_tested:
            reason = (
                f"The attack {name} was asked for and did not run. {assessment.not_tested[name]}"
            )
            yield Judgement(
                "inconclusive", reason, "Give it what it needs, or leave it out of --attacks."
            )
    if not assessment.outcomes[0].attack.can_pass:
        reason = (
            "No leak was shown, but only the learned attack, calibrated by at least 2 "
            "references, can pass a model."
        )
        yield Judgement("inconclusive", reason, "Leave out --attacks and --references.")
    if MAIN_TPR not in figures:
        yield too_few(*truth.people(), standard.limits)

    trained = evidence.reference_count > 0  # a language model has its base in their place
    if trained and not resemblance(evidence, truth).holds(standard.tolerance):
        reason = (
            "No leak was shown, but the references do not behave like this model, and such "
            "references miss real leaks."
        )
        yield Judgement("inconclusive", reason, GIVE_RECIPE, references_may_help=True)
    if trained and lacks_gap(evidence, truth):
        reason = (
            "The references know their own members far better than the model knows these, so the "
            "members file or the recipe is doubtful."
        )
        step = (
            "Check that --members holds what this version was trained on. If it does: "
            f"{GIVE_RECIPE}"
        )
        yield Judgement("inconclusive", reason, step, references_may_help=True)
    for name in NEEDED_FOR_PASS:
        if (found := figures[name]).status != "pass":
            yield _undecided(name, found, min(truth.people()), standard.limits)
    if assessment.dropped.any() and _dropped_may_leak(assessment, standard):
        reason = (
            "The members who have a comparable non-member are within the limits, but with those "
            "who have none the model may not be."
        )
        yield Judgement("inconclusive", reason, SAME_POPULATION)
    for found in figures.values():
        if found.status == "fail":  # over its limit, but not clear of the blind twin
            yield _unlike(assessment)


def _dropped_may_leak(assessment: Assessment, standard: Standard) -> bool:
    """Their scores cannot fail a model, for want of non-members like them. They can stop a pass."""
    truth, scores = assessment.truth, assessment.outcomes[0].scores
    everyone = replace(truth, known=truth.known | assessment.dropped).scored(
        scores, cross_fitted=True
    )
    figures = curve_figures(everyone, standard.alpha, standard.limits)
    return figures[MAIN_TPR].status != "pass" or any(f.status == "fail" for f in figures.values())


def doubted(doubts: Sequence[Doubt]) -> Iterator[Judgement]:
    for doubt in doubts:
        yield Judgement("inconclusive", doubt.reason, doubt.next_step, doubt.cause)


def too_few(members: int, non_members: int, limits: dict[str, float]) -> Judgement:
    needed = _enough(limits)
    reason = (
        f"{members:,} members and {non_members:,} non-members are too few: a pass needs about "
        f"{needed:,} of each."
    )
    return Judgement(
        "inconclusive",
        reason,
        f"Audit again with the records of at least {needed:,} people on each side.",
    )


def _unlike(assessment: Assessment) -> Judgement:
    reason = (
        "Members and non-members differ in ways that have nothing to do with the model, and "
        f"{assessment.members_kept:.0%} of the members have a comparable non-member."
    )
    return Judgement(
        "inconclusive",
        reason,
        SAME_POPULATION,
    )


def _undecided(name: str, found: Estimate, people: int, limits: dict[str, float]) -> Judgement:
    limit, width = limits[name], (found.high or 0) - (found.low or 0)
    # An interval narrows with the root of the records, and must end up clear of the limit.
    growth = min(max((width / max(abs(found.value - limit), 1e-9)) ** 2 / 2, 1.5), 100)
    needed = max(_rounded(people * growth), _enough(limits))
    what = "The AUC" if name == "auc" else "The share of members found at 1% false alarms"
    reason = (
        f"{what} is {with_interval(name, found)}, which may be on either side of the limit of "
        f"{figure(name, limit)}."
    )
    step = (
        f"Audit again with about {needed:,} records on each side, or retrain with stronger "
        "regularisation."
    )
    return Judgement(
        "inconclusive", reason, step, references_may_help=people >= _enough(limits) / 2
    )


def _enough(limits: dict[str, float]) -> int:
    """People a side with which a model that leaks nothing passes 19 times in 20."""
    return _rounded(max(0.8 / (limits[MAIN_TPR] - 0.01) ** 2, 5 / (limits["auc"] - 0.5) ** 2, 400))


def _rounded(number: float) -> int:
    return int(round(number, 1 - math.floor(math.log10(number))))
