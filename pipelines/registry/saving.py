"""Logging a trained model so that plain MLflow loads it, without privaudit."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mlflow
import numpy as np
import pandas as pd
from mlflow.models import ModelSignature, infer_signature

from privaudit.audit.data.records import Inputs, in_memory, take_inputs
from privaudit.audit.models.native import Native, is_instance
from privaudit.audit.schema.errors import InputError
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.training.ensemble import Ensemble
from privaudit.pipelines.registry.requirements import pinned

if TYPE_CHECKING:
    from privaudit.audit.models.backbone import Backbone
    from privaudit.audit.models.graph import GraphModel
    from privaudit.audit.models.network import Network

SKLEARN = ("scikit-learn", "numpy", "pandas", "scipy")
BACKBONE, HEAD, COMPOSITE = "backbone", "head", "privaudit_composite"
LANGUAGE_MODEL, GRAPH_NETWORK = "privaudit_language_model", "privaudit_graph_network"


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


@dataclass(frozen=True)
class _Destination:
    """The active run, or a folder."""

    metadata: dict[str, Any]
    code: Path | None
    folder: Path | None = None
    predict_fn: str | None = None

    def write(self, flavor: Any, *model: Any, **options: Any) -> str:
        code = None if self.code is None else [str(path) for path in sorted(self.code.iterdir())]
        options |= {"metadata": self.metadata, "code_paths": code}
        if self.folder is None:
            return str(flavor.log_model(*model, name="model", **options).model_uri)
        flavor.save_model(*model, path=str(self.folder), **options)
        return str(self.folder)

    def noting(self, **metadata: Any) -> "_Destination":
        return replace(self, metadata={**self.metadata, **metadata})


def log_model(package: Package) -> str:
    """Returns its URI."""
    native = package.model.native
    to = _Destination(
        {"classes": list(package.model.task.classes)}, package.code, None, package.predict_fn
    )
    with tempfile.TemporaryDirectory() as scratch:
        if package.backbone is None and not isinstance(native.model, Ensemble):
            return _write(native, _form(package.inputs), to)
        return _write_composite(package, Path(scratch), to)


def _form(inputs: Inputs) -> Inputs:
    """A table whole, since its signature depends on where cells are empty."""
    return inputs if isinstance(inputs, pd.DataFrame) else in_memory(take_inputs(inputs, slice(2)))


def _write_composite(package: Package, scratch: Path, to: _Destination) -> str:
    model, backbone = package.model, package.backbone
    parts, readings = {HEAD: (model.native, package.inputs)}, {}
    if isinstance(model.native.model, Ensemble):
        shards = {shard_name(n): shard for n, shard in enumerate(model.native.model.shards)}
        parts = {name: (shard.native, package.inputs) for name, shard in shards.items()}
        readings = {name: _reading(shard) for name, shard in shards.items()}
    if backbone is not None and package.images is not None:
        parts[BACKBONE] = (backbone.network.native(), package.images)
    folders = {name: package.unchanged.get(name, scratch / name) for name in parts}
    for name, (native, inputs) in parts.items():
        if name not in package.unchanged:
            _write(native, _form(inputs), replace(to, folder=folders[name]))
    listed = "".join(
        (folder / "requirements.txt").read_text() + "\n" for folder in folders.values()
    )
    layout = {
        "outputs": [shard.output for shard in getattr(model.native.model, "shards", ())],
        "backbone": backbone and {"settings": backbone.settings, "bfloat16": backbone.bfloat16},
    }
    taken = package.inputs if package.images is None else package.images
    return to.noting(**{COMPOSITE: layout}).write(
        mlflow.pyfunc,
        python_model=str(Path(__file__).with_name("composite.py")),
        artifacts={name: str(folder) for name, folder in folders.items()},
        model_config={"classes": len(model.task.classes), "shards": readings},
        signature=ModelSignature(infer_signature(_form(taken)).inputs),
        pip_requirements=sorted({*listed.split(), *pinned("scipy")}),
    )


def _reading(shard: Predictor) -> dict[str, Any]:
    """How plain MLflow is to read a shard's answers."""
    if shard.output not in ("probabilities", "logits", "values"):
        raise InputError(
            "Shards are joined by their probabilities, and the recipe's models give none."
        )
    booster = is_instance(shard.native.model, "xgboost", "Booster", "XGBModel")
    return {
        "output": "probabilities" if booster and shard.output == "logits" else shard.output,
        "places": shard.places(shard.native.classes or shard.task.classes).tolist(),
    }


