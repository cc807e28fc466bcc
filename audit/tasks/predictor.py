"""Any model's answers in one form: log-probabilities by class, or the values of a regression."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from privaudit.audit.data.labels import Task
from privaudit.audit.data.paged import Paged, pages
from privaudit.audit.data.records import Inputs, probe, take_inputs
from privaudit.audit.models.native import Native, Output
from privaudit.audit.schema.errors import InputError
from privaudit.audit.tasks.prediction import with_prediction

REPEATS_IF_RANDOM = 8
LARGEST_FLOOR = 0.005  # half a vote of a hundred trees


@dataclass(frozen=True)
class Predictor:
    native: Native
    task: Task
    output: Output
    repeats: int = 1  # answers that vary are averaged, as an attacker would
    floored: bool = True  # whether a probability of zero is raised, so that its log is finite

    @property
    def labels_only(self) -> bool:
        return self.output == "labels"

    def __call__(self, inputs: Inputs) -> np.ndarray:
        if isinstance(inputs, Paged):
            return np.concatenate([self(page) for page in pages(inputs)])
        if self.repeats == 1:
            return self._once(inputs)
        answers = np.stack([self._once(inputs) for _ in range(self.repeats)])
        if self.task.is_regression:
            return np.asarray(answers.mean(axis=0))
        return np.asarray(special.logsumexp(answers, axis=0) - np.log(self.repeats))

    def _once(self, inputs: Inputs) -> np.ndarray:
        answers = self.native.answers(inputs)
        raw = answers.matrix
        if self.labels_only:
            return self._log_of(np.eye(len(self.task.classes))[self.places(raw[:, 0])])
        raw = raw.astype(float)
        if np.isnan(raw).any() or (self.output != "logits" and np.isinf(raw).any()):
            raise InputError(
                "The model's answers are not all numbers. Fill the empty cells as in training."
            )
        if self.task.is_regression:
            return raw[:, 0]
        if self.output == "confidences":  # the other classes share what is left
            chosen = np.eye(len(self.task.classes))[self.places(np.asarray(answers.labels))]
            raw = chosen * raw + (1 - chosen) * (1 - raw) / (len(self.task.classes) - 1)
        if raw.shape[1] == 1 and len(self.native.classes or self.task.classes) == 2:
            raw = np.hstack([np.zeros_like(raw) if self.output == "logits" else 1 - raw, raw])
        if self.output == "logits":
            scores = special.log_softmax(np.clip(raw, -1e4, 1e4), axis=1)
        else:
            scores = self._log_of(raw)
        if self.native.classes is None:
            return np.asarray(scores)
        # A reference that never saw a class gives it next to no chance.
        floor = min(scores.min(), np.log(LARGEST_FLOOR)) if self.floored else -np.inf
        aligned = np.full((len(raw), len(self.task.classes)), floor)
        aligned[:, self.places(self.native.classes)] = scores
        return aligned

    def _log_of(self, probabilities: np.ndarray) -> np.ndarray:
        """An exact zero counts as half the smallest share that the model gives at all."""
        floor = min(probabilities[probabilities > 0].min(initial=1.0) / 2, LARGEST_FLOOR)
        return np.asarray(np.log(np.maximum(probabilities, max(floor * self.floored, 1e-300))))

    def places(self, answers: Sequence[Any] | np.ndarray) -> np.ndarray:
        """A model names its classes as the labels do, or else numbers them from 0."""
        for task in (self.task, Task(tuple(range(len(self.task.classes))))):
            if ((places := task.positions(answers)) >= 0).all():
                return places
        raise InputError(
            "The model answers with classes that are not among the labels. List its classes "
            "with --classes, or pass --task regression."
        )


def bind(native: Native, task: Task, inputs: Inputs) -> Predictor:
    """Work out from a sample of the inputs how to read the model's answers."""
    if native.language is not None:
        return Predictor(native.language.as_trained(inputs).native(), task, "values")
    sample = probe(inputs)
    native = with_prediction(native, task, sample)
    answers = native.answers(sample)
    raw = answers.matrix
    output = "values" if task.is_regression else native.output or _read_output(raw, native)
    if output == "values" and not task.is_regression:  # a regression on 0 and 1, used as a score
        output = _read_output(raw, native)
    if answers.are_confidences and not task.is_regression:
        output = "confidences"
    wanted = 1 if output in ("values", "confidences") else len(native.classes or task.classes)
    if output != "labels" and raw.shape[1] != wanted and (raw.shape[1], wanted) != (1, 2):
        raise InputError(
            f"The model gives {raw.shape[1]} scores for each record, but {wanted} were expected. "
            "Check --label, or list the model's classes in order with --classes."
        )
    predictor = Predictor(native, task, output)
    # Fewer rows in another order: answers must depend neither on chance nor on the batch.
    rows = np.arange(len(sample))[::-2] if len(sample) > 3 else np.arange(len(sample))
    again = native.answers(take_inputs(sample, rows)).matrix
    if _same(again, raw[rows]):
        return predictor
    return replace(predictor, repeats=REPEATS_IF_RANDOM)


def bind_without(native: Native, task: Task, inputs: Inputs, label: int | None) -> Predictor:
    """A model that was trained without that class may have one output fewer, and not say so."""
    try:
        return bind(native, task, inputs)
    except InputError:
        if label is None or native.classes is not None:
            raise
    return bind(native.renamed(task.classes[:label] + task.classes[label + 1 :]), task, inputs)


def _read_output(raw: np.ndarray, native: Native) -> Output:
    whole = raw.dtype.kind != "f" or (native.network is None and not (raw % 1).any())
    if raw.shape[1] == 1 and whole:
        return "labels"
    if raw.min() < 0 or raw.max() > 1:
        return "logits"
    sums_to_one = raw.shape[1] == 1 or np.allclose(raw.sum(axis=1), 1, atol=0.02)
    return "probabilities" if sums_to_one or native.network is None else "logits"


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    if first.dtype.kind != "f":
        return bool((first == second).all())
    # Wide enough for the rounding of half precision, which changes with the batch size.
    scale = np.abs(second[np.isfinite(second)]).mean()
    return bool(
        np.isclose(first, second, rtol=0.01, atol=0.01 * scale, equal_nan=True).mean() > 0.98
    )
