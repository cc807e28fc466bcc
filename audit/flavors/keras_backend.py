"""Choosing the backend of Keras 3, which is fixed when Keras is imported."""

import os
import sys
from importlib.util import find_spec

BACKENDS = ("tensorflow", "torch", "jax")  # Keras takes the first, whether it is installed or not


def choose_backend(logged: str | None = None) -> None:
    """Have Keras start on the backend that a model was `logged` with, or else on any there is."""
    if "keras" in sys.modules or os.environ.get("KERAS_BACKEND") or not find_spec("keras"):
        return
    installed = [name for name in BACKENDS if find_spec(name)]
    if installed and (logged in installed or installed[0] != BACKENDS[0]):
        os.environ["KERAS_BACKEND"] = logged if logged in installed else installed[0]
