"""XGBoost."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from privaudit.audit.compute.remote import anywhere, library_of
from privaudit.audit.data.records import Inputs, Records
from privaudit.audit.flavors import xgboost_trees
from privaudit.audit.flavors.boosters import UNTELLING, Boosted, BoosterRecipe
from privaudit.audit.flavors.reproduction import is_as_near
from privaudit.audit.flavors.spaces.boosting import XGBOOST
from privaudit.audit.models.categories import with_own_categories
from privaudit.audit.models.estimators import is_xgboost, typed_for, with_categories
from privaudit.audit.models.native import Native, Output
from privaudit.audit.readings.boosting.reading import BoostedReading
from privaudit.audit.readings.boosting.xgboost import QUANTILES, ensemble_of
from privaudit.audit.readings.reading import Candidates, Reading, UnreadableError
from privaudit.audit.schema.settings import Release
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.recipe import Recipe, Run
from privaudit.audit.training.space import Changes, SearchSpace

TRIAL_ROUNDS, TRIAL_SEEDS = 8, 3


class Xgboost(Boosted):
    name, module = "xgboost", "mlflow.xgboost"
    release, weights = ("xgboost", "xgb_version"), ("data",)

    def recognises(self, model: Any) -> bool:
        return anywhere(is_xgboost)(model)

    def adapt(
        self, model: Any, device: str | None, missing: float = np.nan, rounds: int = 0
    ) -> Native:
        """Adapt it, with only its first `rounds` if given. A slice would lose its categories."""
        booster, best = _trees_of(model)
        first = {"iteration_range": (0, rounds or best)} if rounds or best else {}
        learner = json.loads(booster.save_config())["learner"]
        objective = learner["objective"]["name"]
        is_classifier = objective.startswith(("binary:", "multi:"))
        several = int(learner["learner_model_param"].get("num_target", 1)) > 1
        names = booster.feature_names
        predict = _predictor(booster, getattr(model, "missing", missing))

        def call(inputs: Inputs) -> Any:
            return predict(inputs, output_margin=margin, **first)

        margin = is_classifier and not several
        output: Output | None = "probabilities" if is_classifier else "values"
        output = "logits" if margin else output
        if booster is model and objective in UNTELLING:
            output = None
        types = zip(names or (), booster.feature_types or (), strict=False)
        categories = tuple(name for name, kind in types if kind == "c")
        can_list = categories and hasattr(booster, "get_categories")  # which a linear one refuses
        coded = () if can_list and not booster.get_categories().empty() else categories
        columns = tuple(names) if names else None
        return Native(model, call, output, columns=columns, categories=categories, coded=coded)

    def recipe(self, target: Predictor, members: Records) -> Recipe | None:
        """Clone a pickled estimator. XGBoost's own format keeps only the trees."""
        model = target.native.model
        if any(getattr(model, name, None) is not None for name in ("n_estimators", "max_depth")):
            return super().recipe(target, members)
        recipe = XgboostRecipe.of(model, target.task)
        try:
            return recipe and recipe.tried(_trees_of(model)[0], members)
        except ValueError:  # training the references will tell the user
            return recipe

    def read(self, native: Native, candidates: Candidates) -> Reading:
        booster = _trees_of(native.model)[0]
        learner = xgboost_trees.learner_of(booster)
        if "objective" not in learner:
            raise UnreadableError("the trees of an XGBoost before release 1.6")
        settings = xgboost_trees.settings_of(learner, json.loads(booster.save_config()))
        if share := getattr(native.model, "subsample", None):
            settings["subsample"] = float(share)
        predict = _predictor(booster, getattr(native.model, "missing", np.nan))
        return BoostedReading(ensemble_of(learner, settings, predict, candidates), candidates)

    def served_output(self, output: Output) -> Output:
        return "probabilities" if output == "logits" else output


