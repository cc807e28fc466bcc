"""Predicting several classes for each record. The outputs are log-probabilities, by label."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from privaudit.audit.data.labels import look_continuous
from privaudit.audit.data.records import Records
from privaudit.audit.models.answers import Answers
from privaudit.audit.models.native import Native, Output
from privaudit.audit.schema.errors import InputError
from privaudit.audit.tasks.classification import Classification, confidence
from privaudit.audit.tasks.prediction import Form, Sample
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.tasks.several import Several, columns_of
from privaudit.audit.tasks.several_targets import SeveralTargets
from privaudit.audit.tasks.task import Signals, Task

if TYPE_CHECKING:
    from torch import Tensor

NO_CLASS = -1e4  # fills the outputs of a label that has fewer classes than another


class SeveralLabels(Several):
    name, metric, metric_lost = "several_labels", "accuracy", "accuracy_drop"
    estimator_type, natural_output, tolerates_bfloat16 = "classifier", "probabilities", True
    part = Classification

    @classmethod
    def of(cls, labels: np.ndarray, names: Any = ()) -> "SeveralLabels":
        """A yes-or-no label has both classes, even if no record has the one."""
        task = super().of(labels, names)
        both = (Classification((0, 1)) if p.classes in ((0,), (1,)) else p for p in task.parts)
        return replace(task, parts=tuple(both))

    @classmethod
    def infer(cls, native: Native, sample: Sample) -> tuple[Native, Task, list[str]]:
        """A model that does not say what it is may prove to predict values."""
        may_be_values = not sample.is_stated and native.output is None
        are_numbers = all(column.dtype.kind in "biuf" for column in columns_of(sample.labels))
        if may_be_values and look_continuous(sample.labels):
            return SeveralTargets.infer(native, sample)
        task = cls.of(sample.labels, sample.names)
        found = task.oriented(native, sample.inputs, sample.truth)
        pieces = task.pieces(found.answers(sample.inputs))
        forms = [p.form_of(Answers(one)) for p, one in zip(task.parts, pieces, strict=True)]
        if may_be_values and are_numbers and max(forms) >= Form.LOOSE:
            return SeveralTargets.infer(native, sample)
        # The model may know classes that the records lack.
        own = zip(task.parts, task._classes_of(found, pieces), strict=True)
        parts = (Classification(c) if c and len(c) > len(p.classes) else p for p, c in own)
        return found, replace(task, parts=tuple(parts)), []

    def _classes_of(self, native: Native, pieces: list[np.ndarray]) -> list[tuple[Any, ...] | None]:
        """The classes of each piece's columns, where an estimator lists them."""
        listed = getattr(native.model, "classes_", None)
        places = [int(name) for name in native.prediction if name.isdigit()]
        if not isinstance(listed, list) or not len(listed) == len(places) == len(pieces):
            return [None] * len(pieces)
        return [tuple(np.asarray(listed[place]).tolist()) for place in places]

    def apart(self, array: np.ndarray) -> list[np.ndarray]:
        if array.ndim == 2:
            return columns_of(array)
        return [array[:, place, : len(part.classes)] for place, part in enumerate(self.parts)]

    def respell(self, labels: np.ndarray) -> np.ndarray:
        """One type for all, as estimators want it: numbers, or else text."""
        columns = self.each("respell", labels)
        if all(column.dtype.kind in "biuf" for column in columns):
            return np.column_stack(columns)
        return np.column_stack([column.astype(str) for column in columns]).astype(object)

    def output_of(self, native: Native, answers: Answers) -> Output:
        pieces, found = self.pieces(answers), set()
        for name, part, piece, own in zip(
            self.names, self.parts, pieces, self._classes_of(native, pieces), strict=True
        ):
            try:
                found.add(part.output_of(replace(native, classes=own), Answers(piece)))
            except InputError:
                raise InputError(
                    f"The label {name!r} has {len(part.classes)} classes, and the model's answer "
                    "for it does not. Give --label once for each column that the model predicts, "
                    "in its order, or pass --task regression."
                ) from None
        return next((one for one in ("logits", "probabilities") if one in found), "labels")

    def read(self, model: Predictor, answers: Answers) -> np.ndarray:
        pieces = self.pieces(answers)
        outputs = np.full((len(pieces[0]), len(pieces), self._most_classes), NO_CLASS)
        for part, piece, own, place in zip(
            self.parts,
            pieces,
            self._classes_of(model.native, pieces),
            self.apart(outputs),
            strict=True,
        ):
            is_class = piece.dtype.kind not in "f" or piece.shape[1] == 1 < len(part.classes) - 1
            output = "labels" if is_class and own is None else model.output
            one = replace(model, native=replace(model.native, classes=own), output=output)
            place[:] = part.read(one, Answers(piece))
        return outputs

    @property
    def _most_classes(self) -> int:
        return max(2, *(len(part.classes) for part in self.parts))

    def mean(self, outputs: np.ndarray) -> np.ndarray:
        return self.parts[0].mean(outputs)

    def natural(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(outputs))

    def spread(self, outputs: np.ndarray) -> float:
        return 1.0

    def signals(self, model: Predictor, records: Records) -> Signals:
        log_p, classes = model(records.inputs), self.targets(records.labels)
        flat = confidence(log_p.reshape(classes.size, -1), classes.ravel())
        each = flat.reshape(classes.shape)
        residual = np.exp(log_p[:, :, 0]) - (classes == 0)
        return self.joined({"confidence": each[..., None], "margin": each, "residual": residual})

    def pooled(self, confidence: np.ndarray) -> np.ndarray:
        """The log-odds that stand for the mean loss."""
        loss = np.maximum(-special.log_expit(confidence.astype(float)).mean(axis=1), 1e-300)
        return np.asarray(-loss - np.log(-np.expm1(-loss)))

    @property
    def width(self) -> int:
        """One logit for each yes-or-no label. If any has more classes, one for every class."""
        return len(self.parts) if self._most_classes == 2 else sum(p.width for p in self.parts)

    def scores(self, returned: "Tensor", probabilities: bool) -> "Tensor":
        """Logits with the classes along the second axis, and the labels along the third."""
        import torch

        lone = returned.shape[1] == len(self.parts)
        pieces = returned.split([1 if lone else part.width for part in self.parts], dim=1)
        logits = [p.scores(one, probabilities) for p, one in zip(self.parts, pieces, strict=True)]
        pad, most = torch.nn.functional.pad, self._most_classes
        return torch.stack(
            [pad(one, (0, most - one.shape[1]), value=NO_CLASS) for one in logits], 2
        )

    def loss(self, scores: "Tensor", targets: "Tensor", reduction: str = "mean") -> "Tensor":
        return self.reduced(self.parts[0].loss(scores, targets, "none"), reduction)

    def bounded_loss(self, scores: "Tensor", targets: "Tensor", usual: "Tensor") -> "Tensor":
        return self.parts[0].bounded_loss(scores, targets, usual).mean(dim=1)
