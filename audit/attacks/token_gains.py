"""Scores from what each token gained in log p between a model's base and the model itself."""

from collections.abc import Sequence

import numpy as np

from privaudit.audit.models.tokens import Scores

WIDTHS = (2, 3, 4, 6, 9, 13, 18, 25, 32, 40)
SLIGHT = 1e-3  # a sum of gains that is as good as none


def gains_of(ours: Scores, base: Scores) -> np.ndarray:
    """Each token's gain. A base with other tokens has its log p spread over their letters."""
    theirs = base.table["log_p"].astype(float)
    if not np.array_equal(ours.text.ends, base.text.ends):
        ends, last = np.unique(base.text.ends[::-1], return_index=True)
        sums = np.r_[0, theirs.cumsum()[::-1][last]]
        theirs = np.diff(np.interp(ours.text.ends, np.r_[-1e-9, ends], sums), prepend=0)
    return np.asarray(ours.table["log_p"] - theirs)


def ez_mia(gains: np.ndarray, greedy: np.ndarray) -> float:
    """Gains over losses, where the model's likeliest token is wrong (arXiv 2601.12104).

    A text with no such place is known by heart, so there all its tokens count.
    """
    wrong = gains if greedy.all() else gains[~greedy]
    return float(np.log((wrong[wrong > 0].sum() + SLIGHT) / (SLIGHT - wrong[wrong < 0].sum())))


def wbc(gains: np.ndarray) -> float:
    """The share of windows that gained, as a mean over ten widths (arXiv 2601.02751)."""
    if not len(gains):
        return 0.0
    sums, widths = np.r_[0, gains.cumsum()], np.minimum(WIDTHS, len(gains))
    return float(np.mean([(sums[width:] > sums[:-width]).mean() for width in widths]))


def info_rmia(gains: np.ndarray, divergence: np.ndarray) -> float:
    """The mean gain, above what the base expects at each place."""
    return float((gains + divergence).mean()) if len(gains) else 0.0


def of_gains(
    ours: Sequence[Scores], base: Sequence[Scores], *, answers_only: bool
) -> dict[str, np.ndarray]:
    """The three scores of each text: of its answers, or of all its turns."""
    rows = []
    for one, theirs in zip(ours, base, strict=True):
        kept = one.text.of_turns(answers_only=answers_only)
        gains, table = gains_of(one, theirs)[kept], one.table[kept]
        rows.append(
            (ez_mia(gains, table["greedy"]), wbc(gains), info_rmia(gains, table["divergence"]))
        )
    return dict(zip(("ez_mia", "wbc", "info_rmia"), np.array(rows).T, strict=True))
