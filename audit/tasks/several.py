"""What the tasks share whose records have several labels. Each label has a task of its own."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from privaudit.audit.data.records import Inputs, probe
from privaudit.audit.data.rules import Rule
from privaudit.audit.models.answers import Answers
from privaudit.audit.models.further import Further
from privaudit.audit.models.native import Native
from privaudit.audit.models.outputs import NamedOutput
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.exhibits import Bars, Exhibit, Series
from privaudit.audit.schema.wording import metric_name
from privaudit.audit.tasks import prediction
from privaudit.audit.tasks.prediction import Form, Sample
from privaudit.audit.tasks.predictor import Predictor, wrong_count
from privaudit.audit.tasks.task import Signals, Task

if TYPE_CHECKING:
    from torch import Tensor

CLEARLY_BETTER = 0.25  # in the log of the error, for outputs to be read in another order
MOST_MATCHED = 64  # more labels than that are taken in the order of the outputs
MOST_LISTED = 20


class Several(Task):
    """Labels, targets and outputs all have a second axis, with a place for each of `parts`."""

    part: ClassVar[type[Task]]

    @classmethod
    def of(cls, labels: np.ndarray, names: Sequence[str] = ()) -> Self:
        parts = tuple(cls.part.of(column) for column in columns_of(labels))
        return cls(parts=parts, names=tuple(names or map(str, range(len(parts)))))

    @classmethod
    def infer(cls, native: Native, sample: Sample) -> tuple[Native, Task, list[str]]:
        task = cls.of(sample.labels, sample.names)
        return task.oriented(native, sample.inputs, sample.truth), task, []

    def bind(self, native: Native, inputs: Inputs) -> Predictor:
        return super().bind(self.oriented(native, probe(inputs), None), inputs)

    def holds_more(self, matrix: np.ndarray) -> bool:
        return False

    def each(self, method: str, *arrays: np.ndarray) -> list[np.ndarray]:
        """What that method of each part gives, for the part's own columns of the arrays."""
        columns = zip(self.parts, *map(self.apart, arrays), strict=True)
        return [getattr(part, method)(*own) for part, *own in columns]

    def apart(self, array: np.ndarray) -> list[np.ndarray]:
        return columns_of(array)

    def targets(self, labels: np.ndarray) -> np.ndarray:
        return np.column_stack(self.each("targets", labels))

    def as_columns(self, labels: np.ndarray) -> np.ndarray:
        return np.column_stack(self.each("as_columns", labels))

    def can_learn(self, labels: np.ndarray) -> bool:
        return all(self.each("can_learn", labels))

    def label_rules(self, table: pd.DataFrame, label: str, *, training: bool) -> Iterator[Rule]:
        """The rules of the one part of that name."""
        return self.parts[self.names.index(label)].label_rules(table, label, training=training)

    # Finding each label's prediction among what a model returns

    def oriented(self, native: Native, sample: Inputs, truth: np.ndarray | None) -> Native:
        size = len(self.parts)
        if not native.prediction:
            outputs = prediction.outputs_for(native, sample)
            if chosen := prediction.named_among(outputs, self.output) or self._chosen(
                outputs, truth
            ):
                native = prediction.reading(native, chosen)
        answers = native.answers(sample)
        if truth is None or not self._may_be_mixed_up:
            return native
        if len(native.prediction) == size or answers.matrix.shape[1] != size:
            return native
        columns = [Answers(answers.matrix[:, [place]]) for place in range(size)]
        if (order := self._order(columns, truth)) == list(range(size)):
            return native
        return _in_order(native, order)

    @property
    def _may_be_mixed_up(self) -> bool:
        """Whether the user listed the labels. Those of one array are in the model's own order."""
        return len(self.names) <= MOST_MATCHED and not all(map(str.isdigit, self.names))

    def _chosen(self, outputs: list[NamedOutput], truth: np.ndarray | None) -> list[NamedOutput]:
        """One output that predicts every label, or else an output for each."""
        if not any(one.path for one in outputs):
            return []
        size, options = len(self.parts), list[list[NamedOutput]]()
        options += ([one] for one in outputs if one.matrix.shape[1] in (size, self.width))
        answers = [Answers.from_outputs([one]) for one in outputs]
        if len(outputs) == size:
            matches = truth is not None and self._may_be_mixed_up
            order = self._order(answers, np.asarray(truth)) if matches else range(size)
            named = self._by_name(outputs)
            options.append(named or [outputs[place] for place in order])
        elif len(outputs) > size:
            options.append(self._best_of(outputs, answers, truth))
        if not options:
            raise wrong_count(sum(one.matrix.shape[1] for one in outputs), size)

        def rank(option: list[NamedOutput]) -> tuple[object, ...]:
            try:
                pieces = [Answers(one) for one in self.pieces(Answers.from_outputs(option))]
            except InputError:
                return (2,)
            forms = [part.form_of(one) for part, one in zip(self.parts, pieces, strict=True)]
            errors = [0.0] if truth is None else self._errors(pieces, truth).diagonal()
            foretells = np.mean(errors) < -CLEARLY_BETTER
            oddness = prediction.oddness(option, self)
            return max(forms) == Form.MISFIT, not foretells, max(forms), oddness, np.mean(errors)

        return min(options, key=rank)

    def _by_name(self, outputs: Sequence[NamedOutput]) -> list[NamedOutput]:
        """For each label, the one output that is called after it. None unless all have one."""
        found = [[one for one in outputs if _mentions(one, name)] for name in self.names]
        return [some[0] for some in found] if all(len(some) == 1 for some in found) else []

    def _best_of(
        self, outputs: list[NamedOutput], answers: list[Answers], truth: np.ndarray | None
    ) -> list[NamedOutput]:
        """Pick by form first, then by name, and then by how well an output foretells a label."""
        costs = np.zeros((len(self.parts), len(outputs)))
        if truth is not None:
            costs = self._errors(answers, truth).clip(-2, 2)
        for row, part, name in zip(costs, self.parts, self.names, strict=True):
            forms = np.array([part.form_of(one) for one in answers])
            row += 100 * (forms == Form.MISFIT) + 10 * (row > -CLEARLY_BETTER)
            row += 3 * (forms >= Form.LABELS) - 20 * np.array([_mentions(o, name) for o in outputs])
        return [outputs[place] for place in linear_sum_assignment(costs)[1]]

    def _order(self, answers: list[Answers], truth: np.ndarray) -> list[int]:
        """The place of each label's answer: its own, unless another order is clearly better."""
        errors = self._errors(answers, truth)
        order = linear_sum_assignment(errors)[1]
        gains = errors.diagonal() - errors[range(len(order)), order]
        return list(map(int, order if gains.max() > CLEARLY_BETTER else range(len(order))))

    def _errors(self, answers: Sequence[Answers], truth: np.ndarray) -> np.ndarray:
        """For each label and answer, the log of the error as a share of that of a blind guess."""
        labelled = zip(self.parts, columns_of(truth), strict=True)
        errors = [[self.error(part, one, own) for one in answers] for part, own in labelled]
        return np.asarray(np.log(np.nan_to_num(errors, nan=1e3).clip(0.05, 1e3)))

    def error(self, part: Task, answers: Answers, truth: np.ndarray) -> float:
        return 1 - prediction.skill(answers, part, truth)

    def pieces(self, answers: Answers) -> list[np.ndarray]:
        """The matrix that answers for each label."""
        if len(answers.parts) == (size := len(self.parts)):
            return list(answers.parts)
        matrix = np.hstack(answers.parts or [answers.matrix])
        widths = [part.width for part in self.parts]
        if matrix.shape[1] not in (size, sum(widths)):
            raise wrong_count(len(answers.parts) or matrix.shape[1], size)
        cuts = range(1, size) if matrix.shape[1] == size else np.cumsum(widths)[:-1]
        return np.hsplit(matrix, list(cuts))

    # Signals and quality

    def joined(self, signals: Signals) -> Signals:
        """Pool the labels' signals, and keep each one's too: a mean would hide one that leaks."""
        each = signals["confidence"][:, :, 0]
        found = {"confidence": self.pooled(each)[:, None], "each": each}
        found["margin"] = self.pooled(signals["margin"])
        if "residual" in signals:
            found |= {"errors": signals["residual"], "residual": signals["residual"].mean(axis=1)}
        return found

    def pooled(self, confidence: np.ndarray) -> np.ndarray:
        return np.asarray(confidence.mean(axis=1))

    def decided(self, outputs: np.ndarray) -> np.ndarray:
        return np.column_stack(self.each("decided", outputs))

    def sureness(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.pooled(np.column_stack(self.each("sureness", outputs, targets)))

    def log_likelihood(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.asarray(np.sum(self.each("log_likelihood", outputs, targets), axis=0))

    def foretelling(self, matrix: np.ndarray, ranks: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Of the label that the output foretells best, as against the same output shuffled."""
        rows = np.random.default_rng(0).permutation(len(matrix))
        found = [
            (part.foretelling(matrix, ranks, own), part.foretelling(matrix[rows], ranks[rows], own))
            for part, own in zip(self.parts, targets.T, strict=True)
        ]
        return max(found, key=lambda pair: (pair[0] > np.median(pair[1])).mean())[0]

    def skill(self, decided: np.ndarray, targets: np.ndarray, usual: np.ndarray) -> np.ndarray:
        return np.asarray(np.mean(self.each("skill", decided, targets, usual), axis=0))

    def figures(self, labels: np.ndarray, outputs: np.ndarray) -> dict[str, float]:
        return _means(self.each("figures", labels, outputs))

    def evaluate(
        self, labels: np.ndarray, outputs: np.ndarray, records: str
    ) -> tuple[dict[str, float], list[Exhibit]]:
        columns = zip(self.parts, self.apart(labels), self.apart(outputs), strict=True)
        each = [part.evaluate(truth, own, records)[0] for part, truth, own in columns]
        if len(labels) < 2:
            return _means(each), []
        cut = f" The first {MOST_LISTED} are shown." if len(each) > MOST_LISTED else ""
        title = metric_name(self.metric)
        bars = Bars(
            title="Quality by label",
            caption=f"On {records}. The model's own figures are means over its labels.{cut}",
            x_label=title,
            categories=list(self.names[:MOST_LISTED]),
            series=[Series(name=title, values=[one[self.metric] for one in each[:MOST_LISTED]])],
        )
        return _means(each), [bars]

    @staticmethod
    def reduced(losses: "Tensor", reduction: str) -> "Tensor":
        """A record's loss is the mean over its labels."""
        each = losses.mean(dim=1)
        return each if reduction == "none" else each.sum() if reduction == "sum" else each.mean()


def columns_of(array: np.ndarray) -> list[np.ndarray]:
    """Each label's column, in its own type."""
    if array.dtype != object:
        return list(np.moveaxis(array, 1, 0))
    return [pd.Series(column).infer_objects().to_numpy() for column in array.T]


def _means(figures: Iterable[Any]) -> dict[str, float]:
    means = pd.DataFrame(list(figures)).mean().items()
    return {str(name): float(value) for name, value in means if "_class_" not in str(name)}


def _mentions(output: NamedOutput, label: str) -> bool:
    def words(name: str) -> str:
        return "_" + re.sub(r"[\W_]+", "_", name.casefold()).strip("_") + "_"

    return not label.isdigit() and words(label) in words(output.name)


def _in_order(native: Native, order: list[int]) -> Native:
    """The model, with the columns of its prediction in that order."""
    return replace(
        native,
        call=lambda inputs: native.answers(inputs).matrix[:, order],
        prediction=(),
        network=None,  # it would be trained and probed in its own order
        served=lambda inputs: Further.of(native, inputs).every,
    )
