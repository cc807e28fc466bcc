"""Logging a trained model so that plain MLflow loads it, without privaudit."""

import ast
import sys
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
from mlflow.models import ModelSignature, infer_signature

from privaudit.audit.errors import InputError
from privaudit.audit.models.native import Native, is_instance
from privaudit.audit.models.predictor import Predictor
from privaudit.audit.records import Inputs, take_inputs

SKLEARN = ("scikit-learn", "numpy", "pandas", "scipy")


def log_model(model: Predictor, inputs: Inputs, scratch: Path, code: Path | None) -> str:
    """Returns its URI. `code` holds the user's modules, if the model came from their recipe."""
    native = model.native
    common: dict[str, Any] = {
        "name": "model",
        "metadata": {"classes": list(model.task.classes)},
        "code_paths": None if code is None else [str(path) for path in sorted(code.iterdir())],
    }
    imported = _imported_packages(code)
    if native.network is not None:
        return _log_network(native, inputs, scratch, common, imported)

    common["signature"] = ModelSignature(infer_signature(inputs).inputs)
    for library in ("xgboost", "lightgbm"):
        # Their scikit-learn interfaces are pickled whole below, which keeps their parameters.
        if is_instance(native.model, library, "Booster"):
            logged = getattr(mlflow, library).log_model(
                native.model, pip_requirements=_pinned(library, *imported), **common
            )
            return str(logged.model_uri)
    if not hasattr(native.model, "predict"):
        raise InputError("The recipe must return a model with a predict method, or a torch module.")
    if code is None:
        common |= {"serialization_format": "skops", "skops_trusted_types": _own_types(native.model)}
    else:
        common["serialization_format"] = (
            "cloudpickle"  # the only format that holds the user's classes
        )
    requirements = _pinned(*SKLEARN, common["serialization_format"], *imported)
    return str(
        mlflow.sklearn.log_model(native.model, pip_requirements=requirements, **common).model_uri
    )


def _log_network(
    native: Native, inputs: Inputs, scratch: Path, common: dict[str, Any], imported: list[str]
) -> str:
    import torch

    from privaudit.audit.models.network import copy_of

    network = native.network
    assert network is not None
    module = copy_of(network.module).cpu()
    for weights in module.parameters():
        weights.data = weights.data.clone(memory_format=torch.contiguous_format)
    # MLflow stores the example in the model, so it must not be anyone's record.
    example = torch.zeros_like(network.tensor(take_inputs(inputs, slice(2)))).cpu()
    if network.encoder is None:
        stored = (
            inputs.dtype
            if isinstance(inputs, np.ndarray) and common["code_paths"] is None
            else example.numpy().dtype
        )
        blank = np.zeros(example.shape, dtype=stored)
        with torch.no_grad():
            signature = infer_signature(blank, module(torch.from_numpy(blank)).numpy())
        logged = mlflow.pytorch.log_model(
            module,
            input_example=blank,
            signature=signature,
            serialization_format="pt2" if common["code_paths"] is None else "pickle",
            pip_requirements=_pinned("torch", "numpy", "pandas", "cloudpickle", *imported),
            **common,
        )
        return str(logged.model_uri)

    import skops.io

    artifacts = {"encoder": scratch / "encoder.skops", "network": scratch / "network.pt2"}
    skops.io.dump(network.encoder, artifacts["encoder"])
    program = torch.export.export(module, (example,), dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    torch.export.save(program, artifacts["network"])
    common["metadata"]["privaudit_table_network"] = True
    logged = mlflow.pyfunc.log_model(
        python_model=str(Path(__file__).with_name("table_network.py")),
        artifacts={name: str(path) for name, path in artifacts.items()},
        model_config={"trusted_types": _own_types(network.encoder)},
        signature=ModelSignature(infer_signature(inputs).inputs),
        pip_requirements=_pinned("torch", "skops", *SKLEARN),
        **common,
    )
    return str(logged.model_uri)


def _own_types(model: Any) -> list[str]:
    """skops loads only the types that it is told to trust. We have just built these ourselves."""
    import skops.io

    return list(skops.io.get_untrusted_types(data=skops.io.dumps(model)))


def _pinned(*packages: str) -> list[str]:
    """Given outright, since MLflow takes several seconds to infer them."""
    found = {name for package in packages for name in _distributions().get(package, [package])[:1]}
    return sorted(f"{name}=={metadata.version(name).partition('+')[0]}" for name in found)


def _imported_packages(code: Path | None) -> list[str]:
    names = set()
    for file in code.rglob("*.py") if code else ():
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module or "")
    tops = {name.partition(".")[0] for name in names} - set(sys.stdlib_module_names) - {"privaudit"}
    return sorted(top for top in tops if top in _distributions())


@cache
def _distributions() -> dict[str, list[str]]:
    return dict(metadata.packages_distributions())
