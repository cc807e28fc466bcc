"""XGBoost's parameters, read off its trees, since it does not save those that grew them."""

import json
from typing import Any

import numpy as np

from privaudit.audit.readings.boosting.xgboost import QUANTILES, noted_in

Tree = dict[str, np.ndarray]
MOST_TREES = 200
FEWEST_TO_CROWD = 40
ESTIMATED = (
    *("eta", "lambda", "alpha", "gamma", "max_depth", "min_child_weight", "max_leaves"),
    *("grow_policy", "subsample", "colsample_bytree"),
)


def parameters_of(booster: Any) -> dict[str, Any] | None:
    """The parameters that leave a mark on the trees, or None if there are no trees to read."""
    learner = learner_of(booster)
    if noted := noted_in(learner):
        return dict(noted["parameters"]) or None
    if not (trees := _grown(learner)):
        return None
    parameters = _objective(learner)
    parameters["num_class"] = int(learner["learner_model_param"]["num_class"])
    parameters |= _tidied(_shrinkage(trees)) | _limits(trees, booster.num_features())
    together = int(learner["gradient_booster"]["model"]["gbtree_model_param"]["num_parallel_tree"])
    if together > 1:  # a forest, whose trees share the learning rate
        parameters |= {"num_parallel_tree": together, "eta": parameters["eta"] * together}
    return parameters if parameters["eta"] > 0 else None


