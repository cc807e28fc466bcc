"""Folds that keep a person's records together and spread members evenly."""

from typing import NamedTuple

import numpy as np

FOLDS = 5


class Fold(NamedTuple):
    """Row numbers: a scorer is fitted on `fit`, tuned on `tune` and judged on `test`."""

    fit: np.ndarray
    tune: np.ndarray
    test: np.ndarray


def assign_folds(
    member: np.ndarray, person: np.ndarray, seed: int, count: int = FOLDS
) -> np.ndarray:
    """A fold number for each record."""
    _, first, inverse = np.unique(person, return_index=True, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(first))
    order = order[np.argsort(member[first][order], kind="stable")]
    fold = np.empty(len(first), dtype=np.int8)
    fold[order] = np.arange(len(first)) % count
    return np.asarray(fold[inverse])


def rotate(
    fold: np.ndarray, known: np.ndarray, tuning_folds: int, count: int = FOLDS
) -> list[Fold]:
    """Test each fold once. Records whose membership is not `known` are only ever tested."""
    splits = []
    for test in range(count):
        distance = (fold - test) % count
        tune = known & (distance >= 1) & (distance <= tuning_folds)
        fit = known & (distance > tuning_folds)
        splits.append(Fold(*map(np.flatnonzero, (fit, tune, distance == 0))))
    return splits
