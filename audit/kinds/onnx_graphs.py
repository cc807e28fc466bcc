"""What an ONNX graph tells of the model that it was made from."""

from collections import Counter
from typing import Any

import numpy as np

Surrogate = tuple[str, dict[str, Any]]
LINEAR: list[Surrogate] = [("unscaled_linear_model", {}), ("logistic_regression", {})]
MOST_TREES, MOST_ROUNDS, DEEPEST_EXACT = 300, 1000, 8
# In a forest, with its bootstrap, a leaf has about this many times the fewest records allowed.
RECORDS_PER_LEAF = 3.5


def surrogates_of(model: Any, members: int, classes: int) -> list[Surrogate]:
    """The families, with their parameters, that could have made this graph."""
    from onnx.helper import get_attribute_value

    nodes = {node.op_type: node for node in model.graph.node}
    for name in ("TreeEnsembleClassifier", "TreeEnsembleRegressor"):
        if name in nodes:
            given = {one.name: get_attribute_value(one) for one in nodes[name].attribute}
            return _of_trees(given, members, classes, one_hot="OneHotEncoder" in nodes)
    if nodes.keys() & {"SVMClassifier", "SVMRegressor"}:
        return [("support_vector_machine", {}), *LINEAR]
    if nodes.keys() & {"LinearClassifier", "LinearRegressor"}:
        return LINEAR
    if "Conv" in nodes or not (widths := _widths(model.graph)):
        return []
    layers = {"hidden_layer_sizes": tuple(widths[:-1])}
    layers |= {"activation": "tanh"} if "Tanh" in nodes and "Relu" not in nodes else {}  # type: ignore[dict-item]
    networks = [("unscaled_network", {**layers, "max_iter": epochs}) for epochs in (15, 60, 200)]
    return [*networks, ("small_network", {**layers})] if widths[:-1] else LINEAR


def _widths(graph: Any) -> list[int]:
    """The number of outputs of each dense layer."""
    shapes = {one.name: tuple(one.dims) for one in graph.initializer if len(one.dims) == 2}
    return [
        shapes[node.input[1]][not any(one.name == "transB" and one.i for one in node.attribute)]
        for node in graph.node
        if node.op_type in ("MatMul", "Gemm") and node.input[1] in shapes
    ]


def _of_trees(
    given: dict[str, Any], members: int, classes: int, *, one_hot: bool
) -> list[Surrogate]:
    depths, leaves = _depths_and_leaves(given)
    depth, count = max(*depths, 1), len(depths)
    is_cut = np.mean(np.array(depths) == depth) > 0.5
    values = np.array(given.get("class_weights") or given.get("target_weights") or [0.0])
    is_boosted = given.get("post_transform", b"NONE") != b"NONE" or any(
        given.get("base_values", ())
    )
    if count > 1 and (is_boosted or (classes and values.min() < 0)):
        rounds = min(max(count // (classes if classes > 2 else 1), 1), MOST_ROUNDS)
        shape = {"max_iter": rounds, "max_leaf_nodes": max(*leaves, 2)}
        shape |= {"max_depth": depth} if is_cut else {}
        kind = "one_hot_boosting" if one_hot else "gradient_boosting"
        binned = [
            (kind, {**shape, "learning_rate": rate, "min_samples_leaf": fewest})
            for rate, fewest in ((0.1, 20), (0.3, 5), (0.03, 20))
        ]
        exact = [("exact_boosting", {"n_estimators": rounds, "max_depth": depth})]
        return [*binned, *exact * (depth <= DEEPEST_EXACT)]
    fewest = max(round(members / np.mean(leaves) / RECORDS_PER_LEAF), 2)
    shapes: list[dict[str, Any]] = [{}, {"min_samples_leaf": fewest}]
    shapes += [{"max_depth": depth}] if is_cut else []
    if count == 1:
        return [("decision_tree", shape) for shape in shapes]
    size = {"n_estimators": min(count, MOST_TREES)}
    return [*(("random_forest", size | shape) for shape in shapes), ("extra_trees", size)]


def _depths_and_leaves(given: dict[str, Any]) -> tuple[list[int], list[int]]:
    """Of each tree."""
    keys = ("treeids", "nodeids", "modes", "truenodeids", "falsenodeids")
    nodes = list(zip(*(given[f"nodes_{key}"] for key in keys), strict=True))
    children = {(tree, node): sides for tree, node, mode, *sides in nodes if mode != b"LEAF"}
    leaves = Counter(tree for tree, _, mode, *_ in nodes if mode == b"LEAF")
    depths = []
    for tree in leaves:
        level, depth = [0], 0
        while level := [child for node in level for child in children.get((tree, node), ())]:
            depth += 1
        depths.append(depth)
    return depths, list(leaves.values())
