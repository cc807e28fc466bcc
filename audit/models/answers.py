"""A model's prediction, as a matrix with a row for each record."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from privaudit.audit.models.outputs import NamedOutput, outputs_of
from privaudit.audit.schema.errors import InputError


@dataclass(frozen=True)
class Answers:
    matrix: np.ndarray
    headings: tuple[Any, ...] = ()
    labels: np.ndarray | None = None  # the predicted class, where it came beside a score
    parts: tuple[np.ndarray, ...] = ()  # each output's own matrix, if there were several

    @classmethod
    def of(cls, returned: Any, records: int, prediction: tuple[str, ...] = ()) -> "Answers":
        """Read what a model returned. Of several outputs, `prediction` names those to take."""
        every = outputs_of(returned, records, several=bool(prediction))
        outputs = {output.name: output for output in every if output.by_record}
        if not outputs:
            raise InputError(f"The model did not give an answer for each of {records} records.")
        if prediction and outputs.keys() >= {*prediction}:
            return cls.from_outputs([outputs[name] for name in prediction])
        if prediction and len(outputs) > 1:
            raise InputError("The model gives other outputs for some records than for others.")
        return cls.from_outputs(list(outputs.values()))

    @classmethod
    def from_outputs(cls, outputs: Sequence[NamedOutput]) -> "Answers":
        """One matrix, a column for each class, or a score followed by its label."""
        first, last = outputs[0], outputs[-1]
        if len(outputs) == 1:
            return cls(first.matrix)
        parts = tuple(output.matrix for output in outputs)
        if len(outputs) == 2 and _are_labels(last.values, beside=first.values):
            return cls(first.matrix, labels=last.values, parts=parts)
        headings = tuple(output.path[-1] for output in outputs)
        return cls(np.hstack(parts), headings, parts=parts)

    @property
    def are_numbers(self) -> bool:
        return self.matrix.dtype.kind in "iuf" and bool(np.isfinite(self.matrix).any())

    @property
    def are_confidences(self) -> bool:
        """Whether a lone score is that of the predicted class, and not always of the same class."""
        if self.labels is None or self.matrix.shape[1] > 1:
            return False
        spans = pd.Series(self.matrix[:, 0]).groupby(self.labels).agg(["min", "max"])
        if len(spans) == 2:  # one class's score would put the two on either side of a threshold
            return bool(spans["min"].max() < spans["max"].min())
        return bool(len(spans) > 2 or spans["min"].min() >= 0.5)


def _are_labels(values: np.ndarray, beside: np.ndarray) -> bool:
    if values.dtype.kind != "f" or values.ndim > 1:
        return values.ndim == 1
    complements = beside.dtype.kind in "iuf" and np.allclose(values + beside.T, 1)
    return not (values % 1).any() and not complements
