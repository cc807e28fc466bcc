"""The evidence from the recipe: when it decides, and when it must not."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from privaudit import audit_model
from privaudit.audit.checks.membership.check import check_membership
from privaudit.audit.data.records import Records
from privaudit.audit.kinds.user import UserRecipe
from tests.support.samples import blobs, context

X, Y = blobs(1200, width=4)
NOBODY = Records(X[:0], Y[:0])


def finding(model, members=(X, Y), others=None, recipe=None, **settings):
    others = Records(*others) if others else NOBODY
    given = context(model, Records(*members), others, **{"references": 12, **settings})
    recipe = recipe and UserRecipe(recipe, given.target.task)
    return check_membership(replace(given, recipe=recipe)).finding


@pytest.fixture(scope="module")
def safe():
    return LogisticRegression().fit(X, Y)


def test_members_alone_pass_a_safe_model_and_the_report_says_what_was_not_seen(tmp_path):
    values = X[:, 0] + np.random.default_rng(0).normal(size=len(X))
    audit = audit_model(LinearRegression().fit(X, values), (X, values), checks=["all"], workers=1)
    assert [one.status for one in audit.result.findings if one.has_say] == ["pass", "pass"]
    assert "computed from the labels" in audit.save(tmp_path).read_text()


def test_members_alone_fail_a_leaky_model_also_if_its_records_were_oversampled():
    members = np.tile(X[:200], (6, 1)), np.tile(Y[:200], 6)
    assert finding(DecisionTreeClassifier().fit(*members), members).status == "fail"


def test_the_recipe_settles_what_few_non_members_leave_open(safe):
    found = finding(safe, others=blobs(100, seed=1, width=4), references=None)
    assert (found.status, found.facts["recipe_reproduces_version"]) == ("pass", True)


@pytest.mark.parametrize("members", [blobs(1200, seed=1, width=4), (X[:900], Y[:900])])
def test_other_records_than_the_version_was_trained_on_do_not_pass(safe, members):
    found = finding(safe, members)
    assert (found.status, found.facts["recipe_reproduces_version"]) == ("inconclusive", False)
    assert "--members" in found.next_step


def test_a_model_without_a_recipe_does_not_pass():
    found = finding(lambda x: 1 / (1 + np.exp(-x[:, 0])))
    assert (found.status, found.causes) == ("inconclusive", ["references"])
    assert "--recipe" in found.next_step


def test_a_recipe_that_gives_the_version_back_does_not_pass():
    leaky = DecisionTreeClassifier(min_samples_leaf=3).fit(X, Y)

    def version(x):
        return leaky.predict_proba(x) * 0.9 + 0.1 / (1 + np.exp(x[:, :1] * [1, -1]))

    found = finding(version, recipe=lambda *_: version)
    assert (found.status, found.facts["recipe_reproduces_version"]) == ("inconclusive", False)


def test_a_version_that_is_like_its_recipe_only_on_the_members_does_not_pass(safe):
    def version(x):
        return np.where(np.isin(x[:, :1], X[:, 0]), safe.predict_proba(x), 0.5)

    found = finding(version, recipe=lambda x, y, seed: LogisticRegression().fit(x, y))
    assert found.facts["recipe_reproduces_version"] is False


def test_a_leak_that_sets_in_only_at_the_full_size_does_not_pass():
    def fit(x, y, seed):
        return (DecisionTreeClassifier() if len(x) > 1150 else LogisticRegression()).fit(x, y)

    found = finding(fit(X, Y, 0), recipe=fit)
    assert (found.status, found.facts["recipe_reproduces_version"]) == ("inconclusive", True)
    assert "far better" in found.reason


@pytest.mark.parametrize("others", [None, blobs(100, seed=1, width=4)])
def test_the_recipe_does_not_excuse_a_further_output(safe, others):
    def version(x):
        return pd.DataFrame({"score": safe.predict_proba(x)[:, 1], "more": np.sin(99 * x[:, 0])})

    found = finding(
        version, others=others, recipe=lambda x, y, seed: LogisticRegression().fit(x, y)
    )
    assert found.status == "inconclusive"
    assert "‘more’" in found.reason


def test_a_memorised_rare_class_fails_with_no_non_member_of_its_own():
    def fit(x, y, seed):
        line, rare = LogisticRegression().fit(x[y < 2], y[y < 2]), x[y == 2, 0]
        return lambda x: (
            np.c_[line.predict_proba(x), 0.01 + np.isin(x[:, 0], rare)]
            / (1.01 + np.isin(x[:, :1], rare))
        )

    labels = np.where(np.arange(len(Y)) < 16, 2, Y)
    found = finding(fit(X, labels, 0), (X, labels), blobs(1200, seed=1, width=4), fit)
    assert found.status == "fail"
    assert [one.name for one in found.groups if one.standing == "exposed"] == ["2"]
