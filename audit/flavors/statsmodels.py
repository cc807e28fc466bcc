"""statsmodels: the results of models that were made from arrays or from a formula."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from privaudit.audit.compute.remote import anywhere
from privaudit.audit.data.records import Inputs, Records, in_memory
from privaudit.audit.flavors import refitting
from privaudit.audit.flavors.flavor import Flavor, Saving, Stored
from privaudit.audit.models.native import Native, is_instance
from privaudit.audit.readings.reading import Candidates, Reading
from privaudit.audit.schema.errors import InputError
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.recipe import Recipe, Run


class Statsmodels(Flavor):
    name, module = "statsmodels", "mlflow.statsmodels"
    release, weights = ("statsmodels", "statsmodels_version"), ("data",)

    def recognises(self, model: Any) -> bool:
        inner = getattr(model, "_results", model)
        return is_instance(inner, "statsmodels.base.model", "Results")

    def adapt(self, model: Any, device: str | None, names: Sequence[Any] = ()) -> Native:
        if is_instance(model.model, "statsmodels.tsa.base.tsa_model", "TimeSeriesModel"):
            raise InputError(
                "A statsmodels time-series model answers for dates, and not for records. It keeps "
                "its series, so audit it with --checks stored_records."
            )

        def call(inputs: Inputs) -> Any:
            if np.asarray(pd.isna(inputs)).any():
                raise InputError(
                    "statsmodels neither trains on nor answers for records with empty cells. "
                    "Leave them out of both files, or fill the cells as in training."
                )
            return anywhere(refitting.answers)(model, in_memory(inputs))

        output, classes = anywhere(refitting.output_of), anywhere(refitting.classes_of)
        columns = anywhere(refitting.columns_of)(model, list(names))
        return Native(model, call, output(model), classes(model), columns)

    def adapt_loaded(self, loaded: Any, stored: Stored, device: str | None) -> Native:
        return self.adapt(loaded, device, stored.columns)

    def recipe(self, target: Predictor, members: Records) -> Recipe | None:
        template = anywhere(refitting.template_of)(target.native.model)
        if template is None:
            return None
        return StatsmodelsRecipe(template, target.task, template.is_guess)

    def read(self, native: Native, candidates: Candidates) -> Reading:
        from privaudit.audit.readings.statsmodels import read_results

        return read_results(native, candidates)

    def saving(self, native: Native, inputs: Inputs, scratch: Path, own_code: bool) -> Saving:
        # Saving removes the data in place, and a formula cannot be loaded without its table.
        if refitting.formula_of(native.model):
            return Saving(self.module, native.model, (self.name,))
        return Saving(self.module, copy.deepcopy(native.model), (self.name,), {"remove_data": True})


@dataclass(frozen=True)
class StatsmodelsRecipe(Recipe):
    template: refitting.Template
    task: Task
    is_guess: bool = False
    description = "the same statsmodels model, fitted anew"

    @property
    def is_quick(self) -> bool:
        return True

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.template, self.template.kind)

    def fit(self, records: Records, run: Run) -> Native:
        spell = self.task.targets if self.template.takes_numbers else self.task.respell
        inputs, targets = in_memory(records.inputs), spell(records.labels)
        result = anywhere(refitting.fit)(self.template, inputs, targets, records.weights)
        native = FLAVOR.adapt(result, None)
        if not (self.task.classes and anywhere(refitting.has_many_classes)(result)):
            return native
        return native.renamed(tuple(self.task.classes[place] for place in np.unique(targets)))


FLAVOR = Statsmodels()
