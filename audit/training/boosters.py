"""References for XGBoost and LightGBM, from what a saved booster tells of its training."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from privaudit.audit.data.labels import Task
from privaudit.audit.data.records import Records
from privaudit.audit.models.boosters import adapt_xgboost, with_categories, xgboost_booster
from privaudit.audit.models.native import Native, adapt
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.recipe import Recipe, Run

QUICK_ROUNDS = 500
# These leave no mark on the trees, but a pickled estimator still has them.
NOT_IN_TREES = (
    "subsample",
    "colsample_bytree",
    "reg_alpha",
    "reg_lambda",
    "gamma",
    "scale_pos_weight",
)


@dataclass(frozen=True)
class LightGbmRecipe(Recipe):
    parameters: dict[str, Any]
    rounds: int
    task: Task

    @classmethod
    def of(cls, model: Any, task: Task) -> "LightGbmRecipe | None":
        """None if it had an objective of its own, whose code is not saved."""
        import lightgbm

        # The saved text lists every parameter under its main name, whatever alias was used.
        booster = lightgbm.Booster(model_str=getattr(model, "booster_", model).model_to_string())
        ours = ("seed", "num_threads", "num_iterations", "early_stopping", "categorical_feature")
        kept = {k: v for k, v in booster.params.items() if not any(part in k for part in ours)}
        own = kept.get("objective", "custom") == "custom"
        return None if own else cls(kept, booster.current_iteration(), task)

    @property
    def is_quick(self) -> bool:
        return self.rounds <= QUICK_ROUNDS

    @property
    def description(self) -> str:
        return "LightGBM models with the target's parameters"

    @cached_property
    def fingerprint(self) -> str:
        import lightgbm

        return fingerprint(lightgbm.Booster, self.parameters, self.rounds)

    def fit(self, records: Records, run: Run) -> Native:
        import lightgbm

        data = lightgbm.Dataset(with_categories(records.inputs), self.task.targets(records.labels))
        parameters = {**self.parameters, "seed": run.seed, "verbosity": -1, "num_threads": 0}
        return adapt(lightgbm.train(parameters, data, self.rounds))


@dataclass(frozen=True)
class XgboostRecipe(Recipe):
    parameters: dict[str, Any]
    rounds: int
    task: Task
    missing: float
    is_guess = True

    @classmethod
    def of(cls, model: Any, task: Task) -> "XgboostRecipe | None":
        """XGBoost saves trees without the parameters that grew them, so read those off them."""
        booster = xgboost_booster(model)
        learner = json.loads(booster.save_raw("json"))["learner"]
        trees = learner["gradient_booster"].get("model", {}).get("trees", [])
        trees = [{key: np.asarray(values) for key, values in tree.items()} for tree in trees[:200]]
        trees = [tree for tree in trees if tree["left_children"][0] >= 0]
        if not trees:
            return None
        leaves = np.concatenate([t["sum_hessian"][t["left_children"] < 0] for t in trees])
        parameters = {
            "objective": learner["objective"]["name"],
            "num_class": int(learner["learner_model_param"]["num_class"]),
            "max_depth": max(map(_depth, trees)),
            "eta": float(f"{np.median(np.concatenate([_learning_rates(t) for t in trees])):.2g}"),
            "min_child_weight": float(f"{leaves.min():.1g}") if leaves.min() < 25 else 1.0,
        }
        if parameters["eta"] <= 0:
            return None
        parameters |= {k: v for k in NOT_IN_TREES if (v := getattr(model, k, None)) is not None}
        return cls(
            parameters, booster.num_boosted_rounds(), task, getattr(model, "missing", np.nan)
        )

    @property
    def is_quick(self) -> bool:
        return self.rounds <= QUICK_ROUNDS

    @property
    def description(self) -> str:
        return "XGBoost models with the depth, rounds and learning rate read off the target's trees"

    @cached_property
    def fingerprint(self) -> str:
        import xgboost

        return fingerprint(xgboost.Booster, self.parameters, self.rounds, self.missing)

    def fit(self, records: Records, run: Run) -> Native:
        import xgboost

        inputs, targets = with_categories(records.inputs), self.task.targets(records.labels)
        data = xgboost.DMatrix(inputs, targets, missing=self.missing, enable_categorical=True)
        booster = xgboost.train({**self.parameters, "seed": run.seed}, data, self.rounds)
        return adapt_xgboost(booster, self.missing)


def _depth(tree: dict[str, np.ndarray]) -> int:
    level, depth = np.array([0]), 0
    while len(level := level[tree["left_children"][level] >= 0]):
        level, depth = (
            np.append(tree["left_children"][level], tree["right_children"][level]),
            depth + 1,
        )
    return depth


def _learning_rates(tree: dict[str, np.ndarray]) -> np.ndarray:
    """A node's gradient is the sum of its children's, and only leaves are scaled by the rate."""
    left, right = tree["left_children"], tree["right_children"]
    twigs = np.flatnonzero((left >= 0) & (left[left] < 0) & (left[right] < 0))
    weight = tree["sum_hessian"] + 1  # the default penalty
    scaled = (tree["split_conditions"] * weight)[[left[twigs], right[twigs]]].sum(axis=0)
    whole = (tree["base_weights"] * weight)[twigs]
    return np.asarray(scaled[whole != 0] / whole[whole != 0])
