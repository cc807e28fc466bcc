"""Aims, allowances, measures and rounding, against known answers."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier

from privaudit.audit.data.records import Records
from privaudit.audit.fixing.aims import Aims
from privaudit.audit.fixing.comparison import Comparison
from privaudit.audit.fixing.confirmation import allowance, objection
from privaudit.audit.fixing.quality import Measure
from privaudit.audit.fixing.rounding import RoundedRecipe, rounding_lines, steps_for
from privaudit.audit.flavors.clone import CloneRecipe
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.policy import Policy
from privaudit.audit.schema.result import Estimate, Finding, GroupResult
from privaudit.audit.stats.intervals import Scored
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.tasks.regression import Regression
from privaudit.audit.training.recipe import Run
from tests.support.samples import blobs

TPR, BINARY = "tpr_at_fpr_0.01", Classification(("no", "yes"))


def aims_of(members, non_members, *, keeps_parts=True):
    audit = SimpleNamespace(
        policy=Policy.default(),
        members=Records(np.zeros((members, 1)), np.zeros(members)),
        non_members=SimpleNamespace(people=range(non_members)),
    )
    recipe = SimpleNamespace(is_quick=True, keeps_parts=keeps_parts, task=BINARY)
    return Aims.of(audit, recipe)


def test_a_model_at_the_aim_passes_about_nineteen_audits_in_twenty():
    aim = aims_of(16_000, 4000).figures["membership"][TPR]
    member, rng = np.arange(20_000) < 16_000, np.random.default_rng(0)
    apart = special.ndtri(aim) - special.ndtri(0.01)
    scores = (rng.normal(apart * member) for _ in range(150))
    highs = [Scored(one, member, np.arange(20_000), True).tpr(0.01, 0.04).high for one in scores]
    assert 0.9 <= np.mean(np.array(highs) <= 0.03) < 1


@given(st.integers(50, 3000), st.integers(0, 50_000), st.booleans())
def test_aims_lie_between_chance_and_the_limit_and_rise_with_the_records(members, others, keeps):
    few, many = (
        aims_of(members, count, keeps_parts=keeps).figures["membership"]
        for count in (others, 2 * others)
    )
    assert 0.01 < few[TPR] <= many[TPR] < 0.03
    assert 0.5 < few["auc"] <= many["auc"] < 0.6


def test_all_attempts_together_have_one_audit_s_chance_of_a_lucky_pass():
    chances = [stats.norm.sf(1.959964 * allowance(attempt)) for attempt in range(1, 500)]
    assert sum(chances) == pytest.approx(0.025, rel=1e-3)


def confirming(high, exposed=0.55):
    group = GroupResult(
        by="exposure",
        name="tenth",
        members=400,
        non_members=100,
        metrics={"auc": Estimate(value=exposed, low=exposed - 0.08, high=exposed + 0.08)},
    )
    found = {TPR: Estimate(value=0.02, low=0.01, high=high, limit=0.03)}
    finding = Finding(
        check="membership", title="", status="pass", reason="", metrics=found, groups=[group]
    )
    return SimpleNamespace(findings=[finding], policy=Policy.default())


def test_a_narrow_pass_confirms_only_a_first_attempt_and_exposed_records_none():
    assert objection(confirming(0.028), 1) is None
    assert "too near the limit for attempt 2" in objection(confirming(0.028), 2)
    assert objection(confirming(0.025), 3) is None
    assert "most exposed" in objection(confirming(0.025, exposed=0.75), 1)


def test_measures_are_scikit_learn_s():
    rng = np.random.default_rng(0)
    labels, chance = rng.choice(["no", "yes"], 300), rng.random(300)
    outputs, truth = np.log(np.column_stack([1 - chance, chance])), labels == "yes"
    assert Measure.of(None, BINARY)(labels, outputs) == metrics.roc_auc_score(truth, chance)
    assert Measure.of("F1", BINARY)(labels, outputs) == metrics.f1_score(truth, chance > 0.5)
    loss = Measure.of("neg-log-loss", BINARY)(labels, outputs)
    assert loss == pytest.approx(-metrics.log_loss(truth, chance))
    assert Measure.of(None, Regression())(chance, chance**2) == metrics.r2_score(chance, chance**2)
    assert Measure.of(None, Classification((0, 1, 2))).name == "balanced_accuracy"
    with pytest.raises(InputError, match="Try roc_auc"):
        Measure.of("rocauc", BINARY)
    with pytest.raises(InputError, match="cannot be taken"):
        Measure.of("roc_auc", Regression())(chance, chance)


def test_the_interval_of_a_loss_is_that_of_a_paired_mean():
    rng = np.random.default_rng(1)
    right = rng.random((2, 4000)) < [[0.9], [0.8]]
    before, after = (np.log(np.where(one[:, None], [0.1, 0.9], [0.9, 0.1])) for one in right)
    records = Records(rng.random((4000, 1)), np.full(4000, "yes"))
    value, _, high = Measure.of("accuracy", BINARY).loss(records, before, after)
    gaps = right[0] * 1.0 - right[1]
    assert value == pytest.approx(gaps.mean())
    assert high - value == pytest.approx(1.96 * stats.sem(gaps), rel=0.4)


def test_rounded_trees_have_no_threshold_between_single_values_and_the_lines_do_the_same():
    x, y = blobs(1000, width=2)
    table = pd.DataFrame({"pay": (x[:, 0] * 9000).astype(int), "size": x[:, 1], "kind": y % 2})
    records = Records(table, y)
    steps = steps_for(records)
    assert steps == {"pay": 2000, "size": 0.2}
    base = CloneRecipe(RandomForestClassifier(3), Classification((0, 1)), (0, 1), True)
    recipe = RoundedRecipe(base, steps)
    for tree in (one.tree_ for one in recipe.fit(records, Run(0)).model.estimators_):
        assert not (tree.threshold[tree.feature == 0] % 1000).any()
    exec("\n".join(rounding_lines(steps, records)), names := {"X_train": table.copy()})  # noqa: S102
    assert np.allclose(names["X_train"], recipe.as_learned(records).inputs)


def test_flattened_probabilities_are_noticed_although_the_ranking_stays():
    rng = np.random.default_rng(2)
    odds = rng.normal(0, 2, 2000)
    truth = rng.logistic(size=2000) < odds
    labels, measure = np.where(truth, "yes", "no"), Measure.of(None, BINARY)
    sharp, flat = (special.log_expit(np.column_stack([-odds, odds]) / by) for by in (1, 50))
    brier = metrics.brier_score_loss(truth, special.expit(odds))
    assert measure.beside(labels, sharp)["neg_brier_score"] == pytest.approx(-brier)
    found = Comparison(measure, Records(odds[:, None], labels), sharp, flat, "")
    assert found.loss(0.01).value == 0
    [warning] = found.warnings(0.01)
    assert "Brier score got worse" in warning
