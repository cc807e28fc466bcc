"""What one model's answers say about each record. Target and references are measured alike.

Every signal is an array with a row for each record:

confidence  log p(label) - log p(any other), on the record and then on each fixed view of it
margin      positive if the model is right, by how much
entropy     minus the log of Song and Mittal's modified entropy
top         the three largest probabilities
posterior   the log-probability of every class
residual    a regression's error, with its sign
each        of several labels: the confidence in each; and `errors`, the residual of each
gradients   norms from inside a network
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from privaudit.audit.data.records import Records
from privaudit.audit.inference.noise import answers_right, robustness
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.tasks.task import Signals

VERSION = 1  # part of the cache key: raise it when a signal changes
NOISY_COPIES = 6


@dataclass(frozen=True)
class Access:
    """What the attacker sees of a model."""

    labels_only: bool = False
    gradients: bool = False


def measure(model: Predictor, records: Records, access: Access) -> Signals:
    signals = (
        _of_labels(model, records) if access.labels_only else model.task.signals(model, records)
    )
    if access.gradients and model.native.network is not None:
        from privaudit.audit.inference.gradients import gradient_norms

        signals["gradients"] = gradient_norms(model, records)
    return {name: values.astype(np.float32) for name, values in signals.items()}


def _of_labels(model: Predictor, records: Records) -> Signals:
    """Signals without scores: confidence is how well the right answer survives noise."""
    margin = np.where(answers_right(model, records.inputs, records.labels), 1.0, -1.0)
    shares = robustness(model, records, NOISY_COPIES)
    smoothed = special.logit((shares * NOISY_COPIES + 0.5) / (NOISY_COPIES + 1))
    views = np.concatenate([(margin + smoothed.mean(axis=-1))[..., None], smoothed], axis=-1)
    return model.task.joined({"confidence": views, "margin": margin})
