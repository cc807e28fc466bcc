"""Shadow attacks: a classifier learns from shadow models what a member's output looks like."""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from privaudit.audit.inference.attack import Attack, Columns
from privaudit.audit.inference.evidence import Evidence
from privaudit.audit.schema.errors import NotApplicable

SHADOWS = 10
MOST_ROWS = 50_000


def _per_class(evidence: Evidence, seed: int, form: Callable[[np.ndarray], np.ndarray]) -> Columns:
    """One attack model for each true class. A class that the shadows cannot teach scores 0."""
    if "posterior" not in evidence.references:
        raise NotApplicable("It needs shadow models that give a score for each class.")
    scores, rng = np.zeros(len(evidence.classes)), np.random.default_rng(seed)
    for label in np.unique(evidence.classes):
        rows = np.flatnonzero(evidence.classes == label)
        teach = rng.permutation(rows)[: MOST_ROWS // evidence.reference_count]
        member = evidence.inside[teach].ravel()
        if member.all() or not member.any():
            continue
        outputs = evidence.references["posterior"][teach].reshape(len(member), -1)
        model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
        model.fit(form(outputs), member)
        scores[rows] = model.decision_function(form(evidence.target["posterior"][rows]))
    return {"score": scores}


def _standardised_logits(log_p: np.ndarray) -> np.ndarray:
    """Each record's logits, centred and of unit spread, so that models of any scale compare."""
    centred = log_p - log_p.mean(axis=1, keepdims=True)
    spread = centred.std(axis=1, keepdims=True)
    return np.column_stack([centred / (spread + 1e-9), np.log1p(spread)])


def _shadow_attack(name: str, title: str, form: Callable[[np.ndarray], np.ndarray]) -> Attack:
    return Attack(
        name,
        title,
        "Shokri et al. 2017",
        "scores",
        partial(_per_class, form=form),
        signal="posterior",
        references=1,
        shadows=SHADOWS,
        own_rule=True,
    )


SHADOW = _shadow_attack("shadow", "Shadow models, by class", np.exp)
SHADOW_LOGITS = _shadow_attack("shadow_logits", "Shadow models, on logits", _standardised_logits)
