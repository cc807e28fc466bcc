"""Loading a model, and a user's recipe, in the model's own environment."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import platform
import random
import re
import sys
import warnings
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np


def load_model(
    module: str, folder: str, options: dict[str, Any], keras_backend: str | None
) -> tuple[Any, list[str]]:
    """Load a model, and list the other releases of scikit-learn that its pickles are from."""
    if keras_backend is not None:
        os.environ["KERAS_BACKEND"] = keras_backend
    library = importlib.import_module(module)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = library.load_model(folder, **options)
    said = "\n".join(str(one.message) for one in caught)
    return model, re.findall(r"unpickle estimator \w+ from version (\S+) when", said)


def releases() -> dict[str, str]:
    """The release of Python and of each installed package."""
    found = {one.metadata["Name"]: one.version for one in metadata.distributions()}
    return {"Python": platform.python_version(), **found}


def imported(modules: tuple[str, ...]) -> list[str]:
    return [name for name in modules if name in sys.modules]


class RecipeFunction:
    """A user's `fit(features, labels, seed)`, which each process imports from its file."""

    def __init__(self, file: str, name: str) -> None:
        self.file, self.__name__ = file, name

    @property
    def __wrapped__(self) -> Any:
        """The user's own function, whose signature `inspect` takes for this one's."""
        file = Path(self.file)
        root = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
        sys.path += [str(root)] * (str(root) not in sys.path)
        if file.parent != root:  # part of a package, and may import its neighbours relatively
            name = ".".join(file.relative_to(root).with_suffix("").parts)
            return getattr(importlib.import_module(name), self.__name__)
        if (name := f"recipe_{file.stem}") not in sys.modules:
            spec: Any = importlib.util.spec_from_file_location(name, file)
            sys.modules[name] = module = importlib.util.module_from_spec(spec)
            exec(compile(file.read_bytes(), self.file, "exec"), vars(module))  # noqa: S102
        return getattr(sys.modules[name], self.__name__)

    def __call__(self, features: Any, labels: np.ndarray, seed: int, **more: Any) -> Any:
        function = self.__wrapped__
        seed_everything(seed)
        return function(features, labels, seed, **more)


def recipe_function(file: str, name: str) -> RecipeFunction:
    """The function, if it can be imported and takes what a recipe is given."""
    inspect.signature(function := RecipeFunction(file, name)).bind(None, None, 0)
    return function


def seed_everything(seed: int) -> None:
    """Make a recipe that ignores its seed give the same model for the same seed."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
