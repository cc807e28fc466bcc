"""The pyfunc wrappers and torch modules of the registry. They are pickled with their models."""

from typing import Any

import numpy as np
import pandas as pd
from mlflow.pyfunc import PythonModel


class Scores(PythonModel):
    def __init__(self, model: Any) -> None:
        self.model = model

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> Any:
        return self.served(self.model.predict_proba(model_input)[:, 1])

    def served(self, chance: np.ndarray) -> Any:
        return chance


class Decisions(Scores):
    def served(self, chance: np.ndarray) -> Any:
        return pd.DataFrame({"decision": np.where(chance > 0.5, "yes", "no"), "score": chance})


class Points(Scores):
    """A score card, on which more points mean a lower chance."""

    def served(self, chance: np.ndarray) -> Any:
        chance = chance.clip(1e-4, 1 - 1e-4)
        return (600 - 50 * np.log(chance / (1 - chance))).round()


class Labels(Scores):
    def served(self, chance: np.ndarray) -> Any:
        return (chance > 0.5).astype(int)


class Keeping(Scores):
    """It ships the rows that it was trained on, to explain its answers with."""

    def __init__(self, model: Any, rows: pd.DataFrame) -> None:
        self.model, self.background = model, rows
