"""Saving a trained model so that plain MLflow loads it, without privaudit."""

import importlib
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from mlflow.models import ModelSignature, infer_signature

from privaudit.audit.data.records import Inputs, in_memory, take_inputs
from privaudit.audit.flavors.flavor import PYFUNC, Saving, flavor_of
from privaudit.audit.flavors.sklearn import Sklearn
from privaudit.audit.models.native import Native
from privaudit.audit.schema.errors import InputError
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.training.ensemble import Ensemble
from privaudit.pipelines.registry.requirements import pinned

if TYPE_CHECKING:
    from privaudit.audit.models.backbone import Backbone

BACKBONE, HEAD, COMPOSITE = "backbone", "head", "privaudit_composite"


def shard_name(number: int) -> str:
    return f"shard-{number}"


@dataclass(frozen=True)
class Package:
    """A model, with what it takes to save it."""

    model: Predictor
    inputs: Inputs  # as the model takes them. Only their form is saved
    code: Path | None = None  # the user's modules, if the model came from them
    backbone: "Backbone | None" = None
    images: Inputs | None = None  # as the backbone takes them
    unchanged: Mapping[str, Path] = field(default_factory=dict)  # parts that are saved already
    predict_fn: str | None = None


def _form(inputs: Inputs) -> Inputs:
    """A sample for the signature. A table stays whole, since its empty cells affect that."""
    return inputs if isinstance(inputs, pd.DataFrame) else in_memory(take_inputs(inputs, slice(2)))


def _telling_rows(given: Any) -> Any:
    """Of a table, an empty and a filled cell of each column: MLflow looks at every text."""
    if not isinstance(given, pd.DataFrame) or given.empty:
        return given
    objects = (column for _, column in given.items() if column.dtype == object)
    if any(pd.api.types.infer_dtype(column) != "string" for column in objects):
        return given
    empty = given.isna().to_numpy()
    return given.iloc[sorted({*empty.argmax(axis=0), *empty.argmin(axis=0)})]


def save_model(package: Package, folder: Path, about: Any = None) -> None:
    """Save a model to a folder. `about` is MLflow's description of the logged model."""
    native, metadata = package.model.native, {"classes": list(package.model.task.classes)}
    code = None if package.code is None else [str(p) for p in sorted(package.code.iterdir())]

    def write(saving: Saving, folder: Path, about: Any = None) -> None:
        options = {**saving.options, "metadata": metadata | dict(saving.metadata)}
        options["pip_requirements"] = pinned(*saving.packages, code=package.code)
        if saving.signature:
            inferred = infer_signature(*map(_telling_rows, saving.signature))
            outputs = inferred.outputs if len(saving.signature) > 1 else None
            options["signature"] = ModelSignature(inferred.inputs, outputs)
        if saving.module == Sklearn.module:
            options["pyfunc_predict_fn"] = package.predict_fn or "predict"
        model = [saving.model]
        if saving.module == PYFUNC:
            options["python_model"] = str(Path(__file__).with_name("served") / model.pop())
        if about is not None:
            options["mlflow_model"] = about
        if code is not None:  # not every flavor takes any
            options["code_paths"] = code
        importlib.import_module(saving.module).save_model(*model, path=str(folder), **options)

    with tempfile.TemporaryDirectory() as scratch:

        def saving_of(native: Native, inputs: Inputs) -> Saving:
            return flavor_of(native).saving(native, _form(inputs), Path(scratch), code is not None)

        if package.backbone is None and not isinstance(native.model, Ensemble):
            return write(saving_of(native, package.inputs), folder, about)
        folders, packages = {}, {"scipy"}
        for name, (part, inputs) in _parts(package).items():
            folders[name] = package.unchanged.get(name, Path(scratch, name))
            if name not in package.unchanged:
                write(saving_of(part, inputs), folders[name])
            packages.update((folders[name] / "requirements.txt").read_text().split())
        return write(_composite(package, folders, tuple(packages)), folder, about)


def _parts(package: Package) -> dict[str, tuple[Native, Inputs]]:
    model = package.model.native
    parts = {name: (shard.native, package.inputs) for name, shard in _shards(package).items()}
    parts = parts or {HEAD: (model, package.inputs)}
    if package.backbone is not None and package.images is not None:
        parts[BACKBONE] = (package.backbone.network.native(), package.images)
    return parts


def _shards(package: Package) -> dict[str, Predictor]:
    model = package.model.native.model
    shards = model.shards if isinstance(model, Ensemble) else ()
    return {shard_name(number): shard for number, shard in enumerate(shards)}


def _composite(package: Package, folders: dict[str, Path], packages: tuple[str, ...]) -> Saving:
    backbone, shards = package.backbone, _shards(package)
    layout = {
        "outputs": [shard.output for shard in shards.values()],
        "backbone": backbone and {"settings": backbone.settings, "bfloat16": backbone.bfloat16},
    }
    readings = {name: _reading(shard) for name, shard in shards.items()}
    options = {
        "artifacts": {name: str(folder) for name, folder in folders.items()},
        "model_config": {"classes": len(package.model.task.classes), "shards": readings},
    }
    taken = package.images if backbone and package.images is not None else package.inputs
    return Saving(PYFUNC, "composite.py", packages, options, (_form(taken),), {COMPOSITE: layout})


def _reading(shard: Predictor) -> dict[str, Any]:
    """How plain MLflow is to read a shard's answers."""
    if shard.output not in ("probabilities", "logits", "values"):
        raise InputError(
            "Shards are joined by their probabilities, and the recipe's models give none."
        )
    classes = shard.task.classes
    return {
        "output": flavor_of(shard.native).served_output(shard.output),
        "places": Classification(classes).places(shard.native.classes or classes).tolist(),
    }
