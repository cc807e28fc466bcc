"""Finding the fitted parts of a model. The contract tests take these models through the check."""

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as with_samplers
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    QuantileTransformer,
    StandardScaler,
    TargetEncoder,
)
from sklearn.tree import DecisionTreeClassifier

from privaudit.audit.data.records import Records
from privaudit.audit.flavors.flavor import adapt
from privaudit.audit.flavors.reach import reach
from privaudit.audit.kinds.estimators import TableRecipe
from privaudit.audit.readings.reading import Attacker
from privaudit.audit.readings.summaries import KeptValues, Moments
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.training.recipe import Run
from privaudit.audit.training.sharded import ShardedRecipe
from tests.audit.flavors.composites import (
    COMPOSITES,
    LABELS,
    SIZE,
    WHOLE,
    X,
    bound,
    fitted,
    records,
    tree,
)

MEMBER = np.arange(2 * SIZE) < SIZE
EVERYONE = Attacker(np.arange(2 * SIZE), 0.5)
MEMBERS = X[:SIZE], LABELS["two"][:SIZE]


def read(target, some, **more):
    """The sum of the scores, the lowest share that is told, and all that is unread."""
    reached = reach(target, some, **more)
    scores = sum(one.columns(EVERYONE)[:, 0] for one in reached.readings)
    shares = {one.share_held(MEMBER) for one in reached.readings} - {None}
    unread = [*reached.unread, *(name for one in reached.readings for name in one.unread)]
    return scores, min(shares, default=None), unread


@pytest.mark.parametrize("name", COMPOSITES)
def test_each_part_meets_the_records_and_labels_that_it_learned(name):
    target, kind = fitted(name)
    scores, share, unread = read(target, records(kind, 0, 2 * SIZE))
    assert not unread
    assert roc_auc_score(MEMBER, scores) > 0.6
    # A tree's counts add up only with the right inputs and labels.
    assert share == (pytest.approx(1) if name in WHOLE else None)


def test_classes_that_the_audit_lists_in_another_order_keep_their_places():
    model = tree().fit(X[:SIZE], LABELS["classes"][:SIZE])
    target = bound(model, "classes", classes=["middle", "low", "high"])
    assert read(target, records("classes", 0, 2 * SIZE))[1] == pytest.approx(1)


def test_each_shard_meets_its_own_people():
    some, task = records("two", 0, 2 * SIZE), Classification(("no", "yes"))
    recipe = ShardedRecipe(TableRecipe("decision_tree", {}, task), 3, 1, seed=0)
    target = task.bind(recipe.fit(some.take(MEMBER), Run(0)), some.inputs)
    assert read(target, some, recipe=recipe)[1:] == (pytest.approx(1), [])
    assert read(target, some)[1:] == (None, [])


def holding(spare):
    inner = tree().fit(*MEMBERS)
    return lambda table: inner.predict_proba(table) if len(table) else spare


def with_spare():
    model = tree().fit(*MEMBERS)
    model.baseline = LogisticRegression().fit(*MEMBERS)
    return model


class Jittered(DecisionTreeClassifier):
    def fit(self, x, y):
        return super().fit(x + 0.01, y)


UNREAD = {
    "a LogisticRegression that its answers": lambda: holding(LogisticRegression().fit(*MEMBERS)),
    "a LogisticRegression that its answers do": with_spare,
    "tables and numbers": lambda: holding(dict(enumerate(X.a[:SIZE]))),
    "the tables and numbers": lambda: holding(X[:SIZE].to_csv().encode()),
    "a QuantileTransformer": lambda: make_pipeline(
        QuantileTransformer(n_quantiles=SIZE), tree()
    ).fit(*MEMBERS),
    "the rows that a SMOTE made": lambda: with_samplers(SMOTE(random_state=0), tree()).fit(
        *MEMBERS
    ),
    "cross-fitted": lambda: make_pipeline(
        FunctionTransformer(np.sign), TargetEncoder(), tree()
    ).fit(*MEMBERS),
    "the code of a Jittered": lambda: Jittered(random_state=0).fit(*MEMBERS),
}


@pytest.mark.parametrize("words", UNREAD)
def test_what_is_not_read_is_named_and_the_rest_is_still_read(words):
    scores, _, unread = read(bound(UNREAD[words](), "two"), records("two", 0, 2 * SIZE))
    assert any(words in one for one in unread)
    assert np.ptp(scores) > 0


def test_a_part_that_breaks_as_it_is_read_is_unread():
    model = make_pipeline(StandardScaler(), tree()).fit(np.tile(MEMBERS[0], 9), MEMBERS[1])
    some = Records(np.tile(X[: 2 * SIZE], 9), LABELS["two"][: 2 * SIZE])
    reached = reach(Classification(("no", "yes")).bind(adapt(model), some.inputs), some)
    model[0].mean_ = np.zeros(2)
    assert all(np.isfinite(one.columns(EVERYONE)).all() for one in reached.readings)
    assert [one.unread for one in reached.readings] == [(), ("a StandardScaler",)]


def test_an_isotonic_calibration_points_to_the_records_at_its_steps():
    model = CalibratedClassifierCV(LogisticRegression(), cv=3, method="isotonic").fit(*MEMBERS)
    reached = reach(bound(model, "two"), records("two", 0, 2 * SIZE))
    steps = [one for one in reached.readings if isinstance(one.reading, KeptValues)]
    found = sum(one.columns(EVERYONE)[:, 0] for one in steps) > 0
    assert found[MEMBER].sum() > 15
    assert found[~MEMBER].sum() <= 1


def test_wide_scalers_give_away_their_records_and_no_others():
    wide = np.random.default_rng(0).normal(size=(3 * SIZE, 100))
    ends = MinMaxScaler().fit(wide[:SIZE])
    for start, low, high in ((0, 0.65, 1), (SIZE, 0.42, 0.58)):
        some = wide[start : start + 2 * SIZE]
        extremes = KeptValues("", some, np.array([ends.data_min_, ends.data_max_]))
        for reading in (Moments(StandardScaler().fit(wide[:SIZE]), some), extremes):
            assert low < roc_auc_score(MEMBER, reading.columns(EVERYONE)[:, 0]) < high


def test_a_scaler_vouches_only_for_the_records_that_it_saw():
    moments = Moments(StandardScaler().fit(X[:SIZE]), X[: 2 * SIZE])
    assert moments.share_held(MEMBER) == 1
    assert moments.share_held(np.arange(2 * SIZE) < 0.97 * SIZE) == pytest.approx(0.97)
    assert moments.share_held(~MEMBER) is None
    assert moments.share_held(np.roll(MEMBER, 6)) is None
