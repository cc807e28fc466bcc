"""Every space's rungs can be trained, and its strong end learns less by heart."""

import lightgbm
import numpy as np
import pytest
import xgboost
from catboost import CatBoostClassifier
from sklearn import ensemble, linear_model, naive_bayes, neighbors, neural_network, svm, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from privaudit.audit.data.records import Records
from privaudit.audit.flavors.flavor import adapt
from privaudit.audit.flavors.reproduction import own_recipe
from privaudit.audit.kinds.declared import declared_space
from privaudit.audit.kinds.table import recipe_for
from privaudit.audit.schema.errors import InputError
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.training.recipe import Run
from tests.support.samples import blobs

X, Y = blobs(300, width=6)
RECORDS, TASK = Records(X, Y), Classification((0, 1))
MODELS = {
    "tree": tree.DecisionTreeClassifier,
    "extra trees": lambda: ensemble.ExtraTreesClassifier(10),
    "bagging": ensemble.BaggingClassifier,
    "adaboost": lambda: ensemble.AdaBoostClassifier(tree.DecisionTreeClassifier(max_depth=4)),
    "boosting": ensemble.GradientBoostingClassifier,
    "histograms": ensemble.HistGradientBoostingClassifier,
    "lightgbm": lambda: lightgbm.LGBMClassifier(verbose=-1, min_data_in_leaf=2),
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=30),
    "catboost": lambda: CatBoostClassifier(30, 0.5, verbose=0, allow_writing_files=False),
    "perceptron": lambda: neural_network.MLPClassifier(max_iter=40, learning_rate_init=0.05),
    "logistic": lambda: make_pipeline(PolynomialFeatures(4), linear_model.LogisticRegression()),
    "margin": lambda: make_pipeline(PolynomialFeatures(4), svm.LinearSVC()),
    "ridge": lambda: make_pipeline(PolynomialFeatures(4), linear_model.RidgeClassifier()),
    "nested": lambda: CalibratedClassifierCV(ensemble.RandomForestClassifier(10), cv=2),
}
BOOSTERS = {
    "bare lightgbm": lambda: lightgbm.train(
        {"objective": "binary", "verbose": -1}, lightgbm.Dataset(X, Y)
    ),
    "bare xgboost": lambda: xgboost.train({"objective": "binary:logistic"}, xgboost.DMatrix(X, Y)),
}


def recipe_of(model):
    return own_recipe(TASK.bind(adapt(model), X), RECORDS)


def accuracy(native):
    return (TASK.decided(TASK.bind(native, X)(X)) == Y).mean()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*MODELS, *BOOSTERS])
def test_the_strong_end_of_every_ladder_fits_the_members_less(name):
    model = BOOSTERS[name]() if name in BOOSTERS else MODELS[name]().fit(X, Y)
    recipe = recipe_of(model)
    for release in ("answers", "files"):
        space = recipe.space(RECORDS, release)
        for ladder in space.ladders if release == "answers" else space.ladders[:1]:
            changed = recipe.changed(space.changes(space.rung(ladder, 1)))
            assert (changed.fingerprint != recipe.fingerprint, changed.is_guess) == (True, False)
            assert accuracy(changed.fit(RECORDS, Run(0))) < accuracy(adapt(model)) - 0.03


@pytest.mark.parametrize("name", BOOSTERS)
def test_a_changed_booster_s_recipe_is_read_off_it_again(name):
    recipe = recipe_of(BOOSTERS[name]())
    space = recipe.space(RECORDS, "answers")
    changes = space.changes(space.rung(space.ladders[0], 0.1))
    first = recipe.changed(changes).fit(RECORDS, Run(3))
    second = recipe_of(first.model).changed(changes).fit(RECORDS, Run(3))
    assert np.array_equal(first.call(X), second.call(X))


def test_an_alias_that_the_model_was_given_is_the_one_that_is_changed():
    names = recipe_of(MODELS["lightgbm"]().fit(X, Y)).space(RECORDS, "answers").parameters
    assert ("min_data_in_leaf" in names, "min_child_samples" in names) == (True, False)


@pytest.mark.parametrize("model", [neighbors.KNeighborsClassifier(), naive_bayes.GaussianNB()])
def test_a_model_with_nothing_to_change_has_no_space(model):
    assert recipe_of(model.fit(X, Y)).space(RECORDS, "answers") is None


def test_a_kind_s_lines_are_a_job_s():
    lines = recipe_for("random_forest", {}, TASK).lines({"bootstrap": True, "max_depth": 4})
    assert lines == ["model:", "  params:", "    bootstrap: true", "    max_depth: 4"]


def declaring(search):
    def fit(features, labels, seed, leaf=1, depth=None, rate=0.0, kind="b"): ...

    fit.search = search
    return declared_space(fit)


def test_a_declared_range_is_walked_away_from_its_default():
    space = declaring({"leaf": (1, 400), "depth": (2, 12), "rate": (0, 1), "kind": ["a", "b"]})
    ends = [space.rung(space.ladders[0], height) for height in (0, 0.5, 1)]
    assert [list(one.values()) for one in ends] == [
        [1, 12, 0, "b"],
        [20, 7, 0.5, "b"],
        [400, 2, 1, "b"],
    ]


@pytest.mark.parametrize(
    ("search", "said"),
    [
        (["leaf"], "must be a dictionary"),
        ({"leaves": (1, 9)}, "names 'leaves'"),
        ({"leaf": (1, 2, 3)}, "a pair of two numbers"),
        ({"leaf": [[1]]}, "a list of"),
    ],
)
def test_a_wrong_declaration_is_explained(search, said):
    with pytest.raises(InputError, match=said):
        declaring(search)
