"""The search, on models in memory."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from privaudit.audit.compute.executor import Executor
from privaudit.audit.data.records import Records
from privaudit.audit.fixing.aims import Aims
from privaudit.audit.fixing.quality import Measure
from privaudit.audit.fixing.search import Search
from privaudit.audit.fixing.trials import Trials
from privaudit.audit.flavors.reproduction import own_recipe
from privaudit.audit.kinds.user import UserRecipe
from tests.support.samples import blobs, context

TPR = "tpr_at_fpr_0.01"
MEMBERS, OTHERS = (Records(*blobs(3000, seed=seed, width=3)) for seed in (0, 1))


def audit_of(others=OTHERS):
    tree = DecisionTreeClassifier().fit(MEMBERS.inputs, MEMBERS.labels)
    return replace(context(tree, MEMBERS, others), executor=Executor(1))


def search_of(audit, recipe=None, **options):
    recipe = recipe or own_recipe(audit.target, MEMBERS)
    trials = Trials.of(audit, MEMBERS, Measure.of(None, audit.target.task), "search")
    original = trials.quality(trials.models([recipe], 2)[0])
    space, aims = recipe.space(MEMBERS, "answers"), Aims.of(audit, recipe)
    return Search(trials, recipe, space, aims, original, 0.01, **options)


def figures_of(recipe):
    audit = audit_of()
    trials = Trials.of(audit, MEMBERS, Measure.of(None, audit.target.task), "search")
    return trials.risks(trials.models([recipe], 6), learned=False)[0]["membership"]


@pytest.fixture(scope="module")
def searched():
    search = search_of(audit := audit_of(), most_trials=7)
    return audit, search, (choices := search.choices()), next(choices)


def test_it_finds_a_better_tree_within_the_aims_and_prunes_others(searched):
    _, search, _, choice = searched
    assert (len(search.tried), choice.is_complete, choice.risk <= 1) == (7, True, True)
    assert choice.quality.value > search.original.value + 0.03
    assert any(one.models < choice.models for one in search.tried)


def test_it_is_the_same_on_other_non_members_and_then_trains_nothing(searched):
    first, search, _, choice = searched
    others = Records(OTHERS.inputs + 5, 1 - OTHERS.labels)
    again = search_of(audit := replace(audit_of(others), cache=first.cache), most_trials=7)
    assert next(again.choices()).changes == choice.changes
    assert [one.summary() for one in again.tried] == [one.summary() for one in search.tried]
    assert audit.references["trained"] == 0


def test_a_further_choice_is_safer(searched):
    *_, choices, first = searched
    assert next(choices).risk < first.risk


def test_a_trial_finds_a_known_leak_and_none_where_there_is_none():
    audit = audit_of()
    assert figures_of(own_recipe(audit.target, MEMBERS))["auc"] > 0.7

    def of_strangers(features, labels, seed):
        return DecisionTreeClassifier(random_state=seed).fit(*blobs(500, seed=seed, width=3))

    found = figures_of(UserRecipe(of_strangers, audit.target.task))
    assert found["auc"] == pytest.approx(0.5, abs=0.025)
    assert max(found["group_auc"], found["exposed_auc"]) < 0.56


def test_a_model_that_learns_only_a_few_outliers_by_heart_is_too_risky():
    class Sparing:
        def __init__(self, features, labels):
            self.known = {*features[features[:, 0] > np.quantile(MEMBERS.inputs[:, 0], 0.985), 0]}
            self.labels = dict(zip(features[:, 0], labels, strict=True))

        def __call__(self, features):
            own = [abs(self.labels[x] - 0.01) if x in self.known else 0.5 for x in features[:, 0]]
            return np.column_stack([1 - np.array(own), own])

    audit = audit_of()
    recipe = UserRecipe(lambda features, labels, seed: Sparing(features, labels), audit.target.task)
    found = figures_of(recipe)
    assert (found["auc"] < 0.53, found[TPR] < 0.03, found["exposed_auc"] > 0.85) == (True,) * 3
    aims = Aims.of(audit, recipe)
    assert not aims.allow({"membership": {"exposed_auc": found["exposed_auc"]}})


def test_parameters_that_break_the_training_only_fail_their_trial():
    def fit(features, labels, seed, leaf=1):
        if 15 < leaf < 40:
            raise ValueError("no")
        return DecisionTreeClassifier(min_samples_leaf=leaf).fit(features, labels)

    fit.search = {"leaf": (1, 700)}
    audit = audit_of()
    search = search_of(audit, UserRecipe(fit, audit.target.task), most_trials=4)
    assert next(search.choices()).changes["leaf"] > 40
    assert search.tried[0].summary().state == "failed"


def test_no_trial_starts_after_the_timeout():
    search = search_of(audit_of(), timeout=1e-9)
    next(search.choices(), None)
    assert (search.timed_out, len(search.tried)) == (True, len(search.space.ladders))


def test_a_large_leaf_is_worth_more_on_four_fifths_than_on_halves(searched):
    _, search, *_ = searched
    recipe, trials = search.recipe.changed({"min_samples_leaf": 800}), search.trials
    [whole] = trials.nearly_whole([recipe])
    assert trials.quality(trials.models([recipe], 2)[0]).value == pytest.approx(0.5, abs=0.02)
    assert whole.value > 0.55
