"""Attacks on every reference in turn, each by the others. They need no target and no non-member."""

from dataclasses import replace

import numpy as np
from scipy import special

from privaudit.audit.attacks.learned import LEARNED, features
from privaudit.audit.attacks.rmia import RMIA_ONLINE
from privaudit.audit.attacks.thresholds import LOSS
from privaudit.audit.inference.attack import take
from privaudit.audit.inference.evidence import Evidence
from privaudit.audit.inference.learner import blend, learn

MOST_HELPERS = 22  # so that more references add precision, and leave the attacker the same
MOST_TO_FIT = 20_000


def unfitted_scores(evidence: Evidence) -> dict[str, np.ndarray]:
    """By attack, a score for each record under each reference. The first is the strongest."""
    count = evidence.reference_count // 2 * 2
    confidence = evidence.references["confidence"][:, :count, 0]
    if count < 4:
        return {LOSS.title: confidence}
    chance = special.expit(confidence.astype(float) / 2) + 1e-30
    usual = np.column_stack([chance[:, _helpers(one, count)].mean(axis=1) for one in range(count)])
    return {RMIA_ONLINE.title: np.log(chance / usual), LOSS.title: confidence}


def learned_scores(evidence: Evidence, person: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """The same for the learned attack. Each half of the people is scored by the other's learner."""
    size, count = evidence.inside.shape
    each = []
    for one in range(count):
        target = {name: values[:, one] for name, values in evidence.references.items()}
        helped = evidence.with_references(_helpers(one, count))
        each.append(features(replace(helped, target=target), white_box=False))
    columns = {name: np.concatenate([one[name] for one in each]) for name in each[0]}
    rng, member = np.random.default_rng(seed), evidence.inside.T.ravel()
    people, place = np.unique(person, return_inverse=True)
    first = np.tile(rng.permutation(len(people))[place] % 2 == 0, count)
    scores = np.zeros(size * count)
    for tested in (first, ~first):
        rows = rng.permutation(np.flatnonzero(~tested))[:MOST_TO_FIT]
        transform = learn(take(columns, rows), member[rows], seed)
        scores[tested] = blend(transform(take(columns, tested)))
    return {LEARNED.title: scores.reshape(count, size).T}


def _helpers(one: int, count: int) -> list[int]:
    """The references that attack that one. Its partner would give the answer away."""
    after = one // 2 * 2 + 2
    return [(after + step) % count for step in range(min(count - 2, MOST_HELPERS))]
