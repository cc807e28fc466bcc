"""Looking at each of several predicted labels, since their mean would hide the one that leaks."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from privaudit.audit.inference.attack import Columns
from privaudit.audit.inference.evidence import Evidence, mean_where
from privaudit.audit.inference.resemblance import TOLERANCE, resemblance
from privaudit.audit.inference.scoring import Truth
from privaudit.audit.tasks.task import Signals

MOST_SINGLED_OUT = 4  # by each of two measures. More columns would blunt the learner


def of_output(evidence: Evidence, place: int | None) -> Evidence:
    """The evidence as if the model predicted that label alone."""
    if place is None:
        return evidence

    def alone(signals: Signals) -> Signals:
        if "each" not in signals:
            return signals
        own = signals["each"][..., place]
        return signals | {"confidence": own[..., None], "margin": own}

    return replace(evidence, target=alone(evidence.target), references=alone(evidence.references))


def summed_ratios(evidence: Evidence) -> Iterator[np.ndarray]:
    """Log-ratios of IN to OUT, summed over the labels. One that memorises weighs most in them."""
    if "each" not in evidence.target:
        return
    for target, inside, outside in _measures(evidence):
        gap, lean = inside - outside, target - (inside + outside) / 2
        noise = np.minimum((target - inside) ** 2, (target - outside) ** 2).mean(axis=0)
        noise += 0.05 * (gap**2).mean(axis=0) + 1e-9
        for expected in (gap, gap.mean(axis=0)):  # for this record, and for any
            yield np.arcsinh((expected * lean / noise).sum(axis=1))


def with_single_outputs(columns: Columns, evidence: Evidence) -> Columns:
    """Add the labels on which the references memorise most, and on which the target is least like
    them. Neither choice uses anyone's membership."""
    if "each" not in evidence.target:
        return columns
    (target, inside, outside), _ = _measures(evidence)
    scale = outside.std(axis=0) + 1e-6
    oddness = (target - (inside + outside) / 2).std(axis=0) / scale
    memory = (inside - outside).mean(axis=0) / scale
    places = np.unique([np.argsort(-one)[:MOST_SINGLED_OUT] for one in (oddness, memory)])
    more = [target, target - outside, (inside - outside) * (target - (inside + outside) / 2)]
    added = [one[:, places] for one in more]
    return {name: np.hstack([one, *added], dtype=np.float32) for name, one in columns.items()}


def each_resembles(evidence: Evidence, truth: Truth) -> bool:
    """Whether the references are like the target on every label, and not only on the whole."""
    places = range(evidence.target["each"].shape[1]) if "each" in evidence.target else ()
    kept = ("each", "confidence", "margin")
    slim = replace(
        evidence,
        target={name: evidence.target[name] for name in kept if places},
        references={name: evidence.references[name] for name in kept if places},
    )
    return all(resemblance(of_output(slim, place), truth).holds(TOLERANCE) for place in places)


def _measures(evidence: Evidence) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """By record and label: the target's figure, and the IN and the OUT references' means."""
    sides = (evidence.target, evidence.references)
    signed = "errors" if "errors" in evidence.target else "each"
    for name, tamed in (("each", lambda x: 8 * np.arcsinh(x / 8)), (signed, np.arcsinh)):
        ours, theirs = (tamed(signals[name]) for signals in sides)
        if name == "errors":  # so that the references miss on the positive side
            usual = np.sign(theirs.mean(axis=1))
            ours, theirs = ours * usual, theirs * usual[:, None]
        yield ours, mean_where(theirs, evidence.inside), mean_where(theirs, ~evidence.inside)
