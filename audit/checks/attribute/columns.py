"""The columns that state an attribute, found by their values, whatever their names."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

# A relation counts if chance would break it so often, and it is broken by at most that share of it.
BY_CHANCE, MISTAKES = 20, 0.02


def stating(table: pd.DataFrame, values: np.ndarray, codes: np.ndarray) -> list[Hashable]:
    """Copies, finer and coarser forms, and the other levels of a one-hot attribute.

    Each row must be another person's. `codes` are the `values` as they are inferred.
    """
    ours, columns = _ranks(pd.Series(values)), {name: _ranks(table[name]) for name in table}
    found = [
        name
        for name, theirs in columns.items()
        if determines(ours, theirs) or determines(theirs, codes)
    ]
    flags = {name: theirs == 1 for name, theirs in columns.items() if theirs.max() == 1}
    return [*dict.fromkeys([*found, *(_other_levels(ours == 1, flags) if ours.max() == 1 else ())])]


def _ranks(column: pd.Series) -> np.ndarray:
    """Each cell's place among the distinct values, and -1 if it is empty."""
    return np.asarray(pd.factorize(column.infer_objects(), sort=True)[0])


def determines(cause: np.ndarray, effect: np.ndarray) -> bool:
    """Whether each value of `cause`, or each range of its values, has one `effect`."""
    rows = np.flatnonzero((cause >= 0) & (effect >= 0))
    if not len(rows):
        return False
    # Shuffled, since in a sorted file neighbours are alike anyway.
    rows = np.random.default_rng(0).permutation(rows)
    rows = rows[np.argsort(cause[rows], kind="stable")]
    tied, changed = np.diff(cause[rows]) == 0, np.diff(effect[rows]) != 0
    shares = np.unique(effect[rows], return_counts=True)[1] / len(rows)
    unlike, bounds = 1 - np.square(shares).sum(), len(shares) - 1
    tests = ((changed[tied].sum(), tied.sum()), (changed.sum() - bounds, len(changed) - bounds))
    return any(
        pairs * unlike >= BY_CHANCE and broken <= MISTAKES * pairs * unlike
        for broken, pairs in tests
    )


def _other_levels(own: np.ndarray, flags: dict[Hashable, np.ndarray]) -> list[Hashable]:
    """Flags that are never set together with `own`. A level may have been dropped."""
    names = [name for name, flag in flags.items() if not (flag & own).any()]
    if not names:
        return []
    matrix = np.column_stack([flags[name] for name in names]).astype(np.float32)
    together = matrix.T @ matrix
    sizes, apart = np.diag(together), together == 0
    clear = sizes * own.mean() >= BY_CHANCE
    # A rare level misses `own` by chance, but not all other levels too.
    levels, covered, expected = list[int](), float(own.sum()), 0.0
    for place in np.argsort(-(apart @ sizes + sizes), kind="stable"):
        if apart[place, levels].all():
            levels.append(int(place))
            expected += sizes[place] * covered / len(own)
            covered += sizes[place]
    clear[levels] |= expected >= BY_CHANCE
    return [name for name, is_level in zip(names, clear, strict=True) if is_level]