def _write(native: Native, inputs: Inputs, to: _Destination) -> str:
    if (model := native.language) is not None:
        about = {name: getattr(model, name) for name in ("base", "starts", "settled", "window")}
        return to.noting(**{LANGUAGE_MODEL: about}).write(
            mlflow.transformers,
            {"model": model.module, "tokenizer": model.tokenizer},
            task="text-generation",
            pip_requirements=pinned("torch", "transformers"),
        )
    if native.graph is not None:
        return _write_graph(native.graph, to)
    if native.network is not None:
        return _write_network(native.network, inputs, to)
    signature = ModelSignature(infer_signature(inputs).inputs)
    for library in ("xgboost", "lightgbm"):
        # Their scikit-learn interfaces are pickled whole below, which keeps their parameters.
        if is_instance(native.model, library, "Booster"):
            needs = pinned(library, code=to.code)
            flavor = getattr(mlflow, library)
            return to.write(flavor, native.model, signature=signature, pip_requirements=needs)
    if not hasattr(native.model, "predict"):
        raise InputError("The recipe must return a model with a predict method, or a torch module.")
    # Only a pickle holds the user's classes and functions.
    options: dict[str, Any] = {"serialization_format": "cloudpickle"}
    if to.code is None:
        options = {"serialization_format": "skops", "skops_trusted_types": _own_types(native.model)}
    options["pyfunc_predict_fn"] = to.predict_fn or "predict"
    needs = pinned(*SKLEARN, options["serialization_format"], code=to.code)
    return to.write(
        mlflow.sklearn, native.model, signature=signature, pip_requirements=needs, **options
    )


def _write_network(network: "Network", inputs: Inputs, to: _Destination) -> str:
    import skops.io
    import torch

    from privaudit.audit.models.exported import Program
    from privaudit.audit.models.network import copy_of, forward
    from privaudit.audit.models.text import Reader

    module = copy_of(network.module).cpu()
    for weights in module.parameters():
        weights.data = weights.data.clone(memory_format=torch.contiguous_format)
    if isinstance(module, Reader):
        return to.write(
            mlflow.transformers,
            {"model": module.model, "tokenizer": network.encoder.tokenizer},
            task="text-classification",
            model_config={"truncation": True},
            pip_requirements=pinned("torch", "transformers"),
        )
    # MLflow stores the example in the model, so it must not be anyone's record.
    example = torch.zeros_like(network.tensor(take_inputs(inputs, slice(2)))).cpu()
    if network.encoder is None:
        exported = to.code is None or isinstance(module, Program)
        as_stored = isinstance(inputs, np.ndarray) and exported and not isinstance(module, Program)
        blank = np.zeros(example.shape, inputs.dtype) if as_stored else example.numpy()
        with torch.no_grad():
            signature = infer_signature(blank, forward(module, torch.from_numpy(blank)).numpy())
        return to.write(
            mlflow.pytorch,
            module,
            input_example=blank,
            signature=signature,
            serialization_format="pt2" if exported else "pickle",
            pip_requirements=pinned("torch", "numpy", "pandas", "cloudpickle", code=to.code),
        )
    with tempfile.TemporaryDirectory() as scratch:
        artifacts = {"encoder": f"{scratch}/encoder.skops", "network": f"{scratch}/network.pt2"}
        skops.io.dump(network.encoder, artifacts["encoder"])
        shapes = [{0: torch.export.Dim.AUTO}]
        program = torch.export.export(module, (example,), dynamic_shapes=shapes)
        torch.export.save(program, artifacts["network"])
        return to.noting(privaudit_table_network=True).write(
            mlflow.pyfunc,
            python_model=str(Path(__file__).with_name("table_network.py")),
            artifacts=artifacts,
            model_config={"trusted_types": _own_types(network.encoder)},
            signature=ModelSignature(infer_signature(inputs).inputs),
            pip_requirements=pinned("torch", "skops", *SKLEARN),
        )


def _write_graph(model: "GraphModel", to: _Destination) -> str:
    import torch

    needs = pinned("torch", "torch_geometric", "numpy", "cloudpickle", code=to.code)
    if model.config is None:
        module = type(model).of(model.module, "cpu").module
        return to.write(
            mlflow.pytorch, module, serialization_format="pickle", pip_requirements=needs
        )
    with tempfile.TemporaryDirectory() as scratch:
        state = {name: weights.cpu() for name, weights in model.module.state_dict().items()}
        torch.save(state, weights := f"{scratch}/weights.pt")
        return to.noting(**{GRAPH_NETWORK: True}).write(
            mlflow.pyfunc,
            python_model=str(Path(__file__).with_name("graph_network.py")),
            artifacts={"weights": weights},
            model_config=model.config,
            pip_requirements=needs,
        )


def _own_types(model: Any) -> list[str]:
    """skops loads only the types that it is told to trust. We have just built these ourselves."""
    import skops.io

    return list(skops.io.get_untrusted_types(data=skops.io.dumps(model)))
