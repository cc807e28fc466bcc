"""Attackers with and without the model, and what the model adds: in all, and in each group."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from privaudit.audit.checks.attribute.clues import Clues, Values, clues_to
from privaudit.audit.data.records import Records
from privaudit.audit.inference.context import Context
from privaudit.audit.inference.learner import boosted_trees
from privaudit.audit.schema.result import Estimate
from privaudit.audit.stats.folds import FOLDS, assign_folds
from privaudit.audit.stats.intervals import Interval, difference, mean

BLIND, ATTACK, LABEL = "Without the model", "With the model", "From the label alone"
ALONE = "From the model alone"  # for an attribute that it does not take
FEWEST_IN_GROUP = 15  # people with each value, on each side


@dataclass(frozen=True)
class Group:
    name: str
    members: int
    gain: Estimate | None  # None if its people are too few


@dataclass(frozen=True)
class Inference:
    name: str
    values: Values
    source: str
    hidden: list[str]
    accuracy: dict[str, tuple[Interval, Interval]]  # for each attacker: on members, and on others
    gain: Estimate
    groups: list[Group]


@dataclass(frozen=True)
class Population:
    """Each side has attackers of its own, who know the values of other people of that side."""

    codes: np.ndarray  # -1 for those who take no part
    member: np.ndarray
    person: np.ndarray
    fold: np.ndarray

    @property
    def sides(self) -> list[np.ndarray]:
        return [side & (self.codes >= 0) for side in (self.member, ~self.member)]

    def within(self, codes: np.ndarray) -> "Population | None":
        """Narrow it to those of these codes that enough people have, if they are at least two."""
        counts = pd.Series(self.person).groupby([codes, self.member]).nunique()
        fewest = counts.unstack(fill_value=0).drop(index=-1, errors="ignore").min(axis=1)
        if len(kept := fewest.index[fewest >= FEWEST_IN_GROUP]) < 2:
            return None
        return Population(kept.get_indexer(pd.Index(codes)), self.member, self.person, self.fold)

    def right(self, *known: np.ndarray) -> np.ndarray:
        """Whose value an attacker with this knowledge gets right."""
        right = np.zeros(len(self.codes))
        for side in self.sides:
            features, truth = np.hstack([one[side] for one in known]), self.codes[side]
            guess = _cross_fitted(_line, features, truth, self.fold[side]).argmax(axis=1)
            right[side] = guess == truth
        return right

    def balanced(self, figures: np.ndarray, alpha: float = 0.05) -> tuple[Interval, Interval]:
        ours, theirs = (
            _balanced(figures[side], self.codes[side], self.person[side], alpha)
            for side in self.sides
        )
        return ours, theirs

    def gain(self, lead: np.ndarray, alpha: float) -> Interval:
        """The members' lead, less the others': what holds of anyone is no leak."""
        ours, theirs = self.balanced(lead, alpha)
        return Interval(*map(min, ours, difference(ours, theirs)))

    def gain_within(
        self, prior: np.ndarray, model: np.ndarray, alpha: float, codes: np.ndarray
    ) -> Interval | None:
        """The gain in a group that has attackers of its own, if its people are enough."""
        if (some := self.within(codes)) is None:
            return None
        return some.gain(some.right(prior, model) - some.right(prior), alpha)


def infer(
    context: Context, records: Records, member: np.ndarray, name: str, values: Values
) -> Iterator[Inference]:
    known = values.codes >= 0
    records, member, codes = records.take(known), member[known], values.codes[known]
    person = records.person_numbers
    people = Population(codes, member, person, assign_folds(member, person, context.settings.seed))
    for clues in clues_to(context.target, records, name, codes):
        yield _attack(context, records, people, clues, name, values)


def _attack(
    context: Context, records: Records, people: Population, clues: Clues, name: str, values: Values
) -> Inference:
    seed, task, codes = context.settings.seed, context.target.task, people.codes
    trees = partial(boosted_trees, len(codes), seed, rounds=60, leaves=12)
    public, gather = np.nan_to_num(clues.public, nan=-1e9), context.workers().gather
    prior = _cross_fitted(trees, public, codes, people.fold, gather)
    label = task.as_columns(records.labels)
    knowledge = {LABEL: [label], BLIND: [prior], ATTACK: [prior, clues.model]}
    if clues.shown is None:
        knowledge[ALONE] = [label, clues.model]
    else:
        knowledge["Shown the model's answer to the real record"] = [prior, clues.shown]
    rights = gather([partial(people.right, *some) for some in knowledge.values()])
    right = dict(zip(knowledge, rights, strict=True))
    alpha, limit = 0.05 / len(records.groups), context.policy.limit("attribute", "gain")
    parts = list(_groups(context, records, name, values.names, codes))
    each = partial(people.gain_within, prior, clues.model, alpha / max(len(parts), 1))
    gains = gather([partial(each, theirs) for _, _, theirs in parts])
    groups = [
        Group(title, int((inside & people.member).sum()), gain and Estimate.of(gain, limit))
        for (title, inside, _), gain in zip(parts, gains, strict=True)
    ]
    return Inference(
        name,
        values,
        clues.source,
        list(map(str, clues.hidden)),
        {attacker: people.balanced(one) for attacker, one in right.items()},
        Estimate.of(people.gain(right[ATTACK] - right[BLIND], alpha), limit),
        groups,
    )


def _groups(
    context: Context, records: Records, name: str, names: list[str], codes: np.ndarray
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each group's name, its records, and what is inferred there.

    That is the attribute within each class, and each of its values against all the others.
    """
    task = context.target.task
    places = task.positions(records.labels) if task.classes else None
    for place, label in enumerate(task.classes):
        if (inside := np.asarray(places == place)).any():
            yield f"the class “{label}”", inside, np.where(inside, codes, -1)
    for code, value in enumerate(names if len(names) > 2 else ()):
        yield f"those with “{value}” as {name}", codes == code, (codes == code).astype(int)


def _balanced(values: np.ndarray, truth: np.ndarray, person: np.ndarray, alpha: float) -> Interval:
    """The mean over the attribute's values. Their sizes are given, and do not vary."""
    sizes = np.bincount(truth)
    within, weights = np.bincount(truth, values) / sizes, len(truth) / len(sizes) / sizes[truth]
    spread = mean(weights * (values - within[truth]), person, alpha)
    return Interval(*(float((weights * values).mean()) + end for end in spread))


def _line() -> Any:
    return make_pipeline(StandardScaler(), LogisticRegression(C=0.3, class_weight="balanced"))


def _in_turn(jobs: list[Any]) -> list[np.ndarray]:
    return [job() for job in jobs]


def _cross_fitted(
    learner: Callable[[], Any],
    features: np.ndarray,
    codes: np.ndarray,
    fold: np.ndarray,
    gather: Callable[[list[Any]], list[np.ndarray]] = _in_turn,
) -> np.ndarray:
    """Log-probabilities of each value, from a learner that did not see the record."""
    jobs = [partial(_in_fold, learner, features, codes, fold == n) for n in range(FOLDS)]
    return np.asarray(np.log(sum(gather(jobs)) + 1e-4))


def _in_fold(
    learner: Callable[[], Any], features: np.ndarray, codes: np.ndarray, tested: np.ndarray
) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        model = learner().fit(features[~tested], codes[~tested])
    found = np.zeros((len(codes), codes.max() + 1))
    found[np.ix_(tested, model.classes_)] = model.predict_proba(features[tested])
    return found
