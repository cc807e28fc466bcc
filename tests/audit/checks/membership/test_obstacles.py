"""What rules out a pass although no leak was shown, and how the finding says so."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from benchmarks.simulation import Leak, simulate
from privaudit import audit_model
from privaudit.audit.checks.membership.check import check_membership
from privaudit.audit.run import run_audit
from privaudit.audit.schema.doubts import Doubt
from privaudit.audit.schema.policy import Policy
from privaudit.audit.schema.result import ModelInfo
from tests.support.samples import QUICK, blobs, people, pipeline

OFF = dict.fromkeys(("auc", "tpr_at_fpr_0.01", "tpr_at_fpr_0.001", "group_auc"))


def test_a_recipe_that_trains_for_less_long_cannot_pass_the_model():
    def boosting(rounds):
        return lambda x, y, seed: HistGradientBoostingClassifier(max_iter=rounds).fit(x, y)

    inside, outside = blobs(1000), blobs(1000, seed=1)
    options = {"policy": {"membership": {**OFF, "auc": 0.9}}, "checks": ["membership"], **QUICK}
    model = boosting(20)(*inside, 0)
    right, short = (
        audit_model(model, inside, outside, recipe=boosting(rounds), **options).result.findings[0]
        for rounds in (20, 12)
    )
    assert (right.status, right.facts["references_from"]) == ("pass", "recipe")
    assert (short.status, short.causes) == ("inconclusive", ["references"])
    assert "less well" in short.reason


def test_a_split_by_rows_that_drops_most_members_cannot_pass():
    members, others = people(6000), people(6000, seed=1)
    others.loc[:3599, "id"] = members.id[:3600]
    model = pipeline(LogisticRegression(), members)
    options = {"label": "outcome", "subject": "id", "checks": ["membership"], **QUICK}
    result = audit_model(model, members, others, **options).result
    (found,) = result.findings
    assert (found.status, found.causes[0]) == ("inconclusive", "records")
    assert found.facts["share_of_members_examined"] == 0.4
    assert (result.provenance.members, result.provenance.non_members) == (2400, 2400)


def test_losses_that_are_each_bearable_add_up():
    context = simulate(Leak(0.0), 1000, 1000, 0, checks=["membership"], **QUICK)
    ids = np.concatenate([context.members.ids[:300], context.non_members.ids[300:]])
    context = replace(context, non_members=replace(context.non_members, ids=ids), covered=0.7)
    (found,) = run_audit(context, ModelInfo(name="simulated"), []).result.findings
    assert found.reason.startswith("Only 49% of the records")


def test_every_obstacle_is_among_the_causes():
    context = simulate(Leak(0.0), 200, 200, 0, attacks=["loss"])
    found = check_membership(
        replace(context, doubts=(Doubt("Old.", "Renew.", "environment"),))
    ).finding
    assert (found.reason, found.causes) == ("Old.", ["environment", "attacks", "precision"])


@pytest.mark.parametrize(
    ("limits", "status"),
    [
        ({}, "info"),
        ({"auc": 0.9}, "pass"),
        ({"group_auc": 0.95}, "pass"),
        ({"tpr_at_fpr_0.001": 0.2}, "inconclusive"),
    ],
)
def test_a_limit_that_is_off_decides_nothing(limits, status):
    policy = Policy.model_validate({"membership": OFF | limits})
    found = check_membership(
        replace(simulate(Leak(1.0), 400, 400, 0, **QUICK), policy=policy)
    ).finding
    assert found.status == status
    assert found.metrics["auc"].low > 0.6
    assert {name for name, one in found.metrics.items() if one.limit} <= limits.keys()
