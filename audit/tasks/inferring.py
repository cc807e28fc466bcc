"""Working out a model's task, from the model and the labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from privaudit.audit.data.labels import look_continuous
from privaudit.audit.data.records import Inputs, probe
from privaudit.audit.models.native import Native
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.tables import TASKS
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.tasks.prediction import Sample
from privaudit.audit.tasks.regression import Regression
from privaudit.audit.tasks.task import Task


def infer_task(
    native: Native,
    inputs: Inputs,
    labels: np.ndarray,
    *,
    classes: Sequence[Any] | None = None,
    name: str | None = None,
    truth: np.ndarray | None = None,
) -> tuple[Native, Task, list[str]]:
    """The model with its classes renamed to match, its task, and what had to be assumed.

    `labels` are all that occur, and `truth` those of the `inputs`, if they are known.
    """
    kind = TASKS[name] if name else Regression if native.output == "values" else Classification
    if kind.description and name not in native.tasks:
        raise InputError(f"This is not {kind.description}. Leave out --task.")
    inputs = probe(inputs)
    truth = None if truth is None else truth[: len(inputs)]
    sample = Sample(inputs, truth, labels, tuple(classes or ()), name is not None)
    native, task, notes = declared_task(native, kind).infer(native, sample)
    return native, declared_task(native, type(task))(task.classes), notes


def declared_task(native: Native, like: type[Task] = Classification) -> type[Task]:
    """The task that the model says it has: of several, the one that is a case of `like`."""
    own: list[type[Task]] = [TASKS[name] for name in native.tasks]
    return next((one for one in own if issubclass(one, like)), own[0] if own else like)


def task_to_learn(labels: np.ndarray, name: str | None, classes: Sequence[Any] | None) -> Task:
    """The task of a model that is yet to be trained."""
    usual = Regression if not classes and look_continuous(labels) else Classification
    task: Task = (TASKS[name] if name else usual).of(labels)
    return replace(task, classes=tuple(classes)) if classes and task.classes else task
