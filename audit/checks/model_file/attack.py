"""The attack on a model's files: the learner, on what is read there and on the answers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from privaudit.audit.attacks.learned import LEARNED
from privaudit.audit.inference.assessment import Assessment
from privaudit.audit.inference.attack import Columns
from privaudit.audit.readings.reading import Attacker, Reading

MOST_PARTS = 8  # of more, the learner is given the sum of the scores and the first few whole
# Only its learner and its search are used. The check makes the columns itself.
FROM_FILES = replace(
    LEARNED, name="files", title="Learned attack, with the files", access="weights", references=0
)


def from_answers(assessment: Assessment) -> Columns:
    """The columns of the learned attack on the answers, or else the model's bare confidence."""
    for outcome in assessment.outcomes:
        if outcome.attack.can_pass and outcome.attack.learn is LEARNED.learn:
            return outcome.columns
    evidence = assessment.evidence
    views = np.arcsinh(evidence.target["confidence"])
    own = [views[:, 0], views[:, 0] - views.mean(axis=1), np.arcsinh(evidence.target["margin"])]
    smooth = np.column_stack(own)
    return {"smooth": smooth, "rough": np.column_stack([smooth, evidence.classes])}


def from_files(readings: Sequence[Reading], attacker: Attacker) -> np.ndarray:
    each = [reading.columns(attacker) for reading in readings]
    if len(each) == 1:
        return each[0]
    return np.column_stack([sum(one[:, 0] for one in each), *each[:MOST_PARTS]])


def together(answers: Columns, files: np.ndarray) -> Columns:
    return {name: np.hstack([own, files], dtype=np.float32) for name, own in answers.items()}
