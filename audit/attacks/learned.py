"""The learned attack: a learner on every signal, taught by stand-ins and by other folds."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from privaudit.audit.inference.attack import Attack, Columns
from privaudit.audit.inference.each_output import summed_ratios, with_single_outputs
from privaudit.audit.inference.evidence import Evidence, mean_where
from privaudit.audit.inference.learner import blend, boosted_trees, learn, small_network
from privaudit.audit.stats.tuning import Range
from privaudit.audit.tasks.task import Signals

STAND_IN_ROWS = 60_000
FEW_COLUMNS = 24  # as without views and gradients. A longer training then finds no more


def _measures(signals: Signals, evidence: Evidence, white_box: bool) -> Iterator[np.ndarray]:
    """The numbers by which the target and the references are compared."""
    views = 8 * np.arcsinh(signals["confidence"] / 8)  # tames the far tails
    yield views[..., 0]
    yield special.expit(views[..., 0] / 2)
    if views.shape[-1] > 1:
        # A network is surer of the very image that it trained on than of its neighbours.
        for others in (views[..., 1], views[..., 2:].mean(axis=-1)):
            yield others
            yield views[..., 0] - others
    if "residual" in evidence.target:
        # Signed so that the references miss on the positive side, which a member is pulled from.
        usual = np.sign(evidence.references["residual"].mean(axis=1))
        yield np.arcsinh(signals["residual"].T * usual).T
    elif "posterior" not in evidence.target or evidence.target["posterior"].shape[1] > 2:
        yield np.arcsinh(signals["margin"])
    if white_box:
        yield from np.moveaxis(signals["gradients"], -1, 0)


def features(evidence: Evidence, white_box: bool) -> Columns:
    smooth, rough = [], [evidence.classes]
    ours = _measures(evidence.target, evidence, white_box)
    theirs = _measures(evidence.references, evidence, white_box)
    for target, references in zip(ours, theirs, strict=True):
        inside = mean_where(references, evidence.inside)
        outside = mean_where(references, ~evidence.inside)
        gap, lean = inside - outside, target - (inside + outside) / 2
        smooth += [target, gap, lean, gap * lean]  # the last is the log-ratio of two Normals
        rough += [target, outside, gap, lean, target - outside, gap * lean]
    for sign in (1, -1):  # RMIA's ratio, for the label and for its complement
        target = special.log_expit(sign * evidence.target["confidence"][:, 0])
        usual = special.expit(sign * evidence.references["confidence"][:, :, 0]).mean(axis=1)
        rough.append(np.tanh(target - np.log(usual + 1e-30)))
        smooth.append(rough[-1])
    summed = list(summed_ratios(evidence))
    smooth, rough = [*smooth, *summed], [*rough, *summed]
    return {
        "smooth": np.stack(smooth, axis=1, dtype=np.float32),
        "rough": np.stack(rough, axis=1, dtype=np.float32),
    }


def prepare(evidence: Evidence, seed: int, white_box: bool = False) -> Columns:
    """The features, and the answers of two learners taught by references standing in as target.

    Stand-ins give many examples, balanced and free of the target's membership. Where they differ
    from the target, the cross-fitted learner finds out how far to trust them.
    """
    columns = features(evidence, white_box)
    if not (stand_ins := evidence.stand_ins(STAND_IN_ROWS, seed)):
        return with_single_outputs(columns, evidence)
    examples = np.concatenate([features(stand_in, white_box)["rough"] for stand_in, _ in stand_ins])
    member = np.concatenate([member for _, member in stand_ins])
    brief = examples.shape[1] <= FEW_COLUMNS
    rounds, leaves, rate = (30, 12, 0.22) if brief else (50, 16, 0.15)
    trees = boosted_trees(len(member), seed, rounds=rounds, leaves=leaves, rate=rate)
    trees.fit(examples, member)
    network = small_network(examples, member, seed, hidden=(32, 32), brief=brief)
    odds = np.column_stack([trees.decision_function(columns["rough"]), network(columns["rough"])])
    columns = with_single_outputs(columns, evidence)
    return {
        "smooth": np.hstack([columns["smooth"], odds, np.maximum(odds, 0)], dtype=np.float32),
        "rough": np.hstack([columns["rough"], odds], dtype=np.float32),
    }


LEARNED = Attack(
    "learned",
    "Learned attack",
    "privaudit",
    "scores",
    prepare,
    learn,
    blend,
    {"tree_weight": Range(0.25, 0.1, 0.5)},
    references=2,
    can_pass=True,
)
WHITE_BOX = replace(
    LEARNED,
    name="white_box",
    title="Learned attack, with gradients",
    paper="after Nasr et al. 2019",
    access="weights",
    prepare=partial(prepare, white_box=True),
    signal="gradients",
)
