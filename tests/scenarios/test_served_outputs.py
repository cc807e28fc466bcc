"""Every output that a model serves is attacked, or named."""

import time
import uuid

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

from privaudit import audit_model
from tests.support.samples import QUICK, blobs

INSIDE, OUTSIDE = blobs(2500), blobs(2500, seed=1)
SAFE = LogisticRegression().fit(*INSIDE)


def finding(extra, inside=INSIDE, outside=OUTSIDE):
    return audit_model(
        lambda x: {**extra(x), "probabilities": SAFE.predict_proba(np.asarray(x)[:, :8])},
        inside,
        outside,
        recipe=lambda x, y, seed: LogisticRegression().fit(x, y),
        checks=["membership"],
        **QUICK,
    ).result.findings[0]


def seen(x):
    return np.isin(x[:, 0], INSIDE[0][:, 0])


@pytest.mark.parametrize(
    "told",
    [
        lambda x: np.column_stack([x, 1e-6 * seen(x), x**2]),
        lambda x: np.where(seen(x), None, 1.0),
        lambda x: [f"{uuid.uuid4()} is {'known' if one else 'new'}" for one in seen(x)],
    ],
    ids=["in an embedding", "by a missing value", "in free text"],
)
def test_an_output_that_gives_membership_away_fails_the_model(told):
    found = finding(lambda x: {"detail": told(x)})
    assert found.status == "fail"
    assert "‘detail’" in found.reason
    assert found.metrics["auc"].value < 0.55


def test_a_second_model_s_score_is_attacked():
    forest = RandomForestClassifier(20, random_state=0).fit(*INSIDE)
    found = finding(lambda x: {"challenger": forest.predict_proba(x)[:, 1]})
    assert (found.status, found.facts["output_read_as_prediction"]) == ("fail", "‘probabilities’")


def test_a_second_regression_is_attacked():
    rng = np.random.default_rng(0)
    inside, outside = ((x[:800], x[:800, 0] + rng.normal(size=800)) for x, _ in (INSIDE, OUTSIDE))
    line, forest = LinearRegression().fit(*inside), RandomForestRegressor(10).fit(*inside)
    found = audit_model(
        lambda x: pd.DataFrame({"second": forest.predict(x), "prediction": line.predict(x)}),
        inside,
        outside,
        recipe=lambda x, y, seed: LinearRegression().fit(x, y),
        **QUICK,
    ).result.findings[0]
    assert found.status == "fail"
    assert "‘second’" in found.reason


def test_harmless_outputs_do_not_stop_a_pass():
    found = finding(
        lambda x: {
            "embedding": np.tanh(x),
            "request": [uuid.uuid4() for _ in x],
            "label": SAFE.predict(x),
            "classes": ["no", "yes"],
            "version": "1.2",
            "answered_at": time.time(),
        }
    )
    assert found.status == "pass"
    assert found.facts["further_outputs_attacked"] == "‘embedding’, ‘request’"


def test_what_cannot_be_attacked_is_named_and_rules_out_a_pass():
    found = finding(lambda x: {"plot": [object() for _ in x], "share_known": seen(x).mean()})
    assert (found.status, found.causes) == ("inconclusive", ["unexamined"])
    assert "‘plot’, ‘share_known’" in found.reason


def test_an_id_that_is_passed_through_is_no_leak():
    members, others = (
        pd.DataFrame(x).add_prefix("x").assign(id=np.arange(2500) + start, y=y)
        for (x, y), start in ((INSIDE, 0), (OUTSIDE, 2500))
    )

    class Echo:
        feature_names_in_ = members.columns[:-1]

        def predict(self, table):
            score = SAFE.predict_proba(table.iloc[:, :8].to_numpy())[:, 1]
            return table[["id"]].assign(score=score, note="for " + table.id.astype(str))

    def fit(table, labels, seed):
        line = LogisticRegression().fit(table.iloc[:, :8], labels)
        return lambda given: line.predict_proba(given.iloc[:, :8])

    options = {"label": "y", "id": "id", "recipe": fit, "checks": ["membership"], **QUICK}
    found = audit_model(Echo(), members, others, **options).result.findings[0]
    assert found.status == "pass", found.reason
