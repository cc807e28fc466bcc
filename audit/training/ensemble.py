"""Shards that answer together. pipelines/registry/composite.py does the same in plain MLflow."""

from dataclasses import dataclass, replace

import numpy as np

from privaudit.audit.data.records import Inputs
from privaudit.audit.models.native import Native
from privaudit.audit.tasks.predictor import Predictor


@dataclass(frozen=True)
class Ensemble:
    shards: tuple[Predictor, ...]

    def native(self) -> Native:
        first = self.shards[0]
        return replace(
            first.native,
            model=self,
            call=self.predict,
            output="values" if first.task.is_regression else "probabilities",
            classes=first.task.classes or None,
            network=None,
        )

    def predict(self, inputs: Inputs) -> np.ndarray:
        """The mean of the shards' probabilities, or values."""
        answers = np.stack([replace(shard, floored=False)(inputs) for shard in self.shards])
        regression = self.shards[0].task.is_regression
        return np.asarray((answers if regression else np.exp(answers)).mean(axis=0))
