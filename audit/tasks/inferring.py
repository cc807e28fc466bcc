"""What a model predicts, worked out from the model and the labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from privaudit.audit.data.labels import Task, look_continuous
from privaudit.audit.data.records import Inputs, probe
from privaudit.audit.models.native import Native
from privaudit.audit.schema.errors import InputError
from privaudit.audit.tasks.prediction import with_prediction
from privaudit.audit.tasks.scale import rescaled

TaskName = Literal["classification", "regression", "language"]


def infer_task(
    native: Native,
    inputs: Inputs,
    labels: np.ndarray,
    *,
    classes: Sequence[Any] | None = None,
    name: TaskName | None = None,
    truth: np.ndarray | None = None,
) -> tuple[Native, Task, list[str]]:
    """The task, the model with its classes renamed to match, and what had to be assumed.

    `labels` are all that occur, and `truth` those of the `inputs`, if they are known.
    """
    if native.language is not None:
        return native, Task(is_language=True), []
    if name == "language":
        raise InputError("This is no causal language model. Leave out --task.")
    sample, is_regression = probe(inputs), name == "regression"
    truth = None if truth is None else truth[: len(sample)]
    is_regression |= name is None and native.output == "values"
    continuous = is_regression or (name is None and not classes and look_continuous(labels))
    likely = (
        Task() if continuous else Task(tuple(classes or native.classes or Task.of(labels).classes))
    )
    native = with_prediction(native, likely, sample, truth)
    if is_regression:
        return native, Task(), []
    if native.classes is not None:
        task = Task(tuple(classes or native.classes))
        known = (task.positions(native.classes) >= 0).all()
        if len(task.classes) != len(native.classes) and not known:
            raise InputError(
                f"--classes lists {len(task.classes)} classes; the model has {len(native.classes)}."
            )
        return native if known else native.renamed(task.classes), task, []

    answers = native.answers(sample)
    raw, seen = answers.matrix, Task(tuple(classes)) if classes else Task.of(labels)
    named = len(answers.headings) > 1 and answers.headings != tuple(range(raw.shape[1]))
    if named and (seen.positions(answers.headings) >= 0).all():
        return replace(native, classes=answers.headings), seen, []
    if truth is not None and (
        found := rescaled(native, seen, sample, truth, ordered=bool(classes))
    ):
        return found[0], seen, [found[1]]
    if classes or answers.are_confidences:
        return native, seen, []
    if raw.shape[1] == 1 and len(seen.classes) > 2 and name is None and labels.dtype.kind in "iuf":
        fractions = raw.dtype.kind == "f" and (raw % 1).any()
        if fractions or look_continuous(labels):
            return native, Task(), []
    if raw.shape[1] == 1 and (seen.positions(raw[:, 0]) >= 0).all():  # it answers with labels
        return native, seen, []

    width = raw.shape[1] if raw.shape[1] > 1 else max(len(seen.classes), 2)
    numbered = Task(tuple(range(width)))
    if (numbered.positions(seen.classes) >= 0).all():
        return native, numbered, []
    if len(seen.classes) != width:
        raise InputError(
            f"The model gives scores for {width} unnamed classes, but the labels have "
            f"{len(seen.classes)} values. List the model's classes in order with --classes."
        )
    note = (
        "The model does not name its classes, so they were taken to be the labels in sorted "
        "order. If they are not, list them with --classes."
    )
    return native, seen, [note]
