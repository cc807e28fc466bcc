"""Predicting one value for each record."""

import numpy as np

from privaudit.audit.data.records import Records
from privaudit.audit.schema.exhibits import Exhibit
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.tasks.task import Signals, Task, closeness


class Regression(Task):
    name, metric, metric_lost = "regression", "r2", "r2_drop"

    def signals(self, model: Predictor, records: Records) -> Signals:
        truth = self.targets(records.labels)
        close = closeness(residual := (model(records.inputs) - truth) / self.spread(truth))
        return {"confidence": close[:, None], "margin": close, "residual": residual}

    def figures(self, labels: np.ndarray, outputs: np.ndarray) -> dict[str, float]:
        return {"loss": float(np.mean((outputs - self.targets(labels)) ** 2))}

    def evaluate(
        self, labels: np.ndarray, outputs: np.ndarray, records: str
    ) -> tuple[dict[str, float], list[Exhibit]]:
        from sklearn.metrics import mean_absolute_error, r2_score

        figures, truth = self.figures(labels, outputs), self.targets(labels)
        figures["mean_absolute_error"] = float(mean_absolute_error(truth, outputs))
        return figures | ({"r2": float(r2_score(truth, outputs))} if len(truth) > 1 else {}), []

    def skill(self, decided: np.ndarray, targets: np.ndarray, usual: np.ndarray) -> np.ndarray:
        return np.asarray(1 - (decided - targets) ** 2 / (usual.var() or 1.0))

    def output_scale(self, labels: np.ndarray) -> tuple[float, float]:
        return self.spread(values := self.targets(labels)), float(values.mean())
