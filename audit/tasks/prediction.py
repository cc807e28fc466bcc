"""Which of a model's several outputs is its prediction."""

import re
from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from privaudit.audit.data.records import Inputs
from privaudit.audit.models.answers import Answers
from privaudit.audit.models.native import Native
from privaudit.audit.models.outputs import NamedOutput, outputs_of

if TYPE_CHECKING:
    from privaudit.audit.tasks.task import Task

USUAL_NAMES = re.compile(
    r"(probabilit(y|ies)|probas?|probs?|p|scores?|logits?|confidence|pred(ictions?)?|y|output)"
)
SURE = 4  # standard errors, for a correlation to count
OutputGroup = Sequence[NamedOutput]


class Form(IntEnum):
    """The forms that an answer can take, the most telling first."""

    PROBABILITIES, SCORES, LABELS, LOOSE, MISFIT = range(5)


class Sample(NamedTuple):
    """What a model's task is worked out from."""

    inputs: Inputs
    truth: np.ndarray | None  # their labels, if those are known
    labels: np.ndarray  # all that occur
    classes: tuple[Any, ...]  # as the user listed them
    is_stated: bool  # the user has named the task


def with_prediction(
    native: Native, task: "Task", sample: Inputs, truth: np.ndarray | None = None
) -> Native:
    """The model, reading the output that has the form of the task's answer and predicts `truth`,
    the labels of the sample. Names decide only among several that do; their order never does."""
    if native.prediction:
        return native
    network = native.network
    if network is not None and native.served is None:
        return native
    returned = native.served(sample) if network and native.served else native.call(sample)
    outputs = [one for one in outputs_of(returned, len(sample)) if one.by_record]
    if not outputs or not outputs[0].path:
        matrix = outputs[0].matrix if outputs else np.empty((0, 0))
        is_wide = matrix.shape[1] > 1 and matrix.dtype.kind == "f"
        if is_wide and native.output is None and task.holds_more(matrix):
            call = native.call
            apart = replace(native, call=lambda inputs: pd.DataFrame(np.asarray(call(inputs))))
            return with_prediction(apart, task, sample, truth)
        return native
    candidates = [[one] for one in outputs] + ([] if network else [*task.output_groups(outputs)])
    forms = [task.form_of(Answers.from_outputs(candidate)) for candidate in candidates]
    skills = [abs(skill(Answers.from_outputs(one), task, truth)) for one in candidates]
    # Half the best, since a model that has memorised the sample outshines an honest one.
    best = max((s for s, form in zip(skills, forms, strict=True) if form < Form.MISFIT), default=0)
    enough = best / 2 if best > SURE / len(sample) ** 0.5 else 0

    def rank(place: int) -> tuple[object, ...]:
        candidate, form = candidates[place], forms[place]
        names = [one.name for one in candidate]
        return (
            *(form == Form.MISFIT, skills[place] < enough, form >= Form.LABELS),
            *(_oddness(candidate, task), form, -len(candidate), -round(skills[place], 3), names),
        )

    chosen = tuple(one.name for one in candidates[min(range(len(candidates)), key=rank)])
    if network is not None:
        network.select(chosen[0])
    return replace(native, prediction=chosen)


def skill(answers: Answers, task: "Task", truth: np.ndarray | None) -> float:
    """The mean rank correlation of each class's score with that class, or of values with values."""
    if truth is None:
        return 0.0
    known, (scores, wanted) = ~pd.isna(truth), task.side_by_side(answers, truth)
    if scores.shape != wanted.shape or scores.dtype.kind not in "biuf" or known.sum() < 3:
        return 0.0
    ours, theirs = (
        stats.rankdata(np.nan_to_num(side[known].astype(float)), axis=0) - (known.sum() + 1) / 2
        for side in (scores, wanted)
    )
    spread = np.sqrt((ours**2).sum(axis=0) * (theirs**2).sum(axis=0))
    return float(((ours * theirs).sum(axis=0)[spread > 0] / spread[spread > 0]).sum() / len(spread))


def _oddness(candidate: OutputGroup, task: "Task") -> int:
    """0 for the usual names of a prediction and for the classes' own, 1 if it contains one."""

    def of(output: NamedOutput) -> int:
        keys = output.path
        if len(candidate) > 1 and task.positions(keys[-1:])[0] >= 0:
            keys = keys[:-1] or ("scores",)
        words = re.split(r"[\W_]+", str(keys[-1]).lower())
        usual = [bool(USUAL_NAMES.fullmatch(word)) for word in words]
        return 0 if all(usual) or (len(candidate) > 1 and usual[0]) else 1 if any(usual) else 2

    return max(map(of, candidate[:1] if candidate[-1].values.dtype.kind != "f" else candidate))
