"""The labels as a model learned them, where that is not how they are audited."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from privaudit.audit.data.records import Inputs, Records, probe
from privaudit.audit.flavors import inner_labels
from privaudit.audit.flavors.composites import Arrival, name_of
from privaudit.audit.flavors.inner import MOST_CELLS_MADE_DENSE, labelled
from privaudit.audit.flavors.inner_labels import Curve
from privaudit.audit.models.native import Native
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.tasks.regression import Regression


def at_start(target: Predictor, records: Records) -> Arrival:
    """The records with their labels in the order of the model's outputs."""
    task = target.task
    classes = max((part.classes for part in task.parts), key=len, default=task.classes)
    targets, rows = task.targets(records.labels), np.arange(len(records))
    at = Arrival(records.inputs, targets, classes, records.weights, rows)
    return at.among(target.native.classes)


def as_learned(at: Arrival, own: Native, target: Predictor, audited: Inputs) -> Arrival:
    """The labels for a library's model, which the audit may have renamed, reordered or rescaled."""
    if at.targets.ndim > 1:
        return replace(at, targets=at.targets[:, np.argsort(_outputs_read(own, target, audited))])
    if at.classes and own.output == "values":
        values = own.answers(at.inputs).matrix[:, 0]
        task, labels = Classification(at.classes), np.array(at.classes, object)[at.targets]
        scale = np.array(inner_labels.of_scores(task, labels, values).classes, float)
        return replace(at, targets=scale[at.targets], classes=())
    # The audit's names for them stand in the order of its own.
    return replace(at, classes=own.classes) if own.classes and at.classes else at


def _outputs_read(own: Native, target: Predictor, audited: Inputs) -> list[int]:
    """For each label, the place of the model's output that predicts it."""
    native, size = target.native, len(target.task.parts)
    if len(native.prediction) == size and all(map(str.isdigit, native.prediction)):
        return [int(name) for name in native.prediction]
    ours = native.answers(sample := probe(audited)).matrix
    theirs = native.in_its_place(own.answers)(sample).matrix
    if ours.shape != theirs.shape or ours.shape[1] != size or np.array_equal(ours, theirs):
        return list(range(size))
    return [int((theirs == one[:, None]).sum(axis=0).argmax()) for one in ours.T]


def relabelled(
    at: Arrival, native: Native, served: Callable[[], np.ndarray], curves: Sequence[Curve]
) -> tuple[Arrival, Native]:
    """The labels of a model in a wrapper, worked out from its answers; and how to read those."""
    unknown = f"the labels that {name_of(native.model)} was trained on"
    if at.targets.ndim > 1:
        return at.doubted(unknown), native
    task = Classification(at.classes) if at.classes else Regression()
    labels = np.array(at.classes, object)[at.targets] if at.classes else at.targets
    size, inputs = len(labels), at.inputs
    if sparse.issparse(inputs):
        size = min(size, MOST_CELLS_MADE_DENSE // inputs.shape[1])
        inputs, asked = inputs[:size].toarray(), native.taking(sparse.csr_matrix)
    else:
        asked = native
    values = labels if at.classes else served()
    inner, relabel = labelled(asked, inputs, task, labels[:size], values[:size], curves)
    own = inner.task
    at = replace(at, targets=own.targets(relabel(labels)), classes=own.classes)
    at = at.doubted(unknown) if relabel.is_guess else at
    return at, replace(native, output=native.output or inner.output)
