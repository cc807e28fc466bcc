"""Which of a model's several outputs is its prediction."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import pandas as pd
from scipy import stats

from privaudit.audit.data.labels import Task
from privaudit.audit.data.records import Inputs
from privaudit.audit.models.answers import Answers
from privaudit.audit.models.native import Native
from privaudit.audit.models.outputs import NamedOutput, outputs_of

USUAL_NAMES = re.compile(
    r"(probabilit(y|ies)|probas?|probs?|p|scores?|logits?|confidence|pred(ictions?)?|y|output)"
)
SURE = 4  # standard errors, for a correlation to count
# The forms that an answer can take, the most telling first.
PROBABILITIES, SCORES, LABELS, LOOSE, MISFIT = range(5)
OutputGroup = Sequence[NamedOutput]


def with_prediction(
    native: Native, task: Task, sample: Inputs, truth: np.ndarray | None = None
) -> Native:
    """The model, reading the output that has the form of the task's answer and predicts `truth`,
    the labels of the sample. Names decide only among several that do; their order never does."""
    if native.prediction or native.language is not None:
        return native
    network = native.network
    if network is not None and native.served is None:
        return native
    returned = native.served(sample) if network and native.served else native.call(sample)
    outputs = [one for one in outputs_of(returned, len(sample)) if one.by_record]
    if not outputs or not outputs[0].path:
        if outputs and native.output is None and _holds_more(outputs[0].matrix, task):
            call = native.call
            apart = replace(native, call=lambda inputs: pd.DataFrame(np.asarray(call(inputs))))
            return with_prediction(apart, task, sample, truth)
        return native
    candidates = [[one] for one in outputs] + ([] if network else [*_combined(outputs, task)])
    forms = [_form(candidate, task) for candidate in candidates]
    skills = [abs(skill(Answers.from_outputs(one), task, truth)) for one in candidates]
    # Half the best, since a model that has memorised the sample outshines an honest one.
    best = max((s for s, form in zip(skills, forms, strict=True) if form < MISFIT), default=0)
    enough = best / 2 if best > SURE / len(sample) ** 0.5 else 0

    def rank(place: int) -> tuple[object, ...]:
        candidate, form = candidates[place], forms[place]
        names = [one.name for one in candidate]
        return (
            *(form == MISFIT, skills[place] < enough, form >= LABELS),
            *(_oddness(candidate, task), form, -len(candidate), -round(skills[place], 3), names),
        )

    chosen = tuple(one.name for one in candidates[min(range(len(candidates)), key=rank)])
    if network is not None:
        network.select(chosen[0])
    return replace(native, prediction=chosen)


def skill(answers: Answers, task: Task, truth: np.ndarray | None) -> float:
    """The mean rank correlation of each class's score with that class, or of values with values."""
    if truth is None:
        return 0.0
    known, scores = ~pd.isna(truth), answers.matrix
    if task.is_regression:
        wanted = pd.to_numeric(pd.Series(truth), errors="coerce").to_numpy(dtype=float)[:, None]
    else:
        every = np.arange(len(task.classes))
        wanted = task.positions(truth)[:, None] == every
        labels = scores[:, 0] if answers.labels is None else answers.labels
        if scores.shape[1] == 1 and (places := _places(labels, task)) is not None:
            scores = places[:, None] == every
        elif len(answers.headings) == len(every) and min(task.positions(answers.headings)) >= 0:
            wanted = wanted[:, task.positions(answers.headings)]
        elif scores.shape[1] == 1:
            wanted = wanted @ every[:, None]
        elif (own := Task(tuple(range(scores.shape[1]))).positions(task.classes)).min() >= 0:
            scores = scores[:, own]
    if scores.shape != wanted.shape or scores.dtype.kind not in "biuf" or known.sum() < 3:
        return 0.0
    ours, theirs = (
        stats.rankdata(np.nan_to_num(side[known].astype(float)), axis=0) - (known.sum() + 1) / 2
        for side in (scores, wanted)
    )
    spread = np.sqrt((ours**2).sum(axis=0) * (theirs**2).sum(axis=0))
    return float(((ours * theirs).sum(axis=0)[spread > 0] / spread[spread > 0]).sum() / len(spread))


