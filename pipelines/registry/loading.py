"""Loading a model through the flavor that shows the most of it."""

import importlib
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mlflow
import numpy as np
import pandas as pd

from privaudit.audit.errors import InputError
from privaudit.audit.labels import Task
from privaudit.audit.models import hub
from privaudit.audit.models.ensemble import Ensemble
from privaudit.audit.models.native import Native, adapt
from privaudit.audit.models.predictor import Predictor
from privaudit.audit.records import Inputs
from privaudit.pipelines.layout import Expected
from privaudit.pipelines.preparation import expected_by
from privaudit.pipelines.registry.saving import (
    BACKBONE,
    COMPOSITE,
    GRAPH_NETWORK,
    HEAD,
    LANGUAGE_MODEL,
    shard_name,
)

if TYPE_CHECKING:
    from privaudit.audit.models.backbone import Backbone

# A generic predict often gives labels only, where the library's own model gives probabilities.
NATIVE_FLAVORS = ("sklearn", "xgboost", "lightgbm", "pytorch", "transformers")


@dataclass(frozen=True)
class Loaded:
    native: Native  # behind a frozen backbone, it takes the features
    expected: Expected
    flavor: str
    code: Path  # the modules that were logged with it
    backbone: "Backbone | None" = None
    parts: dict[str, Path] = field(default_factory=dict)  # the models that it is made of
    predict_fn: str | None = None  # the estimator's method that MLflow serves

    @property
    def pickled(self) -> bool:
        return any(path.suffix in (".pkl", ".pth") for path in self.code.parent.rglob("*"))


def load(folder: Path, device: str | None) -> Loaded:
    if not (folder / "MLmodel").exists():
        from privaudit.audit.models.text import adapt_text

        module, tokenizer, base = hub.read_pretrained(str(folder))
        native = adapt_text(module, tokenizer, device, base=base)
        return Loaded(native, Expected(), "transformers", folder / "code")
    try:
        model = mlflow.models.Model.load(str(folder))
        inputs = model.signature.inputs if model.signature else None
        if COMPOSITE in (model.metadata or {}):
            return _load_composite(folder, model, _expected(inputs), device)
        flavor = next((name for name in NATIVE_FLAVORS if name in model.flavors), "pyfunc")
        about = _about(model) if flavor == "transformers" else {}
        options = {"return_type": "components"} if flavor == "transformers" else {}
        options |= {"map_location": "cpu"} if flavor == "pytorch" else {}  # saved on any device
        loaded = importlib.import_module(f"mlflow.{flavor}").load_model(str(folder), **options)
    except InputError:
        raise
    except Exception as error:
        raise _cannot_load(error) from error
    predict_fn = model.flavors.get("python_function", {}).get("predict_fn")
    if flavor == "transformers":
        from privaudit.audit.models.text import adapt_text

        native = adapt_text(loaded["model"], loaded["tokenizer"], device, **about)
    elif flavor == "pyfunc":
        native = _adapt_pyfunc(loaded, inputs, model.metadata, device)
    else:
        native = adapt(loaded, device).serving(predict_fn or "predict")
    signature = Expected() if native.graph else _expected(inputs)
    if native.columns is not None and flavor == "lightgbm":
        spelled = {name.replace(" ", "_"): name for name in signature.columns}  # LightGBM's doing
        native = replace(
            native,
            columns=tuple(spelled.get(name, name) for name in native.columns),
            categories=tuple(spelled.get(name, name) for name in native.categories),
        )
    return Loaded(
        native,
        expected_by(native, signature),
        flavor,
        folder / "code",
        predict_fn=predict_fn,
    )


def _about(model: Any) -> dict[str, Any]:
    """MLflow would run the code of any class that transformers does not have."""
    import transformers

    saved = model.flavors["transformers"]
    classes = [
        saved.get(f"{part}_type")
        for part in ("pipeline_model", "processor", *saved.get("components", ()))
    ]
    if not all(hasattr(transformers, name) for name in classes if name):
        raise hub.own_code("The model")
    if (ours := (model.metadata or {}).get(LANGUAGE_MODEL)) is not None:
        return dict(ours)
    # A folder that it was loaded from is as likely its own checkpoint as its base.
    source = saved.get("source_model_name") or "."
    return {
        "base": source
        if re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", source) and not Path(source).exists()
        else None
    }


def _load_composite(folder: Path, model: Any, signature: Expected, device: str | None) -> Loaded:
    listed, layout = model.flavors["python_function"]["artifacts"], model.metadata[COMPOSITE]
    parts = {name: folder / entry["path"] for name, entry in listed.items()}
    natives, backbone = {name: load(part, device).native for name, part in parts.items()}, None
    if BACKBONE in natives and (network := natives[BACKBONE].network) is not None:
        from privaudit.audit.models.backbone import Backbone

        backbone = Backbone(network, **layout["backbone"])
    task = Task(tuple(model.metadata["classes"]))
    shards = tuple(
        Predictor(natives[shard_name(number)], task, output)
        for number, output in enumerate(layout["outputs"])
    )
    native = Ensemble(shards).native() if shards else natives[HEAD]
    return Loaded(
        native, expected_by(native, signature), "pyfunc", folder / "code", backbone, parts
    )


def _expected(inputs: Any) -> Expected:
    if inputs is None:
        return Expected()
    if inputs.is_tensor_spec():
        if _is_named_vectors(inputs):
            return Expected(dict.fromkeys(inputs.input_names()))
        if len(inputs.inputs) > 1:
            raise InputError(
                "The model takes several tensors. Only models of one input can be audited."
            )
        return Expected(shape=tuple(inputs.inputs[0].shape[1:]) or None)
    if not inputs.has_input_names() or not all(
        isinstance(name, str) for name in inputs.input_names()
    ):
        return Expected()
    return Expected({column.name: getattr(column.type, "name", None) for column in inputs.inputs})


def _is_named_vectors(tensors: Any) -> bool:
    """A table, as a dictionary of its columns."""
    return bool(tensors.has_input_names() and all(len(spec.shape) == 1 for spec in tensors.inputs))


def _adapt_pyfunc(
    model: Any, inputs: Any, metadata: dict[str, Any] | None, device: str | None
) -> Native:
    if (metadata or {}).get("privaudit_table_network"):
        from privaudit.audit.models.network import Network

        inner = model.unwrap_python_model()
        return Network.of(inner.network, device, inner.encoder).native()
    if (metadata or {}).get(GRAPH_NETWORK):
        from privaudit.audit.models.graph import GraphModel

        inner = model.unwrap_python_model()
        return GraphModel.of(inner.network, device, inner.config).native()

    def call(given: Inputs) -> Any:
        if inputs is not None and inputs.is_tensor_spec():
            if _is_named_vectors(inputs):
                return model.predict(
                    {s.name: np.asarray(given[s.name], s.type) for s in inputs.inputs}
                )
            return model.predict(np.asarray(given, dtype=inputs.inputs[0].type))
        return model.predict(given.copy() if isinstance(given, pd.DataFrame) else given)

    return Native(model, call)


def _cannot_load(error: BaseException) -> InputError:
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ModuleNotFoundError):
            return InputError(
                f"The model needs the module {cause.name!r}, which cannot be imported. Install "
                "it, run the command from the folder that holds it, or add that folder to "
                "PYTHONPATH."
            )
        cause = cause.__cause__ or cause.__context__
    return InputError(f"The model cannot be loaded ({type(error).__name__}: {str(error)[:600]})")
