"""Attacks that tell forgotten records from records that no model saw.

Their references never saw either. A model that is oddly bad on a record gives it away as surely
as one that is oddly good, so they are two-sided.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from privaudit.audit.attacks.learned import LEARNED
from privaudit.audit.attacks.lira import LIRA_ONLINE
from privaudit.audit.inference.attack import Attack, Columns
from privaudit.audit.inference.evidence import Evidence
from privaudit.audit.tasks.task import Signals


def _tamed(confidence: np.ndarray) -> np.ndarray:
    return np.asarray(8 * np.arcsinh(confidence / 8))


def _measures(signals: Signals, names: set[str]) -> Iterator[np.ndarray]:
    views = _tamed(signals["confidence"])
    yield views[..., 0]
    yield special.expit(views[..., 0] / 2)
    if views.shape[-1] > 1:  # a network treats the very image differently from its neighbours
        yield views[..., 1:].mean(axis=-1)
        yield views[..., 0] - views[..., 1:].mean(axis=-1)
    if "residual" in names:
        yield np.arcsinh(signals["residual"])
    if "top" in names:  # sure of a wrong answer, or of none
        yield special.logit(signals["top"][..., 0].clip(1e-6, 1 - 1e-6))


def _surprise(target: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """What a straight line through the references leaves unexplained, so scale does not count."""
    target, usual = target - target.mean(), usual - usual.mean()
    left = target - usual * (usual @ target) / max(usual @ usual, 1e-12)
    return np.asarray(left / (left.std() + 1e-12))


def _features(evidence: Evidence, seed: int) -> Columns:
    names, smooth, rough = set(evidence.references), [], [evidence.classes]
    pairs = (_measures(signals, names) for signals in (evidence.target, evidence.references))
    for target, references in zip(*pairs, strict=True):
        usual = references.mean(axis=1)
        surprise = _surprise(target.astype(float), usual.astype(float))
        smooth += [target, surprise, np.abs(surprise), surprise * (usual - usual.mean())]
        rough += [target, usual, surprise]
    if "each" in names:  # of several labels, a single one may remember
        usual_each = _tamed(evidence.references["each"]).mean(axis=1)
        each = np.column_stack([*map(_surprise, _tamed(evidence.target["each"]).T, usual_each.T)])
        extremes = [each.max(axis=1), each.min(axis=1)]
        smooth, rough = [*smooth, *extremes], [*rough, *extremes]
    if "posterior" in names:
        others = np.exp(evidence.references["posterior"]).mean(axis=1)
        apart = np.abs(np.exp(evidence.target["posterior"]) - others).sum(axis=1)
        smooth.append(apart)
        rough.append(apart)
    return {
        "smooth": np.stack(smooth, axis=1, dtype=np.float32),
        "rough": np.stack(rough, axis=1, dtype=np.float32),
    }


def _distance(evidence: Evidence, seed: int) -> Columns:
    usual = _tamed(evidence.references["confidence"][:, :, 0]).mean(axis=1)
    return {"score": _tamed(evidence.target["confidence"][:, 0]) - usual}


def _both_versions(evidence: Evidence, seed: int) -> Columns:
    """Features of the change from the old version, the one reference, to the new, the target."""
    old = {name: values[:, 0] for name, values in evidence.references.items()}
    pairs, columns = (_measures(signals, set(old)) for signals in (old, evidence.target)), []
    for before, after in zip(*pairs, strict=True):
        columns += [before, after, before - after, np.abs(before - after)]
    if "posterior" in old:
        change = np.exp(old["posterior"]) - np.exp(evidence.target["posterior"])
        columns.append(np.log(np.linalg.norm(change, axis=1) + 1e-9))
    numbers = np.stack(columns, axis=1, dtype=np.float32)
    return {"smooth": numbers, "rough": np.column_stack([numbers, evidence.classes])}


TWO_SIDED = replace(LEARNED, title="Learned attack, two-sided", prepare=_features, references=1)
DISTANCE = Attack(
    "distance", "Distance from the retrained models", "privaudit", "scores", _distance, references=1
)
U_LIRA = replace(LIRA_ONLINE, name="u_lira", title="U-LiRA", paper="Hayes et al. 2024")
TWO_VERSIONS = replace(
    LEARNED,
    name="two_versions",
    title="Both versions together",
    paper="Chen et al. 2021",
    prepare=_both_versions,
    references=0,
    can_pass=False,
)
