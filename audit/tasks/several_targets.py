"""Predicting several values for each record, such as the next steps of a series."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from privaudit.audit.data.records import Records
from privaudit.audit.models.answers import Answers
from privaudit.audit.models.native import Native, Output
from privaudit.audit.tasks.predictor import Predictor, as_floats, wrong_count
from privaudit.audit.tasks.regression import Regression
from privaudit.audit.tasks.several import Several
from privaudit.audit.tasks.task import Signals, Task, closeness

if TYPE_CHECKING:
    from torch import Tensor


class SeveralTargets(Several):
    name, metric, metric_lost = "several_targets", "r2", "r2_drop"
    part = Regression

    def error(self, part: Task, answers: Answers, truth: np.ndarray) -> float:
        """Two values may rise together and lie far apart, so ranks would not tell them apart."""
        if not answers.are_numbers or answers.matrix.shape[1] > 1:
            return np.nan
        values = pd.to_numeric(pd.Series(truth), errors="coerce")
        miss = ((values - answers.matrix[:, 0]) ** 2).mean()
        return float(np.sqrt(miss / (values.var() or 1.0)))

    def output_of(self, native: Native, answers: Answers) -> Output:
        if (width := np.hstack(self.pieces(answers)).shape[1]) != self.width:
            raise wrong_count(width, self.width)
        return "values"

    def read(self, model: Predictor, answers: Answers) -> np.ndarray:
        return as_floats(np.hstack(self.pieces(answers)))

    def signals(self, model: Predictor, records: Records) -> Signals:
        truth = self.targets(records.labels)
        close = closeness(residual := (model(records.inputs) - truth) / self.each("spread", truth))
        return self.joined({"confidence": close[..., None], "margin": close, "residual": residual})

    @property
    def width(self) -> int:
        return len(self.parts)

    def output_scale(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scale, mean = np.transpose(self.each("output_scale", labels))
        return scale, mean

    def scores(self, returned: "Tensor", probabilities: bool) -> "Tensor":
        return returned

    def loss(self, scores: "Tensor", targets: "Tensor", reduction: str = "mean") -> "Tensor":
        return self.reduced((scores - targets) ** 2, reduction)

    def bounded_loss(self, scores: "Tensor", targets: "Tensor", usual: "Tensor") -> "Tensor":
        return ((scores - targets) ** 2).minimum(usual.var(dim=0)).mean(dim=1)
