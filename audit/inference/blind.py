"""The blind twin: the learned attack's learner, given everything except the target."""

import numpy as np
from scipy import special

from privaudit.audit.inference.evidence import Evidence, mean_where
from privaudit.audit.inference.scoring import MOST_TO_FIT, Truth, cross_fitted
from privaudit.audit.stats.intervals import Scored

ALPHA = 0.02
MOST_PRODUCTS = 150


def blind_scores(evidence: Evidence, truth: Truth, seed: int) -> np.ndarray:
    features, drift = [evidence.plain], []
    if evidence.reference_count >= 2:
        signal = np.arcsinh(evidence.references["confidence"][:, :, 0])
        outside = mean_where(signal, ~evidence.inside)
        if evidence.inside.any():
            inside = mean_where(signal, evidence.inside)
            features += [inside, outside, inside - outside]
        else:  # in a test of forgetting
            features += [outside, signal.std(axis=1)]
        drift = _feature_times_error(evidence)
    columns = {"smooth": np.column_stack([*features, *drift]), "rough": np.column_stack(features)}
    return cross_fitted(columns, truth, MOST_TO_FIT, seed)


def _feature_times_error(evidence: Evidence) -> list[np.ndarray]:
    """Products whose means differ if the label depends on the features differently in each set.

    The target has learned the members' way, which an attack would mistake for a leak.
    """
    signals, classes = evidence.references, evidence.classes
    if "errors" in signals:  # of several labels
        errors = np.arcsinh(signals["errors"].mean(axis=1))
    elif "residual" in signals:
        errors = np.arcsinh(signals["residual"].mean(axis=1, keepdims=True))
    elif classes.max() <= 1 or "posterior" not in signals:
        doubt = special.expit(-signals["confidence"][:, :, 0]).mean(axis=1, keepdims=True)
        errors = doubt * np.where(classes == 0, -1, 1).astype(np.float32)[:, None]
    else:
        errors = -np.exp(signals["posterior"]).mean(axis=1)
        errors[np.arange(len(classes)), classes] += 1
    plain = evidence.plain[:, :-1]
    centred = np.nan_to_num(plain - np.nan_to_num(plain).mean(axis=0))
    largest = np.argsort(-np.abs(errors).sum(axis=0))[: max(MOST_PRODUCTS // plain.shape[1], 1)]
    return [centred * errors[:, [column]] for column in largest]


def beats_chance(blind: Scored) -> bool:
    """Whether the blind twin tells the sets apart, overall or for a few records that stand out."""
    tail = blind.tpr(0.01, ALPHA)
    return blind.auc(ALPHA).low > 0.5 or (tail is not None and tail.low > 0.01)
