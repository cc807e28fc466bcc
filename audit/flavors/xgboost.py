"""XGBoost."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from privaudit.audit.data.records import Inputs, Records
from privaudit.audit.flavors.boosters import UNTELLING, Boosted, BoosterRecipe
from privaudit.audit.models.categories import with_categories
from privaudit.audit.models.native import Native, Output, is_instance
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.recipe import Recipe, Run

# These leave no mark on the trees, but a pickled estimator still has them.
NOT_IN_TREES = (
    "subsample",
    "colsample_bytree",
    "reg_alpha",
    "reg_lambda",
    "gamma",
    "scale_pos_weight",
)


class Xgboost(Boosted):
    name, module = "xgboost", "mlflow.xgboost"
    release, weights = ("xgboost", "xgb_version"), ("data",)

    def recognises(self, model: Any) -> bool:
        return is_instance(model, "xgboost", "Booster", "XGBModel")

    def adapt(self, model: Any, device: str | None, missing: float = np.nan) -> Native:
        import xgboost

        booster = xgboost_booster(model)
        objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
        is_classifier = objective.startswith(("binary:", "multi:"))
        names, missing = booster.feature_names, getattr(model, "missing", missing)

        def call(inputs: Inputs) -> Any:
            table = with_categories(inputs)
            data = xgboost.DMatrix(table, missing=missing, enable_categorical=True)
            return booster.predict(data, output_margin=is_classifier, validate_features=bool(names))

        output: Output | None = "logits" if is_classifier else "values"
        if booster is model and objective in UNTELLING:
            output = None
        types = zip(names or (), booster.feature_types or (), strict=False)
        categories = tuple(name for name, kind in types if kind == "c")
        coded = categories if categories and booster.get_categories().empty() else ()
        columns = tuple(names) if names else None
        return Native(model, call, output, columns=columns, categories=categories, coded=coded)

    def recipe(self, target: Predictor, members: Records) -> Recipe | None:
        return XgboostRecipe.of(target.native.model, target.task)

    def served_output(self, output: Output) -> Output:
        return "probabilities" if output == "logits" else output


@dataclass(frozen=True)
class XgboostRecipe(BoosterRecipe):
    missing: float
    is_guess = True
    description = (
        "XGBoost models with the depth, rounds and learning rate read off the target's trees"
    )

    @classmethod
    def of(cls, model: Any, task: Task) -> "XgboostRecipe | None":
        """Read the parameters off the trees, since XGBoost does not save those that grew them."""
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
        missing = getattr(model, "missing", np.nan)
        return cls(parameters, booster.num_boosted_rounds(), task, missing)

    @cached_property
    def fingerprint(self) -> str:
        import xgboost

        return fingerprint(xgboost.Booster, self.parameters, self.rounds, self.missing)

    def fit(self, records: Records, run: Run) -> Native:
        import xgboost

        inputs, targets = with_categories(records.inputs), self.task.targets(records.labels)
        data = xgboost.DMatrix(inputs, targets, missing=self.missing, enable_categorical=True)
        booster = xgboost.train({**self.parameters, "seed": run.seed}, data, self.rounds)
        return FLAVOR.adapt(booster, None, self.missing)


def _depth(tree: dict[str, np.ndarray]) -> int:
    level, depth = np.array([0]), 0
    while len(level := level[tree["left_children"][level] >= 0]):
        level = np.append(tree["left_children"][level], tree["right_children"][level])
        depth += 1
    return depth


def _learning_rates(tree: dict[str, np.ndarray]) -> np.ndarray:
    """Estimate the rate: a node's gradient is its children's sum, and only leaves are scaled."""
    left, right = tree["left_children"], tree["right_children"]
    twigs = np.flatnonzero((left >= 0) & (left[left] < 0) & (left[right] < 0))
    weight = tree["sum_hessian"] + 1  # the default penalty
    scaled = (tree["split_conditions"] * weight)[[left[twigs], right[twigs]]].sum(axis=0)
    whole = (tree["base_weights"] * weight)[twigs]
    return np.asarray(scaled[whole != 0] / whole[whole != 0])


def xgboost_booster(model: Any) -> Any:
    """The trees that the model answers with: its scikit-learn interface stops at the best round."""
    if not hasattr(model, "get_booster"):
        return model
    booster = model.get_booster()
    best = booster.attr("best_iteration")
    return booster if best is None else booster[: int(best) + 1]


FLAVOR = Xgboost()
