"""All that a test of forgetting asks of one model. Original, candidate and retrained are alike."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from privaudit.audit.checks.unlearning.trial import ForgettingTrial
from privaudit.audit.data.records import Records
from privaudit.audit.inference.signals import Access, measure
from privaudit.audit.schema.errors import NotApplicable
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.tasks.task import Signals

VERSION = 2  # part of the cache key: raise it when a reading changes
SIGNAL = "signal_"


@dataclass(frozen=True)
class Depth:
    """How far into a model the test looks."""

    labels_only: bool = False
    rounds: int = 0  # of relearning. Without any there is no linear probe either


@dataclass(frozen=True)
class Reading:
    """What one model answered, as arrays that a cache can keep:

    signal_*                  the signals of the membership check, on the pool
    pool, test, retained      the answer for each of those records: a class's position, or a value
    sureness                  the confidence on the test records
    probe                     which probed records a new last layer gets right
    loss                      on the forgotten records
    relearning                that loss after each round of relearning, for each run
    recited                   which of the pool's texts give a passage, an answer or a secret back
    seconds                   that its training took
    """

    arrays: Mapping[str, np.ndarray]

    @classmethod
    def of(
        cls, model: Predictor, trial: ForgettingTrial, depth: Depth, *, runs: int = 1
    ) -> "Reading":
        signals = measure(model, trial.pool, Access(depth.labels_only))
        arrays = {SIGNAL + name: values for name, values in signals.items()}
        arrays["pool"] = _answers(model, trial.pool, signals)
        arrays["retained"] = _answers(model, trial.retained, {})
        outputs, truth = model(trial.test.inputs), trial.task.targets(trial.test.labels)
        arrays["test"] = trial.task.decided(outputs)
        arrays["sureness"] = trial.task.sureness(outputs, truth)
        if (language := model.native.language) is not None:
            from privaudit.audit.checks.extraction.returned import recited_by

            arrays["recited"] = recited_by(language, trial.pool)
        if model.native.network is not None and depth.rounds:
            from privaudit.audit.checks.unlearning import recovery

            with suppress(NotApplicable):
                arrays["probe"] = recovery.linear_probe(model, trial)
            curves = [recovery.relearn(model, trial, depth.rounds, run) for run in range(runs)]
            arrays |= {"relearning": np.array(curves)} if curves else {}
            arrays["loss"] = (curves or [recovery.relearn(model, trial, 0, 0)])[0][0]
        return cls(arrays)

    @property
    def signals(self) -> Signals:
        named = self.arrays.items()
        return {name.removeprefix(SIGNAL): a for name, a in named if name.startswith(SIGNAL)}

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def skill(self, name: str, records: Records, trial: ForgettingTrial) -> np.ndarray:
        """The skill on each record. Its mean is the accuracy, R², or minus the loss."""
        targets, usual = (trial.task.targets(some.labels) for some in (records, trial.test))
        return trial.task.skill(self[name], targets, usual)


def _answers(model: Predictor, records: Records, signals: Signals) -> np.ndarray:
    outputs = signals["posterior"] if "posterior" in signals else model(records.inputs)
    return model.task.decided(outputs)
