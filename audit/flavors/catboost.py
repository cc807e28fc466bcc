"""CatBoost. It saves its parameters, so its references are clones."""

from pathlib import Path
from typing import Any

import numpy as np

from privaudit.audit.compute.remote import anywhere
from privaudit.audit.data.records import Inputs
from privaudit.audit.flavors.flavor import Saving
from privaudit.audit.flavors.sklearn import Sklearn
from privaudit.audit.models.estimators import catboost_columns, is_catboost
from privaudit.audit.models.native import Native, Output, ask
from privaudit.audit.readings.boosting.catboost import ensemble_of
from privaudit.audit.readings.boosting.reading import BoostedReading
from privaudit.audit.readings.reading import Candidates, Reading

OF_LABELS = ("MultiLogloss", "MultiCrossEntropy")
OF_CLASSES = ("Logloss", "CrossEntropy", "Focal", "MultiClass")


class CatBoost(Sklearn):
    name, module = "catboost", "mlflow.catboost"
    release, weights = ("catboost", "catboost_version"), ("data",)

    def recognises(self, model: Any) -> bool:
        return anywhere(is_catboost)(model)

    def adapt(self, model: Any, device: str | None) -> Native:
        loss = str(model.get_all_params().get("loss_function"))
        classifies = loss.startswith(OF_CLASSES + OF_LABELS) or hasattr(model, "predict_proba")
        output: Output = "probabilities" if classifies else "values"
        options = {"prediction_type": "Probability"} if classifies else {}
        classes = () if loss.startswith(OF_LABELS) else tuple(np.asarray(model.classes_).tolist())
        return Native(
            model,
            lambda inputs: ask(model, "predict", inputs, **options),
            output,
            classes if classifies and classes else None,
            tuple(anywhere(catboost_columns)(model)) or None,
        )

    def read(self, native: Native, candidates: Candidates) -> Reading:
        return BoostedReading(ensemble_of(native.model, candidates), candidates)

    def saving(self, native: Native, inputs: Inputs, scratch: Path, own_code: bool) -> Saving:
        return Saving(self.module, native.model, (self.name,), signature=(inputs,))


FLAVOR = CatBoost()