@dataclass(frozen=True)
class XgboostRecipe(BoosterRecipe):
    missing: float
    is_guess: bool = True
    description = "XGBoost models with the parameters read off the target's trees"

    @classmethod
    def of(cls, model: Any, task: Task) -> "XgboostRecipe | None":
        booster, best = _trees_of(model)
        booster = booster[:best] if best else booster
        if (parameters := xgboost_trees.parameters_of(booster)) is None:
            return None
        missing = getattr(model, "missing", np.nan)
        return cls(
            parameters, booster.num_boosted_rounds(), task, library_of(model, "xgboost"), missing
        )

    def tried(self, booster: Any, members: Records) -> "XgboostRecipe":
        """The recipe after a few rounds on the members. If they match, it is no longer a guess."""
        data, rounds = self._data(members), min(self.rounds, TRIAL_ROUNDS)
        recipe = self
        if self.parameters["objective"] in QUANTILES:  # the trees alone do not show their rate
            whole = replace(self, parameters={**self.parameters, "eta": 1.0})._train(data, 1, 0)
            rate = xgboost_trees.rate_of(booster, whole)
            recipe = replace(self, parameters={**self.parameters, "eta": rate})
        first = recipe._train(data, rounds, 0)
        if share := xgboost_trees.subsample_of(booster, first, len(members)):
            recipe = replace(self, parameters={**recipe.parameters, "subsample": share})
        is_random = {"subsample", "colsample_bytree"} & {*recipe.parameters}
        trials = [recipe._train(data, rounds, seed) for seed in range(TRIAL_SEEDS) if is_random]
        sample = members.sample(2000).inputs
        ours, *theirs = (
            self.task.bind(FLAVOR.adapt(one, None, self.missing, rounds), sample)(sample)
            for one in (booster, *(trials or [first]))
        )
        return replace(recipe, is_guess=not is_as_near(self.task, ours, theirs))

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.library.Booster, self.parameters, self.rounds, self.missing)

    def space(self, records: Records, release: Release) -> SearchSpace:
        # What is read off the trees is not sure, so a fix names every value.
        named = {**XGBOOST, "rate": "eta", "penalty": "lambda"}
        return replace(self._space(named, records, release), own={})

    def changed(self, changes: Changes) -> Self:
        if not changes:
            return self
        sure = {k: one for k, one in self.parameters.items() if k not in xgboost_trees.ESTIMATED}
        return BoosterRecipe.changed(replace(self, parameters=sure, is_guess=False), changes)

    def fit(self, records: Records, run: Run) -> Native:
        booster = self._train(self._data(records), self.rounds, run.seed)
        return with_own_categories(FLAVOR.adapt(booster, None, self.missing), records.inputs)

    def _data(self, records: Records) -> Any:
        return self.library.DMatrix(
            with_categories(records.inputs),
            self.task.targets(records.labels),
            weight=records.weights,
            missing=self.missing,
            enable_categorical=True,
        )

    def _train(self, data: Any, rounds: int, seed: int) -> Any:
        return self.library.train({**self.parameters, "seed": seed}, data, rounds)


def _predictor(booster: Any, missing: float) -> Callable[..., Any]:
    """Its `predict`, for records as we hold them."""
    xgboost, is_named = library_of(booster, "xgboost"), bool(booster.feature_names)
    has_categories = is_named and "c" in (booster.feature_types or ())

    def predict(inputs: Inputs, **options: Any) -> Any:
        table = anywhere(typed_for)(booster, inputs) if has_categories else inputs
        data = xgboost.DMatrix(table, missing=missing, enable_categorical=True)
        return booster.predict(data, validate_features=is_named, **options)

    return predict


def _trees_of(model: Any) -> tuple[Any, int]:
    """Its booster, and the best round, at which its scikit-learn interface stops. 0 is none."""
    if not hasattr(model, "get_booster"):
        return model, 0
    booster = model.get_booster()
    best = booster.attr("best_iteration")
    return booster, 0 if best is None else int(best) + 1


FLAVOR = Xgboost()
