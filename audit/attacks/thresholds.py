"""Thresholds on the target's own scores: loss, confidence and modified entropy."""

from dataclasses import replace

import numpy as np

from privaudit.audit.inference.attack import Attack, Columns, Transform
from privaudit.audit.inference.evidence import Evidence
from privaudit.audit.stats.roc import Roc
from privaudit.audit.stats.tuning import Range

FEWEST_IN_CLASS = 20


def _confidence(evidence: Evidence, seed: int) -> Columns:
    # It ranks as minus the loss does, without the ties that rounding gives the loss near 0.
    return {"score": evidence.target["confidence"][:, 0], "class": evidence.classes}


def _entropy(evidence: Evidence, seed: int) -> Columns:
    return {"score": evidence.target["entropy"], "class": evidence.classes}


def _class_thresholds(columns: Columns, member: np.ndarray, seed: int) -> Transform:
    """For each class with enough records, the threshold of the best balanced accuracy."""

    def best(rows: np.ndarray) -> float:
        return Roc.of(columns["score"][rows], member[rows]).balanced_threshold

    overall = best(np.ones(len(member), bool))
    offsets = {}
    for label in np.unique(columns["class"]):
        rows = columns["class"] == label
        if min(member[rows].sum(), (~member[rows]).sum()) >= FEWEST_IN_CLASS:
            offsets[label] = best(rows) - overall

    def transform(given: Columns) -> Columns:
        labels, places = np.unique(given["class"], return_inverse=True)
        return {**given, "offset": np.array([offsets.get(label, 0.0) for label in labels])[places]}

    return transform


def _by_class(columns: Columns, class_weight: float) -> np.ndarray:
    return np.asarray(columns["score"] - class_weight * columns["offset"])


LOSS = Attack("loss", "Loss threshold", "Yeom et al. 2018", "scores", _confidence)
CONFIDENCE = Attack(
    "confidence",
    "Confidence, by class",
    "Song and Mittal 2021",
    "scores",
    _confidence,
    _class_thresholds,
    _by_class,
    {"class_weight": Range(1.0, 0.0, 1.0)},
    signal="top",
)
MODIFIED_ENTROPY = replace(
    CONFIDENCE,
    name="modified_entropy",
    title="Modified entropy, by class",
    prepare=_entropy,
    signal="entropy",
)
