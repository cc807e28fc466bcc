"""Predicting a class for each record. The outputs are log-probabilities by class."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy import special

from privaudit.audit.data import images
from privaudit.audit.data.labels import classes_in, look_continuous, named_or_numbered, positions
from privaudit.audit.data.records import Inputs, Records
from privaudit.audit.data.rules import CLASS, LABEL, Rule
from privaudit.audit.models.answers import Answers
from privaudit.audit.models.native import Native, Output
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.exhibits import Exhibit
from privaudit.audit.tasks import class_scores
from privaudit.audit.tasks.prediction import Sample, with_prediction
from privaudit.audit.tasks.predictor import Predictor, as_floats, check_width
from privaudit.audit.tasks.regression import Regression
from privaudit.audit.tasks.scale import rescaled
from privaudit.audit.tasks.task import CALIBRATED, Signals, Task

if TYPE_CHECKING:
    from torch import Tensor

LARGEST_FLOOR = 0.005  # half a vote of a hundred trees
MOST_CLASSES_KEPT = 200  # in the signal `posterior`


class Classification(Task):
    name, metric, metric_lost = "classification", "accuracy", "accuracy_drop"
    attacks = (*CALIBRATED, "modified_entropy", "confidence", "loss")
    estimator_type, natural_output, tolerates_bfloat16 = "classifier", "probabilities", True

    @classmethod
    def of(cls, labels: np.ndarray, names: Sequence[str] = ()) -> Self:
        return cls(classes_in(labels))

    @classmethod
    def infer(cls, native: Native, sample: Sample) -> tuple[Native, Task, list[str]]:
        """Find the classes. A model that does not say what it is may prove to be a regression."""
        inputs, truth, labels, listed, is_stated, _ = sample
        continuous = not is_stated and not listed and look_continuous(labels)
        likely = Regression() if continuous else cls(listed or native.classes or classes_in(labels))
        native = with_prediction(native, likely, inputs, truth)
        if (own := native.classes) is not None:
            known = (positions(classes := listed or own, own) >= 0).all()
            if len(classes) != len(own) and not known:
                raise InputError(
                    f"--classes lists {len(classes)} classes; the model has {len(own)}."
                )
            return native if known else native.renamed(classes), cls(classes), []

        answers = native.answers(inputs)
        raw, seen = answers.matrix, cls(listed or classes_in(labels))
        named = len(answers.headings) > 1 and answers.headings != tuple(range(raw.shape[1]))
        if named and (seen.positions(answers.headings) >= 0).all():
            return replace(native, classes=answers.headings), seen, []
        if truth is not None and (
            found := rescaled(native, seen, inputs, truth, ordered=bool(listed))
        ):
            return found[0], seen, [found[1]]
        if listed or answers.are_confidences:
            return native, seen, []
        if raw.shape[1] == 1 and len(seen.classes) > 2 and not is_stated:
            fractions = raw.dtype.kind == "f" and (raw % 1).any()
            if labels.dtype.kind in "iuf" and (fractions or look_continuous(labels)):
                return native, Regression(), []
        return native, *seen._with_unnamed_scores(raw)

    def _with_unnamed_scores(self, raw: np.ndarray) -> tuple[Task, list[str]]:
        if raw.shape[1] == 1 and (self.positions(raw[:, 0]) >= 0).all():  # it answers with labels
            return self, []
        width = raw.shape[1] if raw.shape[1] > 1 else max(len(self.classes), 2)
        if (positions(range(width), self.classes) >= 0).all():
            return replace(self, classes=tuple(range(width))), []
        if len(self.classes) != width:
            raise InputError(
                f"The model gives scores for {width} unnamed classes, but the labels have "
                f"{len(self.classes)} values. List the model's classes in order with --classes."
            )
        return self, [
            "The model does not name its classes, so they were taken to be the labels in sorted "
            "order. If they are not, list them with --classes."
        ]

    def targets(self, labels: np.ndarray) -> np.ndarray:
        return self.positions(labels)

    strata = targets

    def respell(self, labels: np.ndarray) -> np.ndarray:
        return np.asarray(pd.Series(self.classes).to_numpy()[self.positions(labels)])

    def as_columns(self, labels: np.ndarray) -> np.ndarray:
        return np.asarray(np.eye(len(self.classes))[self.positions(labels)])

    def can_learn(self, labels: np.ndarray) -> bool:
        return len(set(labels)) >= 2

    def label_rules(self, table: pd.DataFrame, label: str, *, training: bool) -> Iterator[Rule]:
        table[CLASS] = np.where(table[LABEL].isna(), np.nan, self.positions(table[LABEL]))
        on, every = {"column": CLASS}, list(range(len(self.classes)))
        known = ", ".join(map(str, self.classes[:10])) + (", …" if len(every) > 10 else "")
        problem = (
            f"the model does not know the label in {{rows}}. Its classes are {known}. Correct the "
            "labels, or give their names in that order with --classes."
        )
        yield Rule("label", "ExpectColumnValuesToBeInSet", {**on, "value_set": every}, problem)
        if not training:
            problem = f"only {table[CLASS].nunique()} of the model's {len(every)} classes occur."
            whole = {**on, "value_set": every}
            yield Rule("classes", "ExpectColumnDistinctValuesToContainSet", whole, problem, False)
            return
        problem = f"the label {label!r} has only one class. Training needs at least two."
        several = {**on, "min_value": 2}
        yield Rule("classes", "ExpectColumnUniqueValueCountToBeBetween", several, problem)
        problem = (
            f"the label {label!r} has its own value for most records. Check data.label and "
            "data.task."
        )
        most = {**on, "max_value": 0.5 if len(table) >= 50 else 1}
        yield Rule("classes", "ExpectColumnProportionOfUniqueValuesToBeBetween", most, problem)

    def oriented(self, native: Native, sample: Inputs, truth: np.ndarray | None) -> Native:
        native = super().oriented(native, sample, truth)
        found = None if truth is None else rescaled(native, self, sample, truth)
        return found[0] if found else native

    form_of = class_scores.form_of
    output_groups = class_scores.output_groups
    holds_more = class_scores.holds_more
    side_by_side = class_scores.side_by_side

    def output_of(self, native: Native, answers: Answers) -> Output:
        output = native.output
        if answers.are_confidences:
            return "confidences"
        if output is None or output == "values":  # a regression on 0 and 1, used as a score
            output = class_scores.read_output(answers.matrix, native)
        if output != "labels":
            check_width(answers.matrix, len(native.classes or self.classes))
        return output

    def read(self, model: Predictor, answers: Answers) -> np.ndarray:
        size, output, own = len(self.classes), model.output, model.native.classes
        if output == "labels":
            return _log_of(np.eye(size)[self.places(answers.matrix[:, 0])], model.floored)
        raw = as_floats(answers.matrix, finite=output != "logits")
        raw = raw if output == "logits" else raw.clip(0, 1)  # rounding may overstep
        if output == "confidences":  # the other classes share what is left
            chosen = np.eye(size)[self.places(np.asarray(answers.labels))]
            raw = chosen * raw + (1 - chosen) * (1 - raw) / (size - 1)
        if raw.shape[1] == 1 and len(own or self.classes) == 2:
            raw = np.hstack([np.zeros_like(raw) if output == "logits" else 1 - raw, raw])
        if output == "logits":
            scores = special.log_softmax(np.clip(raw, -1e4, 1e4), axis=1)
        else:
            scores = _log_of(raw, model.floored)
        if own is None:
            return np.asarray(scores)
        # A reference that never saw a class gives it next to no chance.
        floor = min(scores.min(), np.log(LARGEST_FLOOR)) if model.floored else -np.inf
        aligned = np.full((len(raw), size), floor)
        aligned[:, self.places(own)] = scores
        return aligned

    def places(self, answers: Sequence[Any] | np.ndarray) -> np.ndarray:
        if (places := named_or_numbered(self.classes, answers)) is None:
            raise InputError(
                "The model answers with classes that are not among the labels. List its classes "
                "with --classes, or pass --task regression."
            )
        return places

    def mean(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(special.logsumexp(outputs, axis=0) - np.log(len(outputs)))

    def natural(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(outputs))

    def spread(self, outputs: np.ndarray) -> float:
        return 1.0

    def decided(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(outputs.argmax(axis=1))

    def signals(self, model: Predictor, records: Records) -> Signals:
        classes, log_p = self.positions(records.labels), model(records.inputs)
        views = [confidence(log_p, classes)]
        for view in images.VIEWS if images.axes(records.inputs) else ():
            views.append(confidence(model(images.viewed(records.inputs, view)), classes))
        own, others = _own_and_others(log_p, classes)
        wrong = np.exp(others)
        entropy = -special.expit(-views[0]) * special.log_expit(views[0])
        entropy -= (wrong * np.log1p(-np.minimum(wrong, 1 - 1e-16))).sum(axis=1)
        signals = {
            "confidence": np.column_stack(views),
            "margin": own - others.max(axis=1),
            "entropy": -np.log(np.maximum(entropy, 1e-300)),
            "top": top_three(log_p),
        }
        return signals if log_p.shape[1] > MOST_CLASSES_KEPT else {**signals, "posterior": log_p}

    def sureness(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return confidence(outputs, targets)

    def log_likelihood(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.asarray(outputs[np.arange(len(targets)), targets])

    def foretelling(self, matrix: np.ndarray, ranks: np.ndarray, targets: np.ndarray) -> np.ndarray:
        from sklearn.linear_model import Ridge

        own = targets[:, None] == np.arange(len(self.classes))
        readings = [Ridge().fit(ranks, own.astype(float)).predict(ranks).reshape(own.shape)]
        readings += [matrix[:, : own.shape[1]]] if 2 < own.shape[1] <= matrix.shape[1] else []
        margins = (r[own] - np.where(own, -np.inf, r).max(axis=1, initial=-1e9) for r in readings)
        return np.asarray(max(margins, key=lambda margin: (margin > 0).mean()))

    def figures(self, labels: np.ndarray, outputs: np.ndarray) -> dict[str, float]:
        loss = -self.log_likelihood(outputs, truth := self.targets(labels)).mean()
        return {"loss": float(loss), "accuracy": float((self.decided(outputs) == truth).mean())}

    def evaluate(
        self, labels: np.ndarray, outputs: np.ndarray, records: str
    ) -> tuple[dict[str, float], list[Exhibit]]:
        from privaudit.audit.tasks.performance import by_class  # it loads scikit-learn

        truth, guess = self.targets(labels), self.decided(outputs)
        more, exhibits = by_class(self.classes, truth, guess, records)
        return self.figures(labels, outputs) | more, exhibits

    def skill(self, decided: np.ndarray, targets: np.ndarray, usual: np.ndarray) -> np.ndarray:
        return np.asarray(decided == targets, dtype=float)

    def scores(self, returned: "Tensor", probabilities: bool) -> "Tensor":
        from privaudit.audit.models.network import as_logits

        return as_logits(returned, probabilities)

    def loss(self, scores: "Tensor", targets: "Tensor", reduction: str = "mean") -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(scores, targets, reduction=reduction)

    def bounded_loss(self, scores: "Tensor", targets: "Tensor", usual: "Tensor") -> "Tensor":
        return self.loss(scores, targets, "none") * (scores.argmax(dim=1) == targets)

    def tally(self, scores: "Tensor", targets: "Tensor") -> tuple["Tensor", dict[str, "Tensor"]]:
        loss, sums = super().tally(scores, targets)
        return loss, sums | {"accuracy": (scores.argmax(dim=1) == targets).sum()}


def confidence(log_p: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The label's log-odds. Not from 1 - p, which rounds to 0 just where members differ most."""
    own, others = _own_and_others(log_p, classes)
    return np.asarray(own - special.logsumexp(others, axis=1))


def top_three(log_p: np.ndarray) -> np.ndarray:
    top = np.exp(-np.sort(-log_p, axis=1)[:, :3])
    return np.pad(top, ((0, 0), (0, 3 - top.shape[1])))


def _own_and_others(log_p: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, others = np.arange(len(classes)), log_p.copy()
    others[rows, classes] = -np.inf
    return log_p[rows, classes], others


def _log_of(probabilities: np.ndarray, floored: bool) -> np.ndarray:
    """Take logs. An exact zero counts as half the smallest share that the model gives at all."""
    floor = min(probabilities[probabilities > 0].min(initial=1.0) / 2, LARGEST_FLOOR)
    return np.asarray(np.log(np.maximum(probabilities, max(floor * floored, 1e-300))))
