"""An average hides nobody: classes and sensitive groups, however small."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression

from benchmarks.simulation import Leak, simulate
from privaudit import audit_model
from privaudit.audit.checks.membership.pool import Pool
from privaudit.audit.data.records import Records
from privaudit.audit.inference.groupings import groupings_of
from privaudit.audit.tasks.regression import Regression
from tests.support.samples import QUICK

COLUMNS = [f"x{number}" for number in range(6)]


def table(size, rare=0, seed=0):
    """Two classes far apart, and a rare one that nothing but memory can tell from them."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=size)
    features = rng.normal(size=(size, 6)) + 8 * labels[:, None]
    names = np.array(["a", "b"], dtype=object)[labels]
    names[:rare] = "rare"
    return pd.DataFrame(features, columns=COLUMNS).assign(y=names)


def forest(members):
    return RandomForestClassifier(15, random_state=0).fit(members[COLUMNS], members.y)


def finding(model, members, others, **options):
    options = {"label": "y", "checks": ["membership"], **QUICK, **options}
    return audit_model(model, members, others, **options).result.findings[0]


def group(found, name):
    return next(one for one in found.groups if one.name == name)


MEMBERS, OTHERS = table(2500, 15), table(2500, 15, seed=1)


def test_a_memorised_rare_class_fails_the_model_unless_the_limit_is_off():
    found = finding(forest(MEMBERS), MEMBERS, OTHERS)
    assert (found.status, found.metrics["auc"].status) == ("fail", "pass")
    assert "class “rare”" in found.reason
    assert found.metrics["group_auc"].low > 0.7 == found.metrics["group_auc"].limit
    off = finding(forest(MEMBERS), MEMBERS, OTHERS, policy={"membership": {"group_auc": None}})
    assert off.status != "fail"
    assert off.metrics["group_auc"].limit is None
    assert group(off, "rare").metrics["auc"].low > 0.7


def test_a_memorised_class_too_small_to_fail_rules_out_a_pass():
    members, others = table(2500, 8), table(2500, 8, seed=1)
    found = finding(forest(members), members, others)
    assert (found.status, group(found, "rare").standing) == ("inconclusive", "suspect")
    assert "class “rare”" in found.reason


def test_a_memorised_class_without_non_members_rules_out_a_pass():
    members = table(2500, 25)
    found = finding(forest(members), members, table(2500, seed=1))
    assert (found.status, group(found, "rare").members) == ("inconclusive", 25)
    assert group(found, "rare").standing == "exposed_in_references"


def test_a_class_whose_members_are_also_among_the_non_members_rules_out_a_pass():
    found = finding(forest(MEMBERS), MEMBERS, pd.concat([OTHERS[15:], MEMBERS[:15]]))
    assert (found.status, found.causes[0]) == ("inconclusive", "records")
    assert (group(found, "rare").members, group(found, "rare").members_left_out) == (0, 15)


def test_a_safe_model_passes_with_every_tiny_class_and_group_named():
    rng, members, others = np.random.default_rng(0), table(2500, 2), table(2500, seed=1)
    shares = np.arange(1.0, 61) ** -1.5
    for side in (members, others):
        side[COLUMNS] += rng.normal(0, 12, (2500, 6))  # so that the classes overlap
        side["site"] = rng.choice([f"s{n}" for n in range(60)], 2500, p=shares / shares.sum())
    members.loc[5:8, "site"] = "members only"
    model = LogisticRegression(C=0.01).fit(members[COLUMNS], members.y)
    found = finding(model, members, others, sensitive=["site"])
    assert found.status == "pass"
    sites = {one.name: one.members for one in found.groups if one.by == "site" and one.members}
    assert sites == members.site.value_counts().to_dict()
    assert (group(found, "rare").members, group(found, "rare").standing) == (2, "too_small")
    assert any("too small to test" in one and "class “rare”" in one for one in found.warnings)


@pytest.mark.parametrize("answers", ["values", "labels"])
def test_a_memorised_group_is_found_in_a_regression_and_behind_labels(answers):
    rng = np.random.default_rng(0)
    members, others = (
        side.assign(clinic=np.where(side.index < 20, 77, rng.integers(40, size=1000)))
        for side in (table(1000), table(1000, seed=1))
    )
    for side in (members, others):
        odd = side.clinic == 77
        side["y"] = side.x0 + 9 * odd if answers == "values" else ((side.x0 > 4) ^ odd) * 1

    def fit(features, labels, seed):
        """A line, which knows by heart the records of one clinic."""
        family = LinearRegression if answers == "values" else LogisticRegression
        line = family().fit(features[COLUMNS], labels)
        known = pd.Series(labels, features.x0)[(features.clinic == 77).to_numpy()]

        def predict(x):
            usual = pd.Series(line.predict(x[COLUMNS]), x.index)
            return x.x0.map(known).fillna(usual).to_numpy(labels.dtype)

        return predict

    model = fit(members, members.y.to_numpy(), 0)
    found = finding(model, members, others, sensitive=["clinic"], recipe=fit)
    assert found.status == "fail"
    assert group(found, "77").standing == "exposed"


@pytest.mark.parametrize("classes", [("a", "b", "rare"), ("a", "rare")])
def test_a_class_of_two_members_gives_a_verdict(classes):
    members, others = (side[side.y.isin(classes)] for side in (table(3000, 2), table(3000, seed=1)))

    def fit(features, labels, seed):
        return LogisticRegression(C=0.01).fit(features, labels)

    found = finding(fit(members[COLUMNS], members.y, 0), members, others, recipe=fit, references=16)
    assert found.status in ("pass", "inconclusive")
    assert "auc" in found.metrics
    assert group(found, "rare").members == 2


def test_a_sign_of_swapped_files_does_not_hide_an_exposed_class():
    model, known = forest(MEMBERS), OTHERS.x0[15:]

    def surer_of_outsiders(x):
        shares = model.predict_proba(x)
        return np.where(x.x0.isin(known).to_numpy()[:, None], shares, 0.7 * shares + 0.1)

    def fit(features, labels, seed):
        return forest(features.assign(y=labels))

    found = finding(surer_of_outsiders, MEMBERS, OTHERS, recipe=fit)
    assert found.status == "fail"
    assert found.reason.startswith("Within the class “rare”")


def test_sampling_keeps_every_record_of_a_small_group():
    context = simulate(Leak(0.0), 500, 20_000, 0)
    members, others = (
        replace(side, groups={"site": np.where(np.arange(len(side)) < 30, "small", "large")})
        for side in (context.members, context.non_members)
    )
    pool = Pool.of(replace(context, members=members, non_members=others))
    assert pool.groupings[1].counts()[1] == 60
    assert (pool.truth.known & ~pool.truth.member).sum() == 5000


@pytest.mark.parametrize("size", [5, 500])
def test_values_that_name_single_people_stay_out_of_the_result(size):
    values = np.array([*(f"{n}@mail.org" for n in range(size)), *["shared"] * 12, None])
    records = Records(np.arange(len(values))[:, None], np.zeros(len(values)), groups={"e": values})
    (grouping,) = groupings_of([records], Regression())
    assert dict(zip(grouping.names, grouping.counts(), strict=True)) == {
        "(all others)": size,
        "shared": 12,
        "(no value)": 1,
    }
