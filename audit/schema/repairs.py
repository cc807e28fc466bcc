"""A repair that needs no search, as a fixed version's lineage keeps it."""

from enum import StrEnum
from typing import NamedTuple

from privaudit.audit.schema.part import Part

# Stored repairs rest on these two, so they must never change.
FEWEST_USERS = 3  # of a word that pruning leaves in the texts
PRIVATE_TOKEN = r"(?<!\S)\S*@\S+\.\S+|\w*\d(?:[ ./-]?\d){5,}\w*"  # an address, or a long number


class RepairKind(StrEnum):
    REMOVED = "removed"  # an attribute, a variable, a file, or entries of the metadata
    EMPTIED = "emptied"  # a statsmodels result
    UNFITTED = "unfitted"  # a sampler
    MADE_UP = "made_up"  # the input example
    PRUNED = "pruned"  # a vocabulary
    LEFT_OUT = "left_out"  # columns
    STRIPPED = "stripped"  # statistics


class Statistics(NamedTuple):
    holder: str
    kept: str
    lost: str  # what needs them
    lines: tuple[str, ...]

    @property
    def place(self) -> str:
        return f"the statistics of {self.holder}"


STATISTICS = {
    "trees": Statistics(
        "the trees",
        "counts, impurities, inner values, seeds and out-of-bag answers",
        "feature_importances_, SHAP values and warm starts",
        (
            'for one in np.ravel(getattr(model, "estimators_", model)):',
            "    tree, one.random_state = one.tree_, None",
            "    tree.n_node_samples[:] = tree.weighted_n_node_samples[:] = tree.impurity[:] = 0",
            "    tree.value[tree.children_left >= 0] = 0",
            'for name in ("oob_decision_function_", "oob_prediction_", "_seeds", "_rng"):',
            "    vars(model).pop(name, None)",
            "model.random_state = model._sample_weight = None",
        ),
    ),
    "histograms": Statistics(
        "HistGradientBoosting",
        "counts, gains and inner values",
        "SHAP values, partial dependence by recursion and warm starts",
        (
            "for nodes in (tree.nodes for trees in model._predictors for tree in trees):",
            '    nodes["count"] = nodes["gain"] = nodes["value"][nodes["is_leaf"] == 0] = 0',
        ),
    ),
    "lightgbm": Statistics(
        "LightGBM",
        "counts, weights, gains and inner values",
        "feature importances and SHAP values",
        (
            'text = re.sub(r"tree_sizes=.*\\n", "", booster.model_to_string(num_iteration=-1))',
            'cells = r"(?m)^(leaf_count|leaf_weight|internal_\\w+|split_gain)=(.*)$"',
            "text = re.sub(cells, lambda m: f\"{m[1]}={' '.join('0' * len(m[2].split()))}\", text)",
            "booster.model_from_string(text)",
        ),
    ),
    "xgboost": Statistics(
        "XGBoost",
        "hessians, gains and inner values",
        "feature importances by gain or cover, and SHAP values",
        (
            'saved = json.loads(booster.save_raw("json"))',
            'for tree in saved["learner"]["gradient_booster"]["model"]["trees"]:',
            '    for name in ("sum_hessian", "loss_changes", "base_weights"):',
            "        tree[name] = [0.0] * len(tree[name])",
            "booster.load_model(bytearray(json.dumps(saved).encode()))",
        ),
    ),
    "catboost": Statistics(
        "CatBoost",
        "leaf weights",
        "the feature importances and SHAP values that it works out without data",
        ("# CatBoost has no call that clears its leaf weights: fix each new version.",),
    ),
    "mlp": Statistics(
        "the multi-layer perceptron",
        "the optimizer's momentum",
        "warm starts from that momentum",
        ("del model._optimizer",),
    ),
    "keras": Statistics(
        "the Keras model",
        "the optimizer's momentum",
        "warm starts from that momentum",
        (
            "for one in model.optimizer.variables:",
            "    if len(one.shape):",
            "        one.assign(keras.ops.zeros_like(one))",
        ),
    ),
    "statsmodels": Statistics(
        "the statsmodels result",
        "the covariance of the weights",
        "standard errors, tests and intervals",
        (
            "for one in (result._results, result.model):",
            "    one.normalized_cov_params = one.cov_params_default = one.mle_retvals = None",
        ),
    ),
}


class Repair(Part):
    """It says where, and never what stood there."""

    place: str  # as the finding names it
    kind: RepairKind
    file: str | None = None  # below the model's folder
    owner: str | None = None  # a class or a function. Of statistics, their key in STATISTICS
    name: str | None = None  # of its attribute or variable
    columns: list[str] = []

    @property
    def retrains(self) -> bool:
        """Whether it changes what the model learns."""
        return self.kind in (RepairKind.PRUNED, RepairKind.LEFT_OUT)

    @property
    def is_of_metadata(self) -> bool:
        return (self.file or "").rpartition("/")[2] == "MLmodel"

    @property
    def sentence(self) -> str:
        columns = ", ".join(self.columns)
        match self.kind:
            case RepairKind.STRIPPED:
                _, kept, lost, _ = STATISTICS[self.owner or ""]
                return f"Stripped {self.place} ({kept}). The answers stay. Lost are {lost}."
            case RepairKind.EMPTIED:
                return f"Removed the training data from {self.place}. Its residuals are gone too."
            case RepairKind.UNFITTED:
                return f"Removed the rows that {self.place} kept. It stays as an unfitted step."
            case RepairKind.MADE_UP:
                return f"Replaced the real records of {self.place} with made-up ones."
            case RepairKind.PRUNED:
                return (
                    f"Pruned {self.place}: training saw {columns} without e-mail addresses, long "
                    f"numbers, and the words and names that fewer than {FEWEST_USERS} people use."
                )
            case RepairKind.LEFT_OUT:
                return (
                    f"Trained without {columns}, whose values stood in {self.place}. The model "
                    "takes the same columns as before."
                )
        if self.is_of_metadata:
            return f"Removed the metadata that held records from {self.place}."
        return f"Removed {self.place}, which the answers do not need."

    @property
    def lines(self) -> list[str]:
        """To paste into the training code."""
        match self.kind:
            case RepairKind.STRIPPED:
                return list(STATISTICS[self.owner or ""].lines)
            case RepairKind.EMPTIED:
                return ["result.remove_data()  # a formula keeps its table, so fit on arrays"]
            case RepairKind.UNFITTED:
                return [
                    "model.steps = [  # after fitting",
                    '    (name, step) for name, step in model.steps if not hasattr(step, "fit_resample")',  # noqa: E501
                    "]",
                ]
            case RepairKind.MADE_UP:
                return ["# Give log_model a made-up input_example, and no row of the data."]
            case RepairKind.PRUNED:
                masks = (
                    f'X[{one!r}] = X[{one!r}].str.replace(r"{PRIVATE_TOKEN}", " ", regex=True)'
                    for one in self.columns
                )
                return [*masks, f"vectorizer.set_params(min_df={FEWEST_USERS})"]
            case RepairKind.LEFT_OUT:
                return [f'("left_out", "drop", {self.columns!r}),  # and in no other transformer']
        if self.is_of_metadata:
            return ["# Give log_model no records as metadata."]
        if self.file:
            return [f"# Log the model without {self.file}."]
        return [f"# Set {self.place} to None before the model is logged."]
