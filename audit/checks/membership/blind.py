"""The blind twin: the learned attack's learner, given everything except the target."""

import numpy as np

from privaudit.audit.checks.membership.attack import Columns, take
from privaudit.audit.checks.membership.evidence import Evidence, mean_where
from privaudit.audit.checks.membership.learner import blend, learn
from privaudit.audit.checks.membership.scoring import MOST_TO_FIT, Truth, thin
from privaudit.audit.stats.folds import rotate
from privaudit.audit.stats.intervals import Scored

ALPHA = 0.02


def blind_scores(evidence: Evidence, truth: Truth, seed: int) -> np.ndarray:
    features = [evidence.plain]
    if evidence.reference_count >= 2:
        signal = np.arcsinh(evidence.references["confidence"][:, :, 0])
        inside, outside = mean_where(signal, evidence.inside), mean_where(signal, ~evidence.inside)
        features += [inside, outside, inside - outside]
    columns: Columns = dict.fromkeys(("smooth", "rough"), np.column_stack(features))
    scores = np.zeros(len(truth.member))
    for split in rotate(truth.folds(seed), truth.known, tuning_folds=0):
        rows = thin(split.fit, truth.member, MOST_TO_FIT, seed)
        transform = learn(take(columns, rows), truth.member[rows], seed)
        scores[split.test] = blend(transform(take(columns, split.test)))
    return scores


def beats_chance(blind: Scored) -> bool:
    """Overall, or for a few records that stand out."""
    tail = blind.tpr(0.01, ALPHA)
    return blind.auc(ALPHA).low > 0.5 or (tail is not None and tail.low > 0.01)
