"""What scikit-learn's pipelines, searches and ensembles hand to the estimators inside them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from privaudit.audit.compute.remote import anywhere, is_instance
from privaudit.audit.data.labels import positions
from privaudit.audit.models import estimators
from privaudit.audit.models.sparse import as_dense
from privaudit.audit.readings.reading import Candidates

# They give a training record other values than `transform` does.
CROSS_FITTED = {"TargetEncoder", "LeaveOneOutEncoder", "CatBoostEncoder", "NestedCVWrapper"}
CROSS_FITTED |= {"KNeighborsTransformer", "RadiusNeighborsTransformer"}
kinds_in, is_fitted = anywhere(estimators.kinds_in), anywhere(estimators.is_fitted)


@dataclass(frozen=True)
class Arrival:
    """The records on their way to a part."""

    inputs: Any
    targets: np.ndarray  # places among the `classes`, or values
    classes: tuple[Any, ...]  # as whoever hands the records over calls them
    weights: np.ndarray | None
    rows: np.ndarray  # the record that each is
    seen: float = 1.0  # about what share of the members among them the part learned from
    caveats: tuple[str, ...] = ()  # noun phrases for what it learned from, and these are not
    is_apart: bool = False  # it is fitted apart from the model, perhaps before the records' split

    @property
    def is_exact(self) -> bool:
        return self.seen == 1 and not self.caveats

    @property
    def candidates(self) -> Candidates:
        return Candidates(self.inputs, self.targets, self.weights, len(self.classes))

    def giving(self, inputs: Any) -> "Arrival":
        return replace(self, inputs=inputs)

    def only(self, rows: np.ndarray, inputs: Any = None) -> "Arrival":
        """Those of the records, perhaps with other inputs."""
        return replace(
            self,
            inputs=_safe_indexing(self.inputs, rows) if inputs is None else inputs,
            targets=self.targets[rows],
            weights=None if self.weights is None else self.weights[rows],
            rows=self.rows[rows],
        )

    def whether(self, flags: np.ndarray) -> "Arrival":
        return replace(self, targets=flags.astype(int), classes=(0, 1))

    def doubted(self, caveat: str) -> "Arrival":
        return replace(self, caveats=(*self.caveats, caveat))

    def among(self, own: tuple[Any, ...] | None) -> "Arrival":
        """The labels as places among a part's own classes, if it names them."""
        if not own or not self.classes or self.targets.ndim > 1:
            return self
        places = positions(own, self.classes)
        if (places < 0).any() and len(own) == len(self.classes):  # encoded, which keeps the order
            places = np.arange(len(own))
        return replace(self, targets=np.append(places, -1)[self.targets], classes=own)


# Each part with the records that it was trained on, or with None if those cannot be made again.
Inside = Iterator[tuple[Any, Arrival | None]]


def name_of(part: Any) -> str:
    kind = anywhere(type)(part).__name__
    return f"{'an' if kind[0] in 'AEIO' else 'a'} {kind}"


def opener_of(model: Any) -> Callable[[Any, Arrival], Inside] | None:
    """What opens the model, if it is one that hands its records on."""
    opener = next((one for kind, one in OPENERS.items() if is_instance(model, *kind)), None)
    if opener is _bagging and _is_of_trees(model):
        return None
    return opener or (_search if hasattr(model, "best_estimator_") else None)


def _pipeline(model: Any, at: Arrival) -> Inside:
    steps = [step for _, step in model.steps if not isinstance(step, str | None)]
    for step in steps[:-1]:
        yield step, at
        if not hasattr(step, "fit_resample"):
            at = at.giving(step.transform(at.inputs))
            if CROSS_FITTED & {*kinds_in(step)}:
                at = at.doubted("the cross-fitted encodings that the model was trained on")
        elif _only_drops(step):
            kept = step.sample_indices_
            at = replace(at, weights=None, seen=at.seen * min(len(kept) / (kept.max() + 1), 0.99))
        else:
            at = replace(at, weights=None).doubted(f"the rows that {name_of(step)} made")
    yield from ((step, at) for step in steps[-1:])


def _columns(model: Any, at: Arrival) -> Inside:
    for _, step, columns in model.transformers_:
        if not isinstance(step, str):
            given = _safe_indexing(at.inputs, columns, axis=1)
            yield from [(step, at.giving(given))] * (0 not in given.shape)


def _union(model: Any, at: Arrival) -> Inside:
    yield from ((step, at) for _, step in model.transformer_list if not isinstance(step, str))


def _search(model: Any, at: Arrival) -> Inside:
    yield model.best_estimator_, at
    yield from _if_fitted([model.estimator], at)


def _held(model: Any, at: Arrival) -> Inside:
    is_frozen = is_instance(model, "sklearn.frozen", "FrozenEstimator")
    yield model.estimator if is_frozen else getattr(model, "estimator_", model.estimator), at
    yield from _if_fitted([model.estimator], at)


def _elimination(model: Any, at: Arrival) -> Inside:
    yield model.estimator_, at.giving(np.asarray(as_dense(at.inputs))[:, model.support_])


