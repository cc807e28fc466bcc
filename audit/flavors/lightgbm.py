"""LightGBM."""

import re
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from privaudit.audit.data.records import Records
from privaudit.audit.flavors.boosters import UNTELLING, Boosted, BoosterRecipe
from privaudit.audit.flavors.flavor import Stored, adapt
from privaudit.audit.models.categories import with_categories
from privaudit.audit.models.native import Native, Output, is_instance
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.recipe import Recipe, Run


class LightGbm(Boosted):
    name, module = "lightgbm", "mlflow.lightgbm"
    release, weights = ("lightgbm", "lgb_version"), ("data",)

    def recognises(self, model: Any) -> bool:
        return is_instance(model, "lightgbm", "Booster", "LGBMModel")

    def adapt(self, model: Any, device: str | None) -> Native:
        booster = getattr(model, "booster_", model)
        objective = str(booster.params.get("objective", "custom"))
        classes, names = getattr(model, "classes_", None), booster.feature_name()
        output: Output | None = "values"
        if objective.startswith(("binary", "multi", "softmax", "ova", "ovr")):
            output = "probabilities"
        elif classes is not None or (booster is model and objective in UNTELLING):
            output = None  # the labels and the answers will tell
        saved = booster.model_to_string(num_iteration=1)
        listed = re.search(r"\[categorical_feature: ([\d,]+)\]", saved)
        places = map(int, listed[1].split(",")) if listed and booster.pandas_categorical else ()
        return Native(
            model,
            lambda inputs: booster.predict(with_categories(inputs)),
            output,
            None if classes is None else tuple(np.asarray(classes).tolist()),
            None if names[0] == "Column_0" else tuple(names),
            categories=tuple(names[place] for place in places),
        )

    def adapt_loaded(self, loaded: Any, stored: Stored, device: str | None) -> Native:
        """Restore the spaces in column names, which LightGBM writes as underscores."""
        native = super().adapt_loaded(loaded, stored, device)
        spelled = {str(name).replace(" ", "_"): str(name) for name in stored.columns}
        return replace(
            native,
            columns=native.columns and tuple(spelled.get(name, name) for name in native.columns),
            categories=tuple(spelled.get(name, name) for name in native.categories),
        )

    def recipe(self, target: Predictor, members: Records) -> Recipe | None:
        """The booster's recipe, or a clone if it would lack class weights or a custom objective."""
        model = target.native.model
        if getattr(model, "class_weight", None) or callable(getattr(model, "objective", None)):
            return super().recipe(target, members)
        return LightGbmRecipe.of(model, target.task)


class LightGbmRecipe(BoosterRecipe):
    description = "LightGBM models with the target's parameters"

    @classmethod
    def of(cls, model: Any, task: Task) -> "LightGbmRecipe | None":
        """Read the recipe off a model. None for a custom objective, whose code is not saved."""
        import lightgbm

        # The saved text lists every parameter under its main name, whatever alias was used.
        booster = lightgbm.Booster(model_str=getattr(model, "booster_", model).model_to_string())
        ours = ("seed", "num_threads", "num_iterations", "early_stopping", "categorical_feature")
        kept = {k: v for k, v in booster.params.items() if not any(part in k for part in ours)}
        own = kept.get("objective", "custom") == "custom"
        return None if own else cls(kept, booster.current_iteration(), task)

    @cached_property
    def fingerprint(self) -> str:
        import lightgbm

        return fingerprint(lightgbm.Booster, self.parameters, self.rounds)

    def fit(self, records: Records, run: Run) -> Native:
        import lightgbm

        data = lightgbm.Dataset(with_categories(records.inputs), self.task.targets(records.labels))
        parameters = {**self.parameters, "seed": run.seed, "verbosity": -1, "num_threads": 0}
        return adapt(lightgbm.train(parameters, data, self.rounds))


FLAVOR = LightGbm()
