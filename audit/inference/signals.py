"""What one model's answers say about each record. Target and references are measured alike.

Every signal is an array with a row for each record:

confidence  log p(label) - log p(any other), on the record and then on each fixed view of it
margin      positive if the model is right, by how much
entropy     minus the log of Song and Mittal's modified entropy
top         the three largest probabilities
posterior   the log-probability of every class
residual    a regression's error, with its sign
gradients   norms from inside a network
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from privaudit.audit.data import images
from privaudit.audit.data.records import Records
from privaudit.audit.inference.noise import answers_right, robustness
from privaudit.audit.tasks.predictor import Predictor

Signals = dict[str, np.ndarray]
VERSION = 1  # part of the cache key: raise it when a signal changes
MOST_CLASSES_KEPT = 200
NOISY_COPIES = 6


@dataclass(frozen=True)
class Access:
    """What the attacker sees of a model."""

    labels_only: bool = False
    gradients: bool = False


def measure(model: Predictor, records: Records, access: Access) -> Signals:
    if model.native.language is not None:
        signals = _of_texts(model, records)
    elif model.task.is_regression:
        signals = _of_values(model(records.inputs), model.task.targets(records.labels))
    elif access.labels_only:
        signals = _of_labels(model, records)
    else:
        signals = _of_scores(model, records)
    if access.gradients and model.native.network is not None:
        from privaudit.audit.inference.gradients import gradient_norms

        signals["gradients"] = gradient_norms(model, records)
    return {name: values.astype(np.float32) for name, values in signals.items()}


def confidence(log_p: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Never formed from 1 - p, which rounds to 0 just where members and others differ most."""
    own, others = _own_and_others(log_p, classes)
    return np.asarray(own - special.logsumexp(others, axis=1))


def closeness(residual: np.ndarray) -> np.ndarray:
    """A regression is "right" within a third of the spread of the true values."""
    return np.asarray(-np.log(3 * np.abs(residual) + 1e-4))


def top_three(log_p: np.ndarray) -> np.ndarray:
    top = np.exp(-np.sort(-log_p, axis=1)[:, :3])
    return np.pad(top, ((0, 0), (0, 3 - top.shape[1])))


def _of_scores(model: Predictor, records: Records) -> Signals:
    classes, log_p = model.task.positions(records.labels), model(records.inputs)
    views = [confidence(log_p, classes)]
    for view in images.VIEWS if images.axes(records.inputs) else ():
        views.append(confidence(model(images.viewed(records.inputs, view)), classes))

    own, others = _own_and_others(log_p, classes)
    wrong = np.exp(others)
    entropy = -special.expit(-views[0]) * special.log_expit(views[0])
    entropy -= (wrong * np.log1p(-np.minimum(wrong, 1 - 1e-16))).sum(axis=1)
    signals = {
        "confidence": np.column_stack(views),
        "margin": own - others.max(axis=1),
        "entropy": -np.log(np.maximum(entropy, 1e-300)),
        "top": top_three(log_p),
    }
    return signals if log_p.shape[1] > MOST_CLASSES_KEPT else {**signals, "posterior": log_p}


def _of_labels(model: Predictor, records: Records) -> Signals:
    """Without scores, confidence is how well the right answer survives noise."""
    margin = np.where(answers_right(model, records.inputs, records.labels), 1.0, -1.0)
    shares = robustness(model, records, NOISY_COPIES)
    smoothed = special.logit((shares * NOISY_COPIES + 0.5) / (NOISY_COPIES + 1))
    return {
        "confidence": np.column_stack([margin + smoothed.mean(axis=1), smoothed]),
        "margin": margin,
    }


def _of_values(values: np.ndarray, truth: np.ndarray) -> Signals:
    residual = (values - truth) / (truth.std() or 1.0)
    close = closeness(residual)
    return {"confidence": close[:, None], "margin": close, "residual": residual}


def _of_texts(model: Predictor, records: Records) -> Signals:
    """In place of views: the loss, and Min-K% and Min-K%++ at a fifth of the tokens."""
    from privaudit.audit.data.texts import texts_of
    from privaudit.audit.tasks.language import of_tokens

    assert model.native.language is not None
    found = of_tokens(model.native.language.score(texts_of(records.inputs)))
    views = np.column_stack([-found["loss"], found["min_k"][:, 0], found["min_k_plus"][:, 0]])
    return {"confidence": views, "margin": -found["loss"]}


def _own_and_others(log_p: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, others = np.arange(len(classes)), log_p.copy()
    others[rows, classes] = -np.inf
    return log_p[rows, classes], others
