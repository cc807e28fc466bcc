"""The search for the projection's coefficients. It sees training records only, so the records
that verify the result have no say in it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

from privaudit.audit.data.records import Records
from privaudit.audit.models.network import as_logits
from privaudit.audit.stats.tuning import Range, maximise
from privaudit.audit.unlearning.fine_tuner import FineTuner
from privaudit.audit.unlearning.parameters import Svd

SPACE = {
    "alpha_retain": Range(30.0, 10.0, 300.0, log=True),
    "alpha_forget": Range(30.0, 2.0, 200.0, log=True),
    # The paper edits every layer. In a small network the first ones serve all classes alike.
    "spared": Range(0.6, 0.0, 0.75),
}
HARD = {"alpha_retain": 4.0, "alpha_forget": 100.0, "spared": 0.0}
ALLOWED = 0.004  # the share of the class that may be left
GOOD_ENOUGH = 0.01  # a loss of accuracy that ends the search
STRIDES, HALVINGS = 5, 2


@dataclass
class CoefficientSearch:
    tuner: FineTuner
    project: Callable[..., None]
    retain: Records
    forget: Records
    tried: list[tuple[float, dict[str, float]]] = field(default_factory=list)
    found_edge: bool = False

    def run(self, given: Svd) -> dict[str, float]:
        fixed, request = given.model_dump(include=set(SPACE), exclude_none=True), self.tuner.request
        if not (space := {name: values for name, values in SPACE.items() if name not in fixed}):
            return fixed

        def score(**proposed: float) -> float:
            request.progress("Searching the projection", len(self.tried), given.trials)
            point, edge = fixed | proposed, None
            if "alpha_retain" in space and (edge := self._edge(point)) is not None:
                point["alpha_retain"], self.found_edge = edge, True
            self.project(**point)
            left = 0 if edge else max(self._right(self.forget).mean() - ALLOWED, 0)
            self.tried.append((float(self._right(self.retain).mean() - 10 * left), point))
            return self.tried[-1][0]

        enough = float(self._right(self.retain).mean()) - GOOD_ENOUGH
        maximise(score, space, trials=given.trials, enough=enough, seed=request.run.seed)
        if not self.found_edge:  # the last resort: every layer, and hard
            score(**{name: value for name, value in HARD.items() if name in space})
        return max(self.tried, key=lambda trial: trial[0])[1]

    def _edge(self, point: dict[str, float]) -> float | None:
        """The best points lie on a narrow ridge, where the class has only just gone. So from each
        proposal alpha_retain is moved to there: the higher it is, the more of everything stays."""
        gone, there, alpha = list[float](), list[float](), point["alpha_retain"]
        for _ in range(STRIDES):
            (gone if self._is_gone({**point, "alpha_retain": alpha}) else there).append(alpha)
            if gone and there:
                break
            alpha = alpha * 2 if gone else alpha / 2
        for _ in range(HALVINGS if gone and there else 0):
            alpha = (max(gone) * min(there)) ** 0.5
            (gone if self._is_gone({**point, "alpha_retain": alpha}) else there).append(alpha)
        return max(gone, default=None)

    def _is_gone(self, point: dict[str, float]) -> bool:
        self.project(**point)
        left, size = 0, len(self.forget)
        for rows in np.split(np.arange(size), [size // 10, size // 3]):  # a "no" needs only a few
            left += self._right(self.forget.take(rows)).sum() if len(rows) else 0
            if left > ALLOWED * size:
                return False
        return True

    def _right(self, records: Records) -> np.ndarray:
        scores = torch.from_numpy(self.tuner.network.predict(records.inputs))
        answers = as_logits(scores, self.tuner.plan.gives_probabilities).argmax(dim=1).numpy()
        return np.asarray(answers == self.tuner.task.positions(records.labels))
