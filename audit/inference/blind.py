"""The blind twin: the learned attack's learner, given everything except the target."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from privaudit.audit.inference.evidence import COMMONEST, Evidence, mean_where
from privaudit.audit.inference.scoring import MOST_TO_FIT, Truth, cross_fitted
from privaudit.audit.stats.intervals import Scored

ALPHA = 0.02
MOST_PRODUCTS = 150


def blind_scores(evidence: Evidence, truth: Truth, seed: int) -> np.ndarray:
    features, drift = list[np.ndarray](), []
    if evidence.reference_count >= 2:
        signal = np.arcsinh(evidence.references["confidence"][:, :, 0])
        outside = mean_where(signal, ~evidence.inside)
        if evidence.inside.any():
            inside = mean_where(signal, evidence.inside)
            features += [inside, outside, inside - outside]
        else:  # in a test of forgetting
            features += [outside, signal.std(axis=1)]
        drift = _feature_times_error(evidence)
    columns = {
        "smooth": np.column_stack([evidence.plain, *features, *drift]),
        "rough": np.column_stack([*_without_one_hot(evidence.plain), *features]),
    }
    return cross_fitted(columns, truth, MOST_TO_FIT, seed)


def _without_one_hot(plain: np.ndarray) -> Iterator[np.ndarray]:
    """The columns, with each run of flags that exclude each other as one, as a text would be.

    Trees take time for every column, and find as much in the category's rank.
    """
    is_flag, run = ((plain == 0) | (plain == 1)).all(axis=0), list[int]()
    taken = np.zeros(len(plain), bool)
    for place in range(plain.shape[1]):
        flags = plain[:, place] == 1
        if run and (not is_flag[place] or (taken & flags).any() or len(run) == COMMONEST):
            yield _ranks(plain[:, run])
            run, taken = [], np.zeros(len(plain), bool)
        if is_flag[place] and place < plain.shape[1] - 1:  # the last is the label
            run.append(place)
            taken |= flags
        else:
            yield plain[:, place]
    if run:
        yield _ranks(plain[:, run])


def _ranks(flags: np.ndarray) -> np.ndarray:
    """Which flag is set, counted from the rarest."""
    return np.asarray(flags @ (flags.sum(axis=0).argsort().argsort() + 1).astype(np.float32))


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
