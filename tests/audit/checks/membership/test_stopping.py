"""References are spared only after a clear fail whose figures have stopped rising."""

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import privaudit
from privaudit.audit.checks.membership.stopping import is_settled
from privaudit.audit.inference.evidence import Evidence
from privaudit.audit.inference.scoring import Truth

LIMITS = {"auc": 0.6, "tpr_at_fpr_0.01": 0.03}


def simulated(leak, noise, size=20_000):
    """Eight references, whose confidence is off by that much noise."""
    rng = np.random.default_rng(0)
    member, halves = rng.random(size) < 0.5, rng.random((size, 4)) < 0.5
    inside = np.stack([halves, ~halves], axis=2).reshape(size, 8)
    ease = rng.normal(0, 1, size)
    target = ease + leak * member + rng.normal(0, 0.1, size)
    references = ease[:, None] + leak * inside + rng.normal(0, noise, inside.shape)
    signals = ({"confidence": one[..., None]} for one in (target, references))
    evidence = Evidence(*signals, inside, np.zeros(size, int), ease[:, None])
    return evidence, Truth(member, np.arange(size), np.ones(size, bool))


@pytest.mark.parametrize(
    ("leak", "noise", "settled"), [(0.2, 0.01, True), (0.0, 0.01, False), (0.3, 0.5, False)]
)
def test_it_takes_a_fail_and_figures_that_no_longer_rise(leak, noise, settled):
    assert is_settled(*simulated(leak, noise), LIMITS) is settled


@pytest.mark.parametrize(
    ("model", "verdict", "trained"),
    [
        (LGBMClassifier(n_estimators=30, random_state=0, n_jobs=1, verbose=-1), "fail", 8),
        (DecisionTreeClassifier(random_state=0), "fail", 12),  # its references scatter widely
        (LogisticRegression(), "pass", 12),
    ],
)
def test_only_a_fail_that_more_would_not_raise_gets_fewer(model, verdict, trained):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(10_000, 5))
    y = (x[:, 0] + rng.normal(size=len(x)) > 0).astype(int)
    members, others = (x[:5000], y[:5000]), (x[5000:], y[5000:])
    settings = {"checks": ["membership"], "attacks": ["learned"], "workers": 1}
    audit = privaudit.audit_model(model.fit(*members), members, others, **settings)
    assert (audit.verdict, audit.result.cost.references_trained) == (verdict, trained)
