"""The direction in which each record pulled a network's outputs during training."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from privaudit.audit.data.records import probe
from privaudit.audit.models.native import Native
from privaudit.audit.readings.reading import Candidates, UnreadableError
from privaudit.audit.tasks.class_scores import are_shares
from privaudit.audit.tasks.classification import confidence
from privaudit.audit.tasks.task import closeness

LARGEST_LOGIT = 1e4


@dataclass(frozen=True)
class Outputs:
    """How a network's outputs stand to its targets."""

    widths: tuple[int, ...]  # the number of outputs for each label; none if they are values
    are_shares: bool = False
    spread: float = 1.0  # of the values

    @classmethod
    def of(cls, width: int, targets: np.ndarray, *, are_shares: bool) -> "Outputs":
        columns = targets.reshape(len(targets), -1)
        if targets.dtype.kind == "f":
            found = cls((), spread=float(np.linalg.norm(columns.std(axis=0))) or 1.0)
        else:
            counts = np.maximum(columns.max(axis=0) + 1, 2)
            if width == len(counts) and counts.max() == 2:
                counts = np.ones_like(counts)
            elif len(counts) == 1:
                counts = np.maximum(counts, width)
            found = cls(tuple(counts.tolist()), are_shares)
        if width != (sum(found.widths) or columns.shape[1]):
            raise UnreadableError("a network whose outputs do not match its labels one to one")
        return found

    def pulls(
        self, outputs: np.ndarray, targets: np.ndarray, temperature: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each record's pull on the logits or values, and its margin, which is high if it fits."""
        outputs, targets = outputs.astype(float), targets.reshape(len(targets), -1)
        if not self.widths:
            errors = targets - outputs
            sizes = np.linalg.norm(errors, axis=1, keepdims=True)
            return errors / (sizes + 1e-30), closeness(sizes[:, 0] / self.spread)
        parts = zip(np.hsplit(outputs, np.cumsum(self.widths)[:-1]), targets.T, strict=True)
        pulls, margins = zip(*(self._of_label(*part, temperature) for part in parts), strict=True)
        misses = -np.array(margins)
        shares = special.softmax(special.log_expit(misses / temperature), axis=0)[..., None]
        pulled = np.hstack([pull * share for pull, share in zip(pulls, shares, strict=True)])
        return pulled, -special.logsumexp(misses, axis=0)

    def slopes(self, outputs: np.ndarray) -> np.ndarray:
        """How fast each output moves with its logit. A pull on the output is divided by this."""
        if not self.are_shares:
            return np.ones_like(outputs)
        is_lone = np.repeat(np.equal(self.widths, 1), self.widths)
        return np.asarray(np.maximum(outputs * np.where(is_lone, 1 - outputs, 1), 1e-30))

    def _of_label(
        self, scores: np.ndarray, classes: np.ndarray, temperature: float
    ) -> tuple[np.ndarray, np.ndarray]:
        width = scores.shape[1]
        if width == 1:
            scores = np.hstack([1 - scores if self.are_shares else 0 * scores, scores])
        logits = np.log(np.maximum(scores, 1e-30)) if self.are_shares else scores
        logits = logits.clip(-LARGEST_LOGIT, LARGEST_LOGIT)
        own = classes[:, None] == np.arange(logits.shape[1])
        pulls = own - special.softmax(np.where(own, -np.inf, logits / temperature), axis=1)
        is_known = classes >= 0
        margins = np.where(is_known, confidence(logits, classes), -LARGEST_LOGIT)
        return pulls[:, -width:] * is_known[:, None], margins


def gives_shares(native: Native, candidates: Candidates) -> bool:
    """Whether a network's outputs are probabilities."""
    if native.output is not None:
        return native.output == "probabilities"
    return are_shares(native.answers(probe(candidates.inputs)).matrix)
