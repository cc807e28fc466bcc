"""Models that are made of others. Each holds a tree that has memorised what it was given."""

from functools import cache

import numpy as np
import pandas as pd
from imblearn.pipeline import make_pipeline as with_samplers
from imblearn.under_sampling import RandomUnderSampler
from sklearn import compose, ensemble, multiclass, multioutput
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from privaudit.audit.data.records import Records
from privaudit.audit.flavors.flavor import adapt
from privaudit.audit.tasks.inferring import infer_task
from tests.support.samples import blobs

SIZE = 300  # of the members, who come first, and of each of two sets that no model saw
_x, _y = blobs(3 * SIZE, 3, width=5)
X = pd.DataFrame(_x.astype(float), columns=list("abcde"))
_noise = np.random.default_rng(0).normal(size=len(X))
LABELS = {
    "classes": np.array(["low", "middle", "high"], object)[_y],
    "two": np.array(["no", "yes"], object)[_y % 2],
    "values": np.exp(_x[:, 0] + _noise),
    "several": np.column_stack([_y == 0, _x[:, 0] + _noise > 0]).astype(int),
}


def tree():
    return DecisionTreeClassifier(random_state=0)


def scaled():
    return make_pipeline(StandardScaler(), tree())


class Renumbering(ClassifierMixin, BaseEstimator):
    """Someone's own estimator, which numbers the classes backwards."""

    def fit(self, x, y):
        self.classes_, places = np.unique(y, return_inverse=True)
        self.scaler_ = StandardScaler().fit(x)
        self.tree_ = tree().fit(self.scaler_.transform(x), places.max() - places)
        return self

    def predict_proba(self, x):
        return self.tree_.predict_proba(self.scaler_.transform(x))[:, ::-1]


def on_logarithms(x, y):
    inner = DecisionTreeRegressor(random_state=0).fit(2 * x, np.log1p(y))
    return lambda table: np.expm1(inner.predict(2 * table))


def labels_only(x, y):
    inner = tree().fit(x[["b", "a"]], y)
    return lambda table: inner.predict(table[["b", "a"]])


def in_batches(x, y):
    inner = scaled().fit(x, y)
    return lambda t: np.vstack([inner.predict_proba(t[n : n + 100]) for n in range(0, len(t), 100)])


_columns = compose.make_column_transformer((MinMaxScaler(), ["a", "c"]), remainder="passthrough")
_union = make_union(StandardScaler(), FunctionTransformer(np.abs))
_both = [("one", scaled()), ("other", tree())]
_logged = compose.TransformedTargetRegressor(
    DecisionTreeRegressor(random_state=0), func=np.log, inverse_func=np.exp
)
# The labels that each learns, and the function that fits it.
WHOLE = {
    "pipeline": ("classes", make_pipeline(_columns, _union, tree()).fit),
    "search": ("classes", GridSearchCV(scaled(), {"standardscaler__with_std": [True]}, cv=2).fit),
    "voting": ("classes", ensemble.VotingClassifier(_both, voting="soft").fit),
    "stacking": ("classes", ensemble.StackingClassifier(_both, cv=2).fit),
    "calibrated": ("two", CalibratedClassifierCV(tree(), cv=2, ensemble=False).fit),
    "frozen": ("two", lambda x, y: FrozenEstimator(tree().fit(x, y))),
    "elimination": ("two", RFE(tree(), n_features_to_select=3).fit),
    "against rest": ("classes", multiclass.OneVsRestClassifier(tree()).fit),
    "against rest of two": ("two", multiclass.OneVsRestClassifier(tree()).fit),
    "against one": ("classes", multiclass.OneVsOneClassifier(tree()).fit),
    "each output": ("several", multioutput.MultiOutputClassifier(tree()).fit),
    "chain": ("several", multioutput.ClassifierChain(tree(), order=[1, 0]).fit),
    "transformed targets": ("values", _logged.fit),
    "own estimator": ("classes", Renumbering().fit),
    "own last step": ("classes", make_pipeline(MinMaxScaler(), Renumbering()).fit),
    "function of logarithms": ("values", on_logarithms),
    "function of labels": ("classes", labels_only),
    "function in batches": ("classes", in_batches),
}
# Their trees saw only some of the members.
PARTIAL = {
    "folds": ("classes", CalibratedClassifierCV(tree(), cv=3, method="isotonic").fit),
    "sampler": ("two", with_samplers(RandomUnderSampler(random_state=0), tree()).fit),
    "bagging": ("two", ensemble.BaggingClassifier(scaled(), 3, max_features=4, random_state=0).fit),
}
COMPOSITES = WHOLE | PARTIAL


def records(kind, start, end):
    return Records(X[start:end].reset_index(drop=True), LABELS[kind][start:end])


def bound(model, kind, **options):
    labels = LABELS[kind]
    native, task, _ = infer_task(adapt(model), X, labels, truth=labels, **options)
    return task.bind(native, X)


@cache
def fitted(name):
    """The model, ready to answer, and the kind of its labels."""
    kind, fit = COMPOSITES[name]
    return bound(fit(X[:SIZE], LABELS[kind][:SIZE]), kind), kind
