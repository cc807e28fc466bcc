"""A model's files read beside candidates whose first rows are its members."""

import numpy as np
from sklearn.metrics import roc_auc_score

from privaudit.audit.flavors.flavor import adapt, flavor_of
from privaudit.audit.readings.reading import Attacker, Candidates

MEMBERS, COUNT = 400, 600
ROWS = np.arange(COUNT)
MEMBER, SWAPPED = ROWS < MEMBERS, ROWS >= COUNT - MEMBERS
_draws = np.random.default_rng(0)
X = _draws.normal(size=(COUNT, 40))
VALUES = X[:, 0] + X[:, 1] + 1.5 * _draws.normal(size=COUNT)
LABELS, GRADES = (VALUES > 0.5) * 1, np.digitize(VALUES, [-1, 1])
WEIGHTS = _draws.uniform(0.5, 2, COUNT)


def read(model, inputs, targets, weights=None):
    native = adapt(model)
    classes = int(targets.max()) + 1 if targets.dtype.kind == "i" else 0
    return flavor_of(native).read(native, Candidates(inputs, targets, weights, classes))


def fit_and_read(model, inputs, targets, weights=None):
    given = {} if weights is None else {"sample_weight": weights[MEMBER]}
    return read(model.fit(inputs[MEMBER], targets[MEMBER], **given), inputs, targets, weights)


def columns(reading, rows=ROWS, **attacker):
    found = reading.columns(Attacker(rows, MEMBERS / COUNT, len(rows) / COUNT, **attacker))
    assert np.isfinite(found).all()
    return found


def auc(reading, rows=ROWS, **attacker):
    return roc_auc_score(MEMBER[rows], columns(reading, rows, **attacker)[:, 0])


def tells_the_share(reading):
    """Whether the members alone are taken for the whole training set."""
    others = (reading.share_held(one) or 0 for one in (ROWS < 0.9 * MEMBERS, SWAPPED))
    return (reading.share_held(MEMBER) or 0) > 0.99 and max(others) < 0.99


def ignores_order_and_strangers(model, inputs, targets):
    """Whether shuffled rows get shuffled columns, and records that it never saw look alike."""
    order = np.random.default_rng(1).permutation(COUNT)
    before = columns(fit_and_read(model, inputs, targets))
    after = columns(read(model, inputs[order], targets[order]))
    chance = roc_auc_score(ROWS[~MEMBER] % 2, before[~MEMBER, 0])
    return np.allclose(before[order], after, atol=0.02) and 0.35 < chance < 0.65
