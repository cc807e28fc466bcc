"""What a `Remote` asks of the object that it stands for."""

from __future__ import annotations

import dataclasses
import enum
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd


def call(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    return function(*arguments, **named)


def parameters_of(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


def is_instance(model: Any, package: str, *names: str) -> bool:
    """Like isinstance, but without importing a library that the model cannot have come from."""
    module = sys.modules.get(package)
    kinds = tuple(getattr(module, name) for name in names if hasattr(module, name))
    return isinstance(model, kinds)


def predict(pyfunc: Any, inputs: Any) -> Any:
    """Ask a model, and give what it returns as data, whatever classes that came in."""
    return as_data(pyfunc.predict(inputs))


def tensor_values(tensor: Any) -> np.ndarray:
    tensor = tensor.detach().cpu()
    tensor = tensor.dequantize() if tensor.is_quantized else tensor
    tensor = tensor if str(tensor.layout) == "torch.strided" else tensor.to_dense()
    narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return np.asarray((tensor.float() if narrow else tensor.resolve_conj()).numpy())


def as_data(value: Any) -> Any:
    if is_instance(value, "torch", "Tensor"):
        return tensor_values(value)
    if isinstance(value, pd.DataFrame) and (value.dtypes == "object").any():
        return value.apply(as_data)
    if isinstance(value, (pd.Series, np.ndarray)):
        if value.dtype != object:
            return value
        each = np.frompyfunc(as_data, 1, 1)
        return value.map(as_data) if isinstance(value, pd.Series) else each(value)
    if isinstance(value, Mapping):
        return {as_data(key): as_data(part) for key, part in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {one.name: as_data(getattr(value, one.name)) for one in dataclasses.fields(value)}
    if is_instance(value, "pydantic", "BaseModel"):
        return as_data(dict(value))
    if isinstance(value, (list, tuple)):
        if hasattr(value, "_asdict"):
            return as_data(value._asdict())
        return (list if isinstance(value, list) else tuple)(map(as_data, value))
    if isinstance(value, enum.Enum):
        return as_data(value.value)
    return np.asarray(value) if is_instance(value, "tensorflow", "Tensor") else value