def settings_of(learner: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """What made the leaves' values: as the trees show it, or else as the booster is set up."""
    if noted := noted_in(learner):
        return dict(noted["settings"])
    booster = config["learner"]["gradient_booster"]
    own = booster.get("gbtree", booster).get("tree_train_param", {})
    usual = {"eta": 0.3, "lambda": 1.0, "alpha": 0.0}
    settings = _objective(learner) | {name: float(own.get(name, v)) for name, v in usual.items()}
    trees, limit = _grown(learner), 0.0
    if trees:
        # Weights that were clipped all have the same size.
        sizes = [np.abs(tree["base_weights"][tree["left_children"] >= 0]) for tree in trees]
        most = np.concatenate(sizes).max()
        limit = float(most) if sum((one == most).sum() for one in sizes) > 2 else 0.0
        found = _shrinkage(trees, limit)
        # A loaded booster has the default rate, whatever grew it. Few trees show only the rate.
        is_loaded = np.isclose(settings["eta"], usual["eta"]) and found["eta"] > 0
        if settings["objective"] not in QUANTILES and ("lambda" in found or is_loaded):
            settings |= found
    return settings | {"limit": limit}


def subsample_of(booster: Any, unsampled: Any, records: int) -> float | None:
    """The share of rows that each tree saw, by comparison with trees that saw all the `records`."""
    ours, whole = (
        np.array([tree["sum_hessian"][0] for tree in _trees(learner)])[
            learner["gradient_booster"]["model"]["tree_info"][:MOST_TREES] == np.int64(0)
        ]
        for learner in map(learner_of, (booster, unsampled))
    )
    if (
        min(len(ours), len(whole)) < 3
        or not 0.05 < (share := float(np.mean(ours[:2] / whole[:2]))) < 0.975
    ):
        return None
    # Fewer rows or lighter weights lower the sums too, but only sampling makes them jump.
    jumps = np.median(np.abs(np.diff(ours, 2)) / ours[1:-1])
    return round(share * 20) / 20 if jumps > 0.5 * ((1 - share) / share / records) ** 0.5 else None


def rate_of(booster: Any, unscaled: Any) -> float:
    """The learning rate, by comparison with a first tree that was grown at a rate of 1."""
    if noted := noted_in(learner_of(booster)):
        return float(noted["settings"]["eta"])
    sizes = []
    for tree in (_trees(learner_of(one))[0] for one in (booster, unscaled)):
        leaves = tree["left_children"] < 0
        values, rows = np.abs(tree["split_conditions"][leaves]), tree["sum_hessian"][leaves]
        sizes.append(np.average(values, weights=rows))
    return _rounded(sizes[0] / sizes[1], 2)


def learner_of(booster: Any) -> dict[str, Any]:
    try:
        return dict(json.loads(booster.save_raw("json"))["learner"])
    except TypeError:  # before release 1.6 it has only its binary format
        return {"gradient_booster": {}}


def _trees(learner: dict[str, Any]) -> list[Tree]:
    trees = learner["gradient_booster"].get("model", {}).get("trees", [])
    return [{key: np.asarray(values) for key, values in one.items()} for one in trees[:MOST_TREES]]


def _grown(learner: dict[str, Any]) -> list[Tree]:
    """The trees that have a split. None of them if a leaf holds several values."""
    trees = [tree for tree in _trees(learner) if tree["left_children"][0] >= 0]
    return [] if trees and int(trees[0]["tree_param"].item()["size_leaf_vector"]) > 1 else trees


def _objective(learner: dict[str, Any]) -> dict[str, Any]:
    parameters = {"objective": learner["objective"]["name"]}
    for own in learner["objective"].values():  # such as scale_pos_weight
        parameters |= own if isinstance(own, dict) else {}
    return parameters


def _tidied(found: dict[str, float]) -> dict[str, float]:
    penalties = {name: _rounded(round(v, 3), 3) for name, v in found.items() if name != "eta"}
    return {"eta": _rounded(found["eta"], 4 if penalties else 2), **penalties}


def _shrinkage(trees: list[Tree], limit: float = 0.0) -> dict[str, float]:
    """The learning rate and the penalties. A node's gradient is the sum of its two leaves'.

    With a node's weight w and hessian h, its gradient is -(w (h + lambda) + alpha sign w), and a
    leaf holds eta times its weight. That is linear in eta, eta lambda, eta alpha and lambda.
    """
    columns = []
    largest = max(np.abs(one["split_conditions"][one["left_children"] < 0]).max() for one in trees)
    for tree in trees:
        left, right, hessian = tree["left_children"], tree["right_children"], tree["sum_hessian"]
        twigs = np.flatnonzero((left >= 0) & (left[left] < 0) & (left[right] < 0))
        pairs = np.stack([left[twigs], right[twigs]])
        own, leaves = tree["base_weights"][twigs], tree["split_conditions"][pairs]
        signs = np.sign(own) - np.sign(leaves).sum(axis=0)
        terms = [own * hessian[twigs], own, signs, -leaves.sum(axis=0)]
        terms.append((leaves * hessian[pairs]).sum(axis=0))
        is_free = (own != 0) & (leaves != 0).all(axis=0)
        if limit:
            is_free &= (np.abs(own) < limit) & (np.abs(leaves) < 0.999 * largest).all(axis=0)
        columns.append(np.array(terms)[:, is_free])
    *terms, wanted = np.hstack(columns)
    if not len(wanted):
        return {"eta": 0.0}
    solved = np.linalg.lstsq(given := np.column_stack(terms), wanted)[0]
    is_exact = np.abs(given @ solved - wanted).mean() < 1e-3 * np.abs(wanted).mean()
    if len(wanted) < 2 * len(terms) or not is_exact or solved[0] <= 0:  # as with clipped leaves
        return {"eta": float(np.median((wanted - terms[3]) / (terms[0] + terms[1])))}
    return {"eta": solved[0], "lambda": max(solved[3], 0), "alpha": max(solved[2] / solved[0], 0)}


def _limits(trees: list[Tree], features: int) -> dict[str, Any]:
    """The limits on a tree's growth. Where one binds, values crowd against it."""
    inner = [tree["left_children"] >= 0 for tree in trees]
    pairs = list(zip(trees, inner, strict=True))
    depth, splits = max(map(_depth, trees)), np.array([one.sum() for one in inner])
    hessians = np.concatenate([tree["sum_hessian"][~split] for tree, split in pairs])
    gains = np.concatenate([tree["loss_changes"][split] for tree, split in pairs])
    used = np.array([len(set(tree["split_indices"][split])) for tree, split in pairs])
    least = _floor(hessians) or min(float(hessians.min()), 1.0)
    limits: dict[str, Any] = {"max_depth": depth, "min_child_weight": least}
    if 1 < least < 1.25:  # the default, which few leaves come near
        limits["min_child_weight"] = 1.0
    is_stunted = splits < 2**depth - 1
    if is_stunted.all() and len(trees) >= 10 and (splits == splits.max()).mean() > 0.7:
        limits |= {"max_leaves": int(splits.max()) + 1, "grow_policy": "lossguide"}
    elif is_stunted.mean() > 0.1 and (gamma := _floor(gains)):
        limits["gamma"] = gamma
    most = used.max()
    if most < min(features, splits.max() / 1.5) and (used == most).mean() > 0.25 and len(used) > 9:
        limits["colsample_bytree"] = _rounded((most + 0.5) / features, 3)
    return limits


def _floor(values: np.ndarray) -> float | None:
    """The round number just under the values, if many of them lie close to it."""
    least = float(values.min())
    if len(values) < FEWEST_TO_CROWD or least < 0.01 or np.sort(values)[9] > 1.25 * least:
        return None
    step = 10 ** (np.floor(np.log10(least)) - 1)
    return _rounded(np.floor(least / step + 1e-4) * step, 2)


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def _depth(tree: Tree) -> int:
    level, depth = np.array([0]), 0
    while len(level := level[tree["left_children"][level] >= 0]):
        level = np.append(tree["left_children"][level], tree["right_children"][level])
        depth += 1
    return depth
