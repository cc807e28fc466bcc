import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import sparse
from sklearn import linear_model, naive_bayes, svm
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression

from privaudit.audit.readings.reading import UnreadableError
from tests.support.readings import (
    COUNT,
    GRADES,
    LABELS,
    MEMBER,
    ROWS,
    VALUES,
    WEIGHTS,
    X,
    auc,
    fit_and_read,
    ignores_order_and_strangers,
    read,
    tells_the_share,
)

pytestmark = pytest.mark.filterwarnings("ignore")
SIZES, BOTH = np.exp(VALUES / 4), np.column_stack([VALUES, X[:, 2] + VALUES[::-1]])
WORDS = sparse.random(COUNT, 1500, 0.01, "csr", random_state=0)
CASES = {
    "logistic": (LogisticRegression(), X, LABELS, None),
    "three classes": (LogisticRegression(C=0.1), X, GRADES, None),
    "balanced": (LogisticRegression(class_weight="balanced"), X, GRADES, WEIGHTS),
    "l1": (LogisticRegression(l1_ratio=1, solver="liblinear", random_state=0), X, LABELS, None),
    "chosen": (linear_model.LogisticRegressionCV(Cs=[0.1], cv=2), X, LABELS, None),
    "squares": (linear_model.LinearRegression(), X, VALUES, None),
    "ridge": (linear_model.RidgeCV(), X, BOTH, WEIGHTS),
    "ridge for classes": (linear_model.RidgeClassifier(30), X, GRADES, None),
    "elastic net": (linear_model.ElasticNet(0.02), X, VALUES, WEIGHTS),
    "lasso for several": (linear_model.MultiTaskLasso(0.02), X, BOTH, None),
    "lars": (linear_model.LassoLars(0.01), X, VALUES, None),
    "poisson": (linear_model.PoissonRegressor(alpha=0.1), X, SIZES, None),
    "tweedie": (linear_model.TweedieRegressor(power=1.5), X, SIZES, None),
    "margin": (svm.LinearSVC(), X, LABELS, None),
    "support vectors": (svm.SVC(), X, LABELS, None),
    "gaussian": (naive_bayes.GaussianNB(), X[:, :20], LABELS, WEIGHTS),
    "bernoulli": (naive_bayes.BernoulliNB(), X, LABELS, None),
    "categorical": (naive_bayes.CategoricalNB(), np.digitize(X[:, :20], [-1, 1]), LABELS, None),
    "discriminant": (LinearDiscriminantAnalysis(), X, GRADES, None),
    "words": (LogisticRegression(), WORDS, LABELS, None),
    "counted words": (naive_bayes.MultinomialNB(), WORDS, LABELS, None),
}


@pytest.mark.parametrize(("model", "inputs", "targets", "weights"), CASES.values(), ids=CASES)
def test_each_stored_sum_is_an_equation_in_the_members(model, inputs, targets, weights):
    reading = fit_and_read(clone(model), inputs, targets, weights)
    assert auc(reading) > (0.97 if inputs is WORDS else 0.6)
    assert tells_the_share(reading)
    assert not reading.unread


def test_few_weights_give_little_away():
    assert auc(fit_and_read(LogisticRegression(), X[:, :2], LABELS)) < 0.6


@pytest.mark.parametrize("inputs", [X, WORDS])
def test_scores_ignore_the_order_of_the_rows(inputs):
    assert ignores_order_and_strangers(LogisticRegression(), inputs, LABELS)


@pytest.mark.parametrize(
    "model", [LogisticRegression(max_iter=1), linear_model.SGDClassifier(random_state=0)]
)
def test_a_solver_that_stopped_short_casts_no_doubt_on_the_members(model):
    reading = fit_and_read(model, X, LABELS)
    assert reading.share_held(MEMBER) is None
    assert reading.needs_references


def test_weights_that_the_audit_was_not_given_show():
    model = LogisticRegression().fit(X[MEMBER], LABELS[MEMBER], WEIGHTS[MEMBER])
    assert read(model, X, LABELS).share_held(MEMBER) < 0.98


def test_a_stored_covariance_tells_more_than_the_weights():
    reading = fit_and_read(LinearDiscriminantAnalysis("lsqr"), X[:, :25], LABELS)
    assert auc(reading) > 0.9
    assert 0.55 < auc(reading, stripped=True) < 0.75
    assert "covariance_" in reading.statistics


@pytest.mark.parametrize(
    ("kind", "targets", "settings"),
    [
        (sm.OLS, VALUES, {}),
        (sm.Logit, LABELS, {}),
        (sm.Probit, LABELS, {}),
        (sm.GLM, SIZES, {"family": sm.families.Gamma(sm.families.links.Log())}),
    ],
)
def test_statsmodels_keeps_its_rows_or_else_their_covariance(kind, targets, settings):
    inputs = X[:, :18]
    result = kind(targets[MEMBER], sm.add_constant(inputs[MEMBER]), **settings).fit()
    whole = read(result, inputs, targets)
    result.remove_data()
    removed = read(result, inputs, targets)
    assert auc(whole) == 1
    assert auc(removed) > auc(removed, stripped=True) + 0.1
    assert auc(whole, stripped=True) == auc(removed, stripped=True)
    assert tells_the_share(whole)
    assert tells_the_share(removed)
    assert removed.share_held(ROWS < 388) == pytest.approx(0.97)


def test_a_formula_keeps_its_rows_whatever_is_removed():
    table = pd.DataFrame({"a": X[:, 0], "b": GRADES})
    result = smf.ols("np.log(y) ~ a + C(b)", table.assign(y=SIZES)[MEMBER]).fit()
    result.remove_data()
    assert auc(read(result, table, SIZES)) == 1


def test_a_penalty_that_was_not_saved_is_refused():
    result = sm.Logit(LABELS, X[:, :3]).fit_regularized(alpha=1, disp=0)
    result.remove_data()
    with pytest.raises(UnreadableError, match="penalty"):
        read(result, X[:, :3], LABELS)
