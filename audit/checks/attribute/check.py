"""Whether being in the training set makes a person's sensitive value easier to infer."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from privaudit.audit.checks.attribute.clues import FEWEST_PEOPLE, Clues, coded
from privaudit.audit.checks.membership.learner import boosted_trees
from privaudit.audit.checks.table import against_limit, finding_of
from privaudit.audit.context import Context
from privaudit.audit.exhibits import Bars, Exhibit, Series, Table
from privaudit.audit.records import Records, join
from privaudit.audit.result import WORST_FIRST, Estimate, Finding
from privaudit.audit.stats.folds import FOLDS, assign_folds
from privaudit.audit.stats.intervals import Interval, difference, mean
from privaudit.audit.wording import figure, with_interval

MOST_RECORDS = 20_000  # on each side
FEWEST_TO_PASS = 1000  # an attacker who learned from fewer members may just be weak
BLIND, ATTACK, LABEL = "Without the model", "With the model", "From the label alone"
ALONE = "From the model alone"  # for an attribute that it does not take
NEXT_STEPS = {
    "fail": (
        "Do not release this version. Retrain it with stronger regularisation, or without that "
        "column; then audit the new version."
    ),
    "inconclusive": "Audit again with more members and non-members, above all of the rarer values.",
}


@dataclass(frozen=True)
class Inference:
    name: str
    source: str
    values: int
    accuracy: dict[str, tuple[Interval, Interval]]  # for each attacker: on members, and on others
    gain: Estimate


def check_attribute(context: Context) -> Finding:
    seed, sides = context.settings.seed, (context.members, context.non_members)
    parts = [side.sample(MOST_RECORDS, seed) for side in sides]
    records = join(parts)
    member, done, warned = np.arange(len(records)) < len(parts[0]), [], []
    for number, name in enumerate(records.groups):
        context.progress("Inferring attributes", number, len(records.groups))
        codes = coded(records.groups[name], member, records.person_numbers)
        if codes.max() < 1:
            warned.append(
                f"The column {name!r} was not inferred: it needs two values with {FEWEST_PEOPLE} "
                "people on each side."
            )
        else:
            known = codes >= 0
            done.append(_infer(context, records.take(known), member[known], name, codes[known]))
    context.progress("Inferring attributes", len(records.groups), len(records.groups))
    if len(parts[0]) < FEWEST_TO_PASS:
        warned.append(f"To pass on attributes, it takes {FEWEST_TO_PASS:,} members.")
    step = "Give more records, or leave that column out of --sensitive."
    if not done:
        return finding_of("attribute", status="inconclusive", reason=warned[0], next_step=step)
    worst = min(done, key=lambda one: (WORST_FIRST.index(one.gain.status), -one.gain.value))
    (ours, theirs), blind = worst.accuracy[ATTACK], worst.accuracy[BLIND][0]
    status = worst.gain.status
    reason = (
        f"For a person in the training set, the model makes {worst.name!r} easier to infer by "
        f"{with_interval('gain', worst.gain)}, {against_limit('gain', worst.gain)}."
    )
    alone = {}
    if ALONE in worst.accuracy:
        alone["balanced_accuracy_from_model_alone"] = Estimate.of(worst.accuracy[ALONE][0])
    incomplete = status == "pass" and bool(warned)
    return finding_of(
        "attribute",
        status="inconclusive" if incomplete else status,
        reason=warned[0] if incomplete else reason,
        next_step=step if incomplete else NEXT_STEPS.get(status, ""),
        plain=[
            f"Of 1,000 people in the training set, with each value of {worst.name!r} equally "
            f"common, an attacker gets {1000 * ours.value:.0f} right with the model and "
            f"{1000 * blind.value:.0f} without it."
        ],
        metrics={
            "gain": worst.gain,
            "balanced_accuracy_on_members": Estimate.of(ours),
            "balanced_accuracy_on_non_members": Estimate.of(theirs),
            "balanced_accuracy_without_model": Estimate.of(blind),
            **alone,
        },
        exhibits=[exhibit for one in done for exhibit in _exhibits(one)],
        warnings=warned[incomplete:],
    )


def _infer(
    context: Context, records: Records, member: np.ndarray, name: str, codes: np.ndarray
) -> Inference:
    """Each side has attackers of its own, who know the values of other people of that side."""
    seed, person, task = context.settings.seed, records.person_numbers, context.target.task
    clues, fold = Clues.of(context.target, records, name, codes), assign_folds(member, person, seed)
    trees = partial(boosted_trees, len(codes), seed, rounds=60, leaves=12)
    prior = _cross_fitted(trees, np.nan_to_num(clues.public, nan=-1e9), codes, fold)
    targets = task.targets(records.labels)
    label = targets[:, None] if task.is_regression else np.eye(len(task.classes))[targets]
    knowledge = {
        LABEL: [label],
        BLIND: [prior],
        ATTACK: [prior, clues.model],
        **(
            {ALONE: [label, clues.model]}
            if clues.shown is None
            else {"Shown the model's answer to the real record": [prior, clues.shown]}
        ),
    }
    accuracy, gains = dict[str, list[Interval]](), []
    alpha = 0.05 / len(records.groups)
    for side in (member, ~member):
        truth, scores = codes[side], {}
        weights = len(truth) / (codes.max() + 1) / np.bincount(truth)[truth]
        for attacker, known in knowledge.items():
            guess = _cross_fitted(_line, np.hstack(known)[side], truth, fold[side]).argmax(axis=1)
            right = scores[attacker] = guess == truth
            accuracy.setdefault(attacker, []).append(_balanced(right, truth, weights, person[side]))
        lead = scores[ATTACK].astype(float) - scores[BLIND]
        gains.append(_balanced(lead, truth, weights, person[side], alpha))
    # What the model tells of anyone, member or not, is knowledge of the population.
    gain = Interval(*map(min, gains[0], difference(*gains)))
    pairs = {attacker: (both[0], both[1]) for attacker, both in accuracy.items()}
    limit = context.policy.attribute.gain
    return Inference(name, clues.source, int(codes.max()) + 1, pairs, Estimate.of(gain, limit))


def _balanced(
    values: np.ndarray,
    truth: np.ndarray,
    weights: np.ndarray,
    person: np.ndarray,
    alpha: float = 0.05,
) -> Interval:
    """The mean over the attribute's values. Their sizes are given, and do not vary."""
    within = np.bincount(truth, values) / np.maximum(np.bincount(truth), 1)
    spread = mean(weights * (values - within[truth]), person, alpha)
    return Interval(*(float((weights * values).mean()) + end for end in spread))