def _voting(model: Any, at: Arrival) -> Inside:
    yield from ((one, at) for one in model.estimators_ if not isinstance(one, str))
    yield from _if_fitted([one for _, one in model.estimators], at)
    if hasattr(model, "final_estimator_"):  # it learned from the answers of models that are gone
        yield model.final_estimator_, None


def _calibrated(model: Any, at: Arrival) -> Inside:
    folds = model.calibrated_classifiers_
    for fold in folds:
        inner = fold.estimator if hasattr(fold, "estimator") else fold.base_estimator
        yield inner, replace(at, seen=at.seen * ((1 - 1 / len(folds)) or 1))
        scores = None
        if model.method == "isotonic":
            method = "decision_function" if hasattr(inner, "decision_function") else "predict_proba"
            scores = np.reshape(getattr(inner, method)(at.inputs), (len(at.rows), -1))
        for place, one in enumerate(reversed(fold.calibrators), 1):
            yield one, None if scores is None else at.giving(scores[:, -place])
    yield from _if_fitted([getattr(model, "estimator", None)], at)


def _against_rest(model: Any, at: Arrival) -> Inside:
    inner = model.estimators_
    for place, one in enumerate(inner):
        if at.targets.ndim > 1:
            yield one, at.whether(at.targets[:, place])
        elif hasattr(model, "code_book_"):
            yield one, at.whether(model.code_book_[at.targets, place] > 0)
        else:
            yield one, at.whether(at.targets == place + (len(inner) == 1))


def _against_one(model: Any, at: Arrival) -> Inside:
    for one, pair in zip(model.estimators_, combinations(range(len(at.classes)), 2), strict=True):
        some = at.only(np.flatnonzero(np.isin(at.targets, pair)))
        yield one, some.whether(some.targets == pair[1])


def _each_output(model: Any, at: Arrival) -> Inside:
    order = getattr(model, "order_", None)  # of a chain, whose links also take the labels before
    if getattr(model, "cv", None) is not None:
        at = at.doubted("the cross-fitted predictions that a chain was trained on")
    for place, one in enumerate(model.estimators_):
        own = replace(at, targets=at.targets[:, place if order is None else order[place]])
        if at.classes:
            own = replace(own, classes=tuple(np.asarray(one.classes_).tolist()))
        if order is not None:
            own = own.giving(np.hstack([as_dense(at.inputs), at.targets[:, order[:place]]]))
        yield one, own


def _bagging(model: Any, at: Arrival) -> Inside:
    drawn = model._max_samples / model._n_samples
    seen = 1 - np.exp(-drawn) if model.bootstrap else drawn
    at = replace(at, classes=tuple(range(len(at.classes))), seen=at.seen * float(seen))
    cells = at.inputs.tocsr() if sparse.issparse(at.inputs) else np.asarray(at.inputs)
    for one, columns in zip(model.estimators_, model.estimators_features_, strict=True):
        yield one, at.giving(cells[:, columns])


def _transformed_targets(model: Any, at: Arrival) -> Inside:
    values = at.targets.reshape(len(at.rows), -1)
    yield model.transformer_, at.giving(values)
    bent = np.asarray(model.transformer_.transform(values)).reshape(at.targets.shape)
    yield model.regressor_, replace(at, targets=bent)


def _if_fitted(templates: list[Any], at: Arrival) -> Inside:
    """An estimator that was fitted before it was handed in stays in the files as it was."""
    yield from ((one, at) for one in templates if is_fitted(one))


def _only_drops(sampler: Any) -> bool:
    kinds = ("BaseUnderSampler", "BaseCleaningSampler")
    is_under = is_instance(sampler, "imblearn.under_sampling.base", *kinds)
    return is_under and hasattr(sampler, "sample_indices_")


def _is_of_trees(bagging: Any) -> bool:
    return is_instance(bagging.estimators_[0], "sklearn.tree", "BaseDecisionTree")


OPENERS: dict[tuple[str, ...], Callable[[Any, Arrival], Inside]] = {
    ("sklearn.pipeline", "Pipeline"): _pipeline,
    ("sklearn.pipeline", "FeatureUnion"): _union,
    ("sklearn.compose", "ColumnTransformer"): _columns,
    ("sklearn.compose", "TransformedTargetRegressor"): _transformed_targets,
    ("sklearn.frozen", "FrozenEstimator"): _held,
    ("sklearn.model_selection", "FixedThresholdClassifier", "TunedThresholdClassifierCV"): _held,
    ("sklearn.feature_selection", "SelectFromModel"): _held,
    ("sklearn.feature_selection", "RFE"): _elimination,
    ("sklearn.ensemble", "VotingClassifier", "VotingRegressor"): _voting,
    ("sklearn.ensemble", "StackingClassifier", "StackingRegressor"): _voting,
    ("sklearn.ensemble", "BaggingClassifier", "BaggingRegressor"): _bagging,
    ("sklearn.calibration", "CalibratedClassifierCV"): _calibrated,
    ("sklearn.multiclass", "OneVsRestClassifier", "OutputCodeClassifier"): _against_rest,
    ("sklearn.multiclass", "OneVsOneClassifier"): _against_one,
    ("sklearn.multioutput", "MultiOutputClassifier", "MultiOutputRegressor"): _each_output,
    ("sklearn.multioutput", "ClassifierChain", "RegressorChain"): _each_output,
}
