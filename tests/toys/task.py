"""Predicting how often something happens, judged by the Poisson likelihood."""

import numpy as np
from scipy import stats

from privaudit.audit.data.rules import LABEL, Rule
from privaudit.audit.tasks.task import Task


class Counts(Task):
    name, metric, metric_lost = "counts", "log_likelihood", "accuracy_drop"
    attacks, checks = ("learned", "loss"), ("stealing",)

    def label_rules(self, table, label, *, training):
        problem = "a count is negative in {rows}."
        yield Rule(
            label, "ExpectColumnValuesToBeBetween", {"column": LABEL, "min_value": 0}, problem
        )

    def skill(self, decided, targets, usual):
        return stats.poisson.logpmf(targets, np.maximum(decided, 1e-3))

    def signals(self, model, records):
        likely = self.skill(model(records.inputs), self.targets(records.labels), None)
        return {"confidence": likely[:, None], "margin": likely + 2}

    def figures(self, labels, outputs):
        likely = float(self.skill(outputs, self.targets(labels), None).mean())
        return {"loss": -likely, self.metric: likely}
