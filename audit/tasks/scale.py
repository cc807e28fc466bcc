"""A score for two classes that is not the second's probability: points, or the first's."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special
from sklearn.linear_model import LogisticRegression

from privaudit.audit.data.records import Inputs
from privaudit.audit.models.further import Further
from privaudit.audit.models.native import Native
from privaudit.audit.tasks.class_scores import are_shares
from privaudit.audit.tasks.prediction import SURE, skill
from privaudit.audit.tasks.task import Task

EDGE = 0.005  # as a share of the range: how softly its ends are rounded off
FEWEST_IN_CLASS = 2
MOST_LABELS = 10  # whole numbers with more values than this are points, whatever the classes are
ON_A_SCALE = (
    "The model's score is on a scale of its own, so it was turned into a probability by a curve "
    "fitted to the labels."
)
REVERSED = "The model's score is high for the first class in sorted order, and was read so."


def rescaled(
    native: Native, task: Task, sample: Inputs, truth: np.ndarray, *, ordered: bool = False
) -> tuple[Native, str] | None:
    """The model as it must be read to predict `truth`, the sample's labels, and a note of that.

    None if it needs no change. The user has given the order of `ordered` classes.
    """
    if len(task.classes) != 2 or native.classes is not None or native.output is not None:
        return None
    answers = native.answers(sample)
    raw = answers.matrix
    if answers.are_confidences or raw.dtype.kind not in "iuf" or raw.shape[1] > 2:
        return None
    values = np.unique(raw)
    if len(values) <= MOST_LABELS and (task.positions(values) >= 0).sum() == 2:
        return None
    if not native.is_network and (scale := Scale.of(raw, task.positions(truth))) is not None:
        return scale.applied(native), ON_A_SCALE
    if not ordered and skill(answers, task, truth) < -SURE / len(truth) ** 0.5:
        return replace(native, classes=task.classes[::-1]), REVERSED
    return None


@dataclass(frozen=True)
class Scale:
    """A curve that rises or falls throughout, so that it loses nothing that the score tells."""

    low: float
    high: float
    is_share: bool  # the points follow the probability, as opposed to the log-odds
    slope: float = 1.0
    offset: float = 0.0

    @classmethod
    def of(cls, scores: np.ndarray, classes: np.ndarray) -> "Scale | None":
        """Fit it to classes 0 and 1 (-1 is unknown). None for labels, probabilities and logits."""
        if scores.shape[1] > 1 or len(np.unique(scores)) <= 2:
            return None
        low, high = float(scores.min()), float(scores.max())
        if (low < 0 or are_shares(scores)) and (scores % 1).any():
            return None
        scores, classes = scores[classes >= 0, 0], classes[classes >= 0]
        if np.bincount(classes, minlength=2).min() < FEWEST_IN_CLASS:
            return cls(low, high, is_share=True)

        def fitted(is_share: bool) -> Scale:
            plain = cls(low, high, is_share)
            line = LogisticRegression(C=100).fit(plain(scores)[:, None], classes)
            return replace(plain, slope=line.coef_.item(), offset=line.intercept_.item())

        def fit(scale: Scale) -> float:
            return float(special.log_expit(scale(scores) * (2 * classes - 1)).sum())

        return max(fitted(is_share=True), fitted(is_share=False), key=fit)

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        place = (scores.astype(float) - self.low) / (self.high - self.low)
        if self.is_share:
            inner, outer = (np.logaddexp(0, one / EDGE) + 1e-300 for one in (place, 1 - place))
            place = np.log(inner) - np.log(outer)
        return np.asarray(self.slope * place + self.offset)

    def applied(self, native: Native) -> Native:
        """The same model, answering in log-odds, with its other outputs as they were."""
        return replace(
            native,
            call=lambda inputs: self(native.answers(inputs).matrix),
            output="logits",
            prediction=(),
            served=lambda inputs: Further.of(native, inputs).every,
        )