def _form(candidate: OutputGroup, task: Task) -> int:
    answers = Answers.from_outputs(candidate)
    matrix, classes = answers.matrix, len(task.classes)
    width = matrix.shape[1]
    if answers.labels is not None:
        return PROBABILITIES
    if width == 1 and not task.is_regression and _places(matrix[:, 0], task) is not None:
        return LABELS
    if matrix.dtype.kind not in "iuf" or not np.isfinite(matrix).any():
        return MISFIT
    if task.is_regression:
        return SCORES if width == 1 else MISFIT
    shares = matrix.min() >= 0 and matrix.max() <= 1
    if width == classes or (width == 1 and classes <= 2):
        return PROBABILITIES if shares and (width == 1 or _add_up(matrix)) else SCORES
    # The records may lack some of the model's classes, or be a regression's with few values.
    numbered = all(isinstance(label, int | float) for label in task.classes)
    return LOOSE if numbered and (width == 1 or width > max(task.classes)) else MISFIT


def _combined(outputs: Sequence[NamedOutput], task: Task) -> Iterator[OutputGroup]:
    """Columns that belong together: one for each class, or a confidence and its label."""
    if task.is_regression:
        return
    vectors = [one for one in outputs if one.values.ndim == 1]
    scores = [one for one in vectors if one.values.dtype.kind == "f"]
    width = len(task.classes)
    for _, group in groupby(scores, lambda one: one.path[:-1]):
        siblings = list(group)
        named = [one for one in siblings if task.positions([one.path[-1]])[0] >= 0]
        if len(named) == width and [one.path[-1] for one in named] != [*range(width)]:
            yield named
            continue
        stems = groupby(sorted(siblings, key=_stem), _stem)
        runs = [siblings[start : start + width] for start in range(len(siblings) - width + 1)]
        for run in [siblings, *(list(same) for _, same in stems), *runs]:
            matrix = np.column_stack([one.values for one in run])
            alike = len({_stem(one) for one in run}) == 1 or 2 < len(siblings) == len(run)
            if len(run) > 1 and (_add_up(matrix) or (alike and _may_be_logits(matrix))):
                yield _in_class_order(run, task)
    for label in (one for one in vectors if _places(one.values, task) is not None):
        for score in (one for one in scores if 1 / width <= one.values.min() + 1e-6 <= 1):
            if (
                score is not label
                and score.values.max() <= 1
                and Answers.from_outputs([score, label]).are_confidences
            ):
                yield [score, label]


def _in_class_order(columns: OutputGroup, task: Task) -> OutputGroup:
    """As in `p_no` and `p_yes`, whichever comes first."""
    places = task.positions([re.split(r"[_ ]", one.name)[-1] for one in columns])
    return [columns[n] for n in np.argsort(places)] if places.min() >= 0 else columns


def _stem(output: NamedOutput) -> str:
    return re.sub(r"(?<=[_ ])[^_ ]*$|\d+$", "", str(output.path[-1]))


def _add_up(matrix: np.ndarray) -> bool:
    return bool(np.allclose(matrix.sum(axis=1), 1, atol=0.02))


def _holds_more(matrix: np.ndarray, task: Task) -> bool:
    """Whether a bare array has other columns beside the prediction."""
    width, classes = matrix.shape[1], len(task.classes)
    if width == 1 or matrix.dtype.kind != "f":
        return False
    if task.is_regression or width == classes == 2:
        return task.is_regression or not (_add_up(matrix) or _may_be_logits(matrix))
    runs = (matrix[:, start : start + classes] for start in range(width - classes + 1))
    return width > classes > 1 and any(np.allclose(run.sum(axis=1), 1, atol=1e-5) for run in runs)


def _may_be_logits(matrix: np.ndarray) -> bool:
    """Those of two classes move against each other, as the scores of two models do not."""
    first, second = (matrix - matrix.mean(axis=0)).T[:2]
    opposed = first @ second < -0.3 * np.linalg.norm(first) * np.linalg.norm(second)
    return bool(matrix.shape[1] > 2 or opposed)


def _places(values: np.ndarray, task: Task) -> np.ndarray | None:
    """The classes that these values are, by name or by number, if they all are."""
    if not all(map(pd.api.types.is_scalar, values[:1])):
        return None
    for known in (task, Task(tuple(range(len(task.classes))))):
        if ((places := known.positions(values)) >= 0).all():
            return places
    return None


def _oddness(candidate: OutputGroup, task: Task) -> int:
    """0 for the usual names of a prediction and for the classes' own, 1 if it contains one."""

    def of(output: NamedOutput) -> int:
        keys = output.path
        if len(candidate) > 1 and task.positions(keys[-1:])[0] >= 0:
            keys = keys[:-1] or ("scores",)
        words = re.split(r"[\W_]+", str(keys[-1]).lower())
        usual = [bool(USUAL_NAMES.fullmatch(word)) for word in words]
        return 0 if all(usual) or (len(candidate) > 1 and usual[0]) else 1 if any(usual) else 2

    return max(map(of, candidate[:1] if candidate[-1].values.dtype.kind != "f" else candidate))
