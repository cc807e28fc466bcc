"""Telling which outputs of a model are a classifier's scores, and of which form."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from privaudit.audit.data.labels import named_or_numbered, positions
from privaudit.audit.models.answers import Answers
from privaudit.audit.models.native import Native, Output
from privaudit.audit.models.outputs import NamedOutput
from privaudit.audit.tasks.prediction import Form, OutputGroup

if TYPE_CHECKING:
    from privaudit.audit.tasks.task import Task


def form_of(task: "Task", answers: Answers) -> Form:
    matrix, classes = answers.matrix, len(task.classes)
    width = matrix.shape[1]
    if answers.labels is not None:
        return Form.PROBABILITIES
    if width == 1 and _places(matrix[:, 0], task) is not None:
        return Form.LABELS
    if not answers.are_numbers:
        return Form.MISFIT
    shares = are_shares(matrix)
    if width == classes or (width == 1 and classes <= 2):
        return Form.PROBABILITIES if shares and (width == 1 or _add_up(matrix)) else Form.SCORES
    # The records may lack some of the model's classes, or be a regression's with few values.
    numbered = all(isinstance(label, int | float) for label in task.classes)
    return Form.LOOSE if numbered and (width == 1 or width > max(task.classes)) else Form.MISFIT


def side_by_side(
    task: "Task", answers: Answers, truth: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each class's score, and whether the record is of that class."""
    scores, every = answers.matrix, np.arange(len(task.classes))
    wanted = task.positions(truth)[:, None] == every
    labels = scores[:, 0] if answers.labels is None else answers.labels
    if scores.shape[1] == 1 and (places := _places(labels, task)) is not None:
        scores = places[:, None] == every
    elif len(answers.headings) == len(every) and min(task.positions(answers.headings)) >= 0:
        wanted = wanted[:, task.positions(answers.headings)]
    elif scores.shape[1] == 1:
        wanted = wanted @ every[:, None]
    elif (own := positions(range(scores.shape[1]), task.classes)).min() >= 0:
        scores = scores[:, own]
    return scores, wanted


def holds_more(task: "Task", matrix: np.ndarray) -> bool:
    width, classes = matrix.shape[1], len(task.classes)
    if width == classes == 2:
        return not (_add_up(matrix) or _may_be_logits(matrix))
    runs = (matrix[:, start : start + classes] for start in range(width - classes + 1))
    return width > classes > 1 and any(np.allclose(run.sum(axis=1), 1, atol=1e-5) for run in runs)


def output_groups(task: "Task", outputs: Sequence[NamedOutput]) -> Iterator[OutputGroup]:
    """Columns that belong together: one for each class, or a confidence and its label."""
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
                and are_shares(score.values)
                and Answers.from_outputs([score, label]).are_confidences
            ):
                yield [score, label]


def _in_class_order(columns: OutputGroup, task: "Task") -> OutputGroup:
    """Order columns named as `p_no` and `p_yes` by their classes."""
    places = task.positions([re.split(r"[_ ]", one.name)[-1] for one in columns])
    return [columns[n] for n in np.argsort(places)] if places.min() >= 0 else columns


def _stem(output: NamedOutput) -> str:
    return re.sub(r"(?<=[_ ])[^_ ]*$|\d+$", "", str(output.path[-1]))


def are_shares(scores: np.ndarray) -> bool:
    """Whether all lie between 0 and 1, but for the rounding of a sum in single precision."""
    return bool(scores.min() >= -1e-5 and scores.max() <= 1 + 1e-5)


def _add_up(matrix: np.ndarray) -> bool:
    return bool(np.allclose(matrix.sum(axis=1), 1, atol=0.02))


def _may_be_logits(matrix: np.ndarray) -> bool:
    """Whether they can be logits. Two classes' are opposed, unlike the scores of two models."""
    first, second = (matrix - matrix.mean(axis=0)).T[:2]
    opposed = first @ second < -0.3 * np.linalg.norm(first) * np.linalg.norm(second)
    return bool(matrix.shape[1] > 2 or opposed)


def read_output(raw: np.ndarray, native: Native) -> Output:
    whole = raw.dtype.kind != "f" or (not native.is_network and not (raw % 1).any())
    if raw.shape[1] == 1 and whole:
        return "labels"
    if not are_shares(raw):
        return "logits"
    sums_to_one = raw.shape[1] == 1 or _add_up(raw)
    return "probabilities" if sums_to_one or not native.is_network else "logits"


def _places(values: np.ndarray, task: "Task") -> np.ndarray | None:
    is_flat = all(map(pd.api.types.is_scalar, values[:1]))
    return named_or_numbered(task.classes, values) if is_flat else None
