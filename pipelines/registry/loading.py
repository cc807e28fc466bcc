"""Loading a model through the flavor that shows the most of it."""

import importlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mlflow
from mlflow.environment_variables import MLFLOW_ALLOW_MODEL_CODE_EXECUTION

from privaudit.audit.compute.imports import ImportPath, WithModules, loading_model
from privaudit.audit.data.labels import Task
from privaudit.audit.models import hub
from privaudit.audit.models.native import Native, adapt, unread
from privaudit.audit.models.sparse import as_sparse
from privaudit.audit.schema.errors import InputError
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.training.ensemble import Ensemble
from privaudit.pipelines.data.columns import Expected
from privaudit.pipelines.data.preparation import expected_by
from privaudit.pipelines.registry import environment
from privaudit.pipelines.registry.saving import (
    BACKBONE,
    COMPOSITE,
    GRAPH_NETWORK,
    HEAD,
    LANGUAGE_MODEL,
    shard_name,
)
from privaudit.pipelines.registry.signatures import allowing_empty_integers, enforcing, expected_of

if TYPE_CHECKING:
    from privaudit.audit.models.backbone import Backbone

# A generic predict often gives labels only, where the library's own model gives probabilities.
NATIVE_FLAVORS = ("sklearn", "xgboost", "lightgbm", "pytorch", "transformers")
LOAD_OPTIONS = {
    "pytorch": {"map_location": "cpu"},  # or a pickle from a GPU would need that GPU
    "transformers": {"return_type": "components"},
}


@dataclass(frozen=True)
class LoadedModel:
    native: Native  # behind a frozen backbone, it takes the features
    expected: Expected
    flavor: str
    code: Path  # the modules that were logged with it
    backbone: "Backbone | None" = None
    parts: dict[str, Path] = field(default_factory=dict)  # the models that it is made of
    predict_fn: str | None = None  # the estimator's method that MLflow serves
    imports_from: ImportPath = ()
    differences: Sequence[environment.Difference] = ()

    @property
    def pickled(self) -> bool:
        return any(path.suffix in (".pkl", ".pth") for path in self.code.parent.rglob("*"))


def load(folder: Path, device: str | None, *, needs_answers: bool = True) -> LoadedModel:
    """Load a model. It answers with its own modules, whichever model is loaded after it."""
    if not (folder / "MLmodel").exists():
        from privaudit.audit.models.text import adapt_text

        module, tokenizer, base = hub.read_pretrained(str(folder))
        native = adapt_text(module, tokenizer, device, base=base)
        return LoadedModel(native, Expected(), "transformers", folder / "code")
    flavors: dict[str, Any] = {}
    with environment.unpickled_releases() as releases:
        try:
            flavors = (model := mlflow.models.Model.load(str(folder))).flavors
            with loading_model(folder, _code_folders(folder, flavors)) as folders:
                loaded = _load(folder, model, device, needs_answers)
        except InputError:
            raise
        except Exception as error:
            raise _cannot_load(error, environment.differences(folder, flavors, releases)) from error
    return replace(
        loaded,
        native=loaded.native.wrapped(partial(WithModules, folders)),
        imports_from=folders,
        differences=environment.differences(folder, flavors, releases),
    )


def _code_folders(folder: Path, flavors: dict[str, Any]) -> ImportPath:
    named = {entry.get("code") for entry in flavors.values()} - {None}
    return [str(folder / name) for name in named if MLFLOW_ALLOW_MODEL_CODE_EXECUTION.get()]


def _load(folder: Path, model: Any, device: str | None, needs_answers: bool = True) -> LoadedModel:
    if COMPOSITE in (model.metadata or {}):
        return _load_composite(folder, model, device)
    flavor = next((name for name in NATIVE_FLAVORS if name in model.flavors), "pyfunc")
    about = _about(model) if flavor == "transformers" else {}
    library = importlib.import_module(f"mlflow.{flavor}")
    content = library.load_model(str(folder), **LOAD_OPTIONS.get(flavor, {}))
    predict_fn = model.flavors.get("python_function", {}).get("predict_fn")
    try:
        if flavor == "transformers":
            from privaudit.audit.models.text import adapt_text

            native = adapt_text(content["model"], content.get("tokenizer"), device, **about)
        elif flavor == "pyfunc":
            native = _adapt_pyfunc(content, device)
        else:
            native = adapt(content, device).serving(predict_fn or "predict")
        signature = Expected() if native.graph else expected_of(model.get_input_schema())
    except InputError:
        if needs_answers:
            raise
        native, signature = unread(content), Expected()
    if native.columns is not None and flavor == "lightgbm":
        spelled = {name.replace(" ", "_"): name for name in signature.columns}  # LightGBM's doing
        native = replace(
            native,
            columns=tuple(spelled.get(name, name) for name in native.columns),
            categories=tuple(spelled.get(name, name) for name in native.categories),
        )
    if (model.saved_input_example_info or {}).get("type", "").startswith("sparse_matrix"):
        native = native.taking(as_sparse)
    expected = expected_by(native, signature)
    return LoadedModel(native, expected, flavor, folder / "code", predict_fn=predict_fn)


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


def _load_composite(folder: Path, model: Any, device: str | None) -> LoadedModel:
    listed, layout = model.flavors["python_function"]["artifacts"], model.metadata[COMPOSITE]
    parts = {name: folder / entry["path"] for name, entry in listed.items()}
    natives = {
        name: _load(part, mlflow.models.Model.load(str(part)), device).native
        for name, part in parts.items()
    }
    signature, backbone = expected_of(model.get_input_schema()), None
    if BACKBONE in natives and (network := natives[BACKBONE].network) is not None:
        from privaudit.audit.models.backbone import Backbone

        backbone = Backbone(network, **layout["backbone"])
    task = Task(tuple(model.metadata["classes"]))
    shards = tuple(
        Predictor(natives[shard_name(number)], task, output)
        for number, output in enumerate(layout["outputs"])
    )
    native = Ensemble(shards).native() if shards else natives[HEAD]
    return LoadedModel(
        native, expected_by(native, signature), "pyfunc", folder / "code", backbone, parts
    )


def _adapt_pyfunc(model: Any, device: str | None) -> Native:
    saved = model.metadata
    if (saved.metadata or {}).get("privaudit_table_network"):
        from privaudit.audit.models.network import Network

        inner = model.unwrap_python_model()
        return Network.of(inner.network, device, inner.encoder).native()
    if (saved.metadata or {}).get(GRAPH_NETWORK):
        from privaudit.audit.models.graph import GraphModel

        inner = model.unwrap_python_model()
        return GraphModel.of(inner.network, device, inner.config).native()
    saved.signature = saved.signature and allowing_empty_integers(saved.signature)
    return enforcing(model)


def _cannot_load(error: BaseException, differences: Sequence[environment.Difference]) -> InputError:
    said = f"{type(error).__name__}: {str(error)[:600]}"
    if refusal := environment.refusal(differences, f"does not load here ({said})"):
        return refusal
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, ModuleNotFoundError):
        cause = cause.__cause__ or cause.__context__
    if cause is None:
        return InputError(f"The model cannot be loaded ({said})")
    package = str(cause.name).partition(".")[0]
    if package != cause.name and package in metadata.packages_distributions():
        return InputError(
            f"The model needs the module {cause.name!r}, so it was made with another release of "
            f"{package}. {environment.REMEDY}"
        )
    return InputError(
        f"The model needs the module {cause.name!r}, which cannot be imported. Install it, run "
        "the command from the folder that holds it, or add that folder to PYTHONPATH."
    )
