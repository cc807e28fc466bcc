"""Attacks that see the predicted label and nothing else."""

from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression

from privaudit.audit.data import images
from privaudit.audit.data.records import Records
from privaudit.audit.inference.attack import Attack, Columns, Transform, from_target
from privaudit.audit.inference.context import Context
from privaudit.audit.inference.evidence import Evidence
from privaudit.audit.inference.noise import answers_right, robustness
from privaudit.audit.schema.errors import NotApplicable
from privaudit.audit.stats.tuning import Range

NOISY_COPIES = 12
SHIFTS = ((1, 0), (-1, 0), (0, 1), (0, -1))


def _right(context: Context, records: Records) -> np.ndarray:
    return answers_right(context.target, records.inputs, records.labels)


def _gap(evidence: Evidence, seed: int) -> Columns:
    return {"score": evidence.target["gap"] - 0.5}


def _ask_shifted(context: Context, records: Records) -> np.ndarray:
    if not images.axes(records.inputs):
        raise NotApplicable("It needs images.")
    copies = [records.inputs, images.viewed(records.inputs, images.mirror)]
    for down, right in SHIFTS:
        copies.append(images.viewed(records.inputs, partial(images.shift, down=down, right=right)))
    return np.column_stack([answers_right(context.target, x, records.labels) for x in copies])


def _weigh_answers(columns: Columns, member: np.ndarray, seed: int) -> Transform:
    model = LogisticRegression(class_weight="balanced").fit(columns["answers"], member)
    return lambda given: {"score": model.decision_function(given["answers"])}


def _ask_noisy(context: Context, records: Records) -> np.ndarray:
    return np.column_stack(
        [_right(context, records), robustness(context.target, records, NOISY_COPIES)]
    )


def _survival(columns: Columns, strong_noise: float) -> np.ndarray:
    return np.asarray(columns["answers"] @ np.array([1, 1 - strong_noise, strong_noise]))


PAPER = "Choquette-Choo et al. 2021"
GAP = Attack(
    "gap", "Right or wrong", "Yeom et al. 2018", "labels", _gap, query=_right, own_rule=True
)
AUGMENTATION = Attack(
    "augmentation",
    "Robustness to shifts",
    PAPER,
    "labels",
    from_target("augmentation", "answers"),
    _weigh_answers,
    query=_ask_shifted,
)
NOISE = Attack(
    "noise",
    "Robustness to noise",
    PAPER,
    "labels",
    from_target("noise", "answers"),
    score=_survival,
    space={"strong_noise": Range(0.5, 0.0, 1.0)},
    query=_ask_noisy,
)
