"""Models that learn from another's answers: probabilities by class, or values."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, QuantileTransformer

from privaudit.audit.data import images
from privaudit.audit.data.records import Inputs, Records, in_memory
from privaudit.audit.training.encoding import encoder
from privaudit.audit.training.recipe import Run

Student = Callable[[Inputs], np.ndarray]  # gives each record's class, or value
Family = Callable[[Records, np.ndarray, Run], Student]
LIKELIEST, STEPS, BINS = 3, 600, 255


def families(records: Records, answers: np.ndarray) -> dict[str, Family]:
    if images.axes(records.inputs) and answers.ndim > 1:
        return {"a LeNet": lenet}
    if _is_text(records.inputs) or len(records) * 3 < records.inputs.size / len(records):
        return {"a linear model": _line}
    return {"a linear model": _line, "boosted trees": _trees}


def lenet(records: Records, answers: np.ndarray, run: Run) -> Student:
    from privaudit.audit.training.small import classifier_of

    classify = classifier_of(records.inputs, answers, run, STEPS)
    return lambda inputs: np.asarray(classify(inputs).argmax(axis=1))


def _line(records: Records, answers: np.ndarray, run: Run) -> Student:
    if answers.ndim == 1:
        return _fitted(linear_model.Ridge(1e-3), records, answers)
    certain = answers.max(axis=1).min() > 0.999 and not _is_text(records.inputs)
    model = linear_model.LogisticRegression(C=1 if certain else 100, max_iter=200)
    return _fitted(model, records, answers)


def _trees(records: Records, answers: np.ndarray, run: Run) -> Student:
    kind = (
        ensemble.HistGradientBoostingRegressor
        if answers.ndim == 1
        else ensemble.HistGradientBoostingClassifier
    )
    rounds = 100 if answers.ndim == 1 else max(min(100, 400 // answers.shape[1]), 10)
    model = kind(max_iter=rounds, min_samples_leaf=5, early_stopping=False, random_state=run.seed)
    if run.short:  # it agrees within about a point of the full one
        model.set_params(max_iter=rounds * 2 // 5, learning_rate=0.25, max_leaf_nodes=16)
    # Given weights, the trees take longer to find their own bins than to grow.
    bins = QuantileTransformer(n_quantiles=BINS), FunctionTransformer(_bin_numbers)
    return _fitted(model, records, answers, *bins)


def _bin_numbers(ranks: np.ndarray) -> np.ndarray:
    return np.asarray(np.round(ranks * (BINS - 1)))


def _fitted(model: Any, records: Records, answers: np.ndarray, *steps: Any) -> Student:
    """A soft answer is taught as one row for each likely class, weighted by its probability."""
    text = _is_text(records.inputs)
    encode = make_pipeline(
        TfidfVectorizer(token_pattern=r"\S+")
        if text
        else encoder(records, scaled=True, one_hot=True, keep_rare=True),
        *steps,
    )

    def given(inputs: Any) -> Any:
        return inputs.iloc[:, 0].fillna("") if text else in_memory(inputs)

    with warnings.catch_warnings(action="ignore"):
        numbers = encode.fit_transform(given(records.inputs))
        if answers.ndim == 1:
            model.fit(numbers, answers)
        else:
            least = np.sort(answers, axis=1)[:, -LIKELIEST:][:, :1]
            rows, classes = np.nonzero((answers >= least) & (answers > 1e-3))
            if len(set(classes)) == 1:
                return lambda inputs: np.full(len(inputs), classes[0])
            model.fit(numbers[rows], classes, sample_weight=answers[rows, classes])
    return lambda inputs: np.asarray(model.predict(encode.transform(given(inputs))))


def _is_text(inputs: Inputs) -> bool:
    kinds = list(map(str, inputs.dtypes)) if isinstance(inputs, pd.DataFrame) else []
    return kinds in (["str"], ["object"])