def _line() -> Any:
    return make_pipeline(StandardScaler(), LogisticRegression(C=0.3, class_weight="balanced"))


def _cross_fitted(
    learner: Callable[[], Any], features: np.ndarray, codes: np.ndarray, fold: np.ndarray
) -> np.ndarray:
    """Log-probabilities of each value, from a learner that did not see the record."""
    found = np.zeros((len(codes), codes.max() + 1))
    for number in range(FOLDS):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model = learner().fit(features[fold != number], codes[fold != number])
        found[np.ix_(fold == number, model.classes_)] = model.predict_proba(
            features[fold == number]
        )
    return np.asarray(np.log(found + 1e-4))


def _exhibits(one: Inference) -> list[Exhibit]:
    rows = [
        [attacker, *(with_interval("accuracy", Estimate.of(side)) for side in both)]
        for attacker, both in one.accuracy.items()
    ]
    chance = figure("accuracy", 1 / one.values)
    return [
        Bars(
            title=f"Inferring {one.name}",
            caption=(
                f"The attacker knows the rest of the record, and from the model {one.source}. "
                "A leak shows as a lead for members that non-members do not have."
            ),
            x_label="Balanced accuracy",
            categories=[f"{who}, {w}" for who in ("Members", "Others") for w in ("blind", "model")],
            series=[
                Series.of(one.name, [one.accuracy[a][s] for s in (0, 1) for a in (BLIND, ATTACK)])
            ],
            marks={"Chance": 1 / one.values},
        ),
        Table(
            title=f"All attackers of {one.name}",
            caption=(
                f"Balanced accuracy over {one.values} values; numbers are cut into quarters. The "
                f"gain that counts is {with_interval('gain', one.gain)}. The last row does not: it "
                "is what anyone gives away whose model output is passed on, trained on or not."
            ),
            columns=["Attacker", "Members", "Non-members"],
            rows=[["Always the commonest value", chance, chance], *rows],
        ),
    ]
