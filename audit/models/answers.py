"""Whatever a model returns, as a matrix with a row for each record."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from privaudit.audit.errors import InputError

LABEL_HEADINGS = ("label", "labels", "prediction", "predictions", "pred", "class", "y_pred")


@dataclass(frozen=True)
class Answers:
    matrix: np.ndarray
    headings: tuple[Any, ...] = ()
    labels: np.ndarray | None = None  # the predicted class, where it came beside a score

    @classmethod
    def of(cls, returned: Any, records: int, prediction: tuple[str, ...] = ()) -> "Answers":
        if isinstance(returned, dict):
            returned = pd.DataFrame({key: list(values) for key, values in returned.items()})
        elif isinstance(returned, list) and returned and isinstance(returned[0], dict):
            returned = pd.DataFrame(returned)
        if len(returned) != records:
            raise InputError(f"The model gave {len(returned)} answers for {records} records.")
        if isinstance(returned, pd.Series):
            returned = returned.to_frame()
        if isinstance(returned, pd.DataFrame):
            return cls._of_table(returned)
        return cls(np.asarray(returned).reshape(records, -1))

    @classmethod
    def _of_table(cls, table: pd.DataFrame) -> "Answers":
        for name in table.columns:
            if isinstance(table[name].iloc[0], list | tuple | np.ndarray | dict):
                return cls.of(table[name].tolist(), len(table))
        scores = table.select_dtypes("floating")
        named = [name for name in table.columns if str(name).lower() in LABEL_HEADINGS]
        if named and len(scores.columns.difference(named[:1])):
            scores = scores.drop(columns=named[:1], errors="ignore")
        if scores.empty or len(scores.columns) == len(table.columns):
            return cls(table.to_numpy(), tuple(table.columns))
        label = (named or [name for name in table.columns if name not in scores.columns])[0]
        return cls(scores.to_numpy(), tuple(scores.columns), table[label].to_numpy())

    @property
    def are_confidences(self) -> bool:
        """Whether a lone score is that of the predicted class, and not always of the same class."""
        if self.labels is None or self.matrix.shape[1] > 1:
            return False
        spans = pd.Series(self.matrix[:, 0]).groupby(self.labels).agg(["min", "max"])
        if len(spans) == 2:  # one class's score would put the two on either side of a threshold
            return bool(spans["min"].max() < spans["max"].min())
        return bool(len(spans) > 2 or spans["min"].min() >= 0.5)
