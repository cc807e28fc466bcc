"""Working out a model's task, from the model and the labels."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from privaudit.audit.compute.remote import anywhere
from privaudit.audit.data.labels import classes_in, look_continuous
from privaudit.audit.data.records import Inputs, probe
from privaudit.audit.models.estimators import has_several_labels
from privaudit.audit.models.native import Native
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.tables import TASKS
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.tasks.prediction import Sample, with_output
from privaudit.audit.tasks.predictor import wrong_count
from privaudit.audit.tasks.regression import Regression
from privaudit.audit.tasks.several import Several
from privaudit.audit.tasks.several_labels import SeveralLabels
from privaudit.audit.tasks.several_targets import SeveralTargets
from privaudit.audit.tasks.task import Task

SEVERAL: dict[type[Task], type[Task]] = {Classification: SeveralLabels, Regression: SeveralTargets}


def infer_task(
    native: Native,
    inputs: Inputs,
    labels: np.ndarray,
    *,
    classes: Sequence[Any] | None = None,
    name: str | None = None,
    truth: np.ndarray | None = None,
    names: Sequence[str] = (),
    output: Sequence[str] = (),
) -> tuple[Native, Task, list[str]]:
    """The model with its classes renamed to match, its task, and what had to be assumed.

    `labels` are all that occur, and `truth` those of the `inputs`, if they are known. `names`
    are those of several labels, and `output` those of the prediction.
    """
    kind = TASKS[name] if name else Regression if native.output == "values" else Classification
    if kind.description and name not in native.tasks:
        raise InputError(f"This is not {kind.description}. Leave out --task.")
    inputs = probe(inputs)
    truth = None if truth is None else truth[: len(inputs)]
    sample = Sample(inputs, truth, labels, tuple(classes or ()), name is not None, tuple(names))
    kind = _for_labels(declared_task(native, kind), labels, classes)
    _check_count(native, sample)
    if output and not (names and {*output} <= {*names}):  # one of several labels is read anyway
        native = with_output(native, output, inputs)
    native, task, notes = kind.infer(native, sample)
    found: dict[str, Any] = vars(task) | {"output": tuple(output)}
    return native, declared_task(native, type(task))(**found), notes


def _check_count(native: Native, sample: Sample) -> None:
    """Refuse an estimator of more labels than were given: it may know the others by heart."""
    if not hasattr(native.model, "classes_") or not anywhere(has_several_labels)(native.model):
        return
    predicted, given = len(native.model.classes_), math.prod(sample.labels.shape[1:])
    if given == 1 and predicted == len(classes_in(sample.labels)):
        sums = native.answers(sample.inputs).matrix.sum(axis=1)
        if np.quantile(abs(sums - 1), 0.9) < 0.25:  # it was trained on one-hot rows
            return
    if predicted != given:
        raise wrong_count(predicted, given)


def _for_labels(kind: type[Task], labels: np.ndarray, classes: Sequence[Any] | None) -> type[Task]:
    """The form of a task that suits the number of labels that a record has."""
    if labels.ndim == 1:
        return {several: one for one, several in SEVERAL.items()}.get(kind, kind)
    if classes:
        raise InputError("--classes is for a model of one label. Leave it out.")
    if not issubclass(kind := SEVERAL.get(kind, kind), Several):
        raise InputError(f"The task {kind.name} takes one label for each record. Give only one.")
    return kind


def declared_task(native: Native, like: type[Task] = Classification) -> type[Task]:
    """The task that the model says it has: of several, the one that is a case of `like`."""
    own: list[type[Task]] = [TASKS[name] for name in native.tasks]
    return next((one for one in own if issubclass(one, like)), own[0] if own else like)


def task_to_learn(
    labels: np.ndarray, name: str | None, classes: Sequence[Any] | None, names: Sequence[str] = ()
) -> Task:
    """The task of a model that is yet to be trained."""
    usual = Regression if not classes and look_continuous(labels) else Classification
    task: Task = _for_labels(TASKS[name] if name else usual, labels, classes).of(labels, names)
    return replace(task, classes=tuple(classes)) if classes and task.classes else task
