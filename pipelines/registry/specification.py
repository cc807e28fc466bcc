"""What a model's own environment must hold. Its requirements.txt is often incomplete."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from privaudit.pipelines.registry import environment
from privaudit.pipelines.registry.environment import MODEL_LIBRARIES, PYTHON, SKLEARN
from privaudit.pipelines.state.environments import Specification

FOR_THE_WORKER = ("numpy", "pandas", "cloudpickle", SKLEARN)
# Earlier releases break under NumPy 2, and do not all say so.
WITH_NUMPY_2 = {SKLEARN: "1.4.2", "pandas": "2.2.2", "scipy": "1.13", "torch": "2.3"}
WITH_NUMPY_2 |= {"xgboost": "2.1", "lightgbm": "4.4", "catboost": "1.2.8", "statsmodels": "0.14.2"}


def specification_of(folder: Path, model: Any, unpickled: Iterable[str]) -> Specification:
    """Complete the requirements from the model's other files. Where they differ, they stand."""
    listed = environment.required(folder)
    logged = dict(reversed(environment.recorded(model.flavors, unpickled)))
    python = logged.pop(PYTHON, None) or str(environment.installed_here(PYTHON))
    pins = [
        f"{listed[library].name if library in listed else library}=={release}"
        for library, release in sorted(logged.items())
        if _leaves_open(listed.get(library), release)
    ]
    named = {*listed, *logged}
    pins += [
        library
        for library in MODEL_LIBRARIES
        if library not in named and environment.is_pickled(library, folder)
    ]
    pins += ["onnxruntime"] * ("onnx" in logged and not any("onnxruntime" in n for n in named))
    pins += [package for package in FOR_THE_WORKER if package not in listed]
    mlflow = "mlflow-skinny" if "mlflow-skinny" in listed and "mlflow" not in listed else "mlflow"
    pins += [mlflow] * (mlflow not in listed)

    releases = logged | {name: exact for name, one in listed.items() if (exact := _exact(one))}
    hints = []
    if any(_is_before(releases.get(library), since) for library, since in WITH_NUMPY_2.items()):
        caps = {"numpy": 2, "pandas": 3}
        hints += [f"{name}<{cap}" for name, cap in caps.items() if name not in releases]
    if _is_before(releases.get(mlflow, model.mlflow_version), "3"):
        hints.append("setuptools<81")  # for pkg_resources, which it imports and does not require
    if model.mlflow_version and _leaves_open(listed.get(mlflow), model.mlflow_version):
        hints.append(f"{mlflow}=={model.mlflow_version}")
    return Specification(folder, int(python.split(".")[1]), pins, hints)


def _leaves_open(listed: Requirement | None, release: str) -> bool:
    """Whether a requirement allows that release among others."""
    if listed is None:
        return True
    return not (listed.url or _exact(listed)) and listed.specifier.contains(release, True)


def _exact(listed: Requirement) -> str | None:
    bounds = (one.version for one in listed.specifier if one.operator.startswith("=="))
    return next((release for release in bounds if "*" not in release), None)


def _is_before(release: str | None, since: str) -> bool:
    with suppress(InvalidVersion):
        return release is not None and Version(release) < Version(since)
    return False
