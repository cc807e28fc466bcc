"""ONNX. A graph cannot be trained, so it gets surrogates."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from privaudit.audit.compute.remote import library_of
from privaudit.audit.data.packing import in_order
from privaudit.audit.flavors.flavor import Flavor, Stored
from privaudit.audit.models.native import Native, is_instance

NUMBERS_PER_BATCH = 1_000_000
TYPES = {"float": "float32", "double": "float64", "string": "object"}  # the rest are as NumPy's


class Onnx(Flavor):
    name, module, weights = "onnx", "mlflow.onnx", ("data",)

    def recognises(self, model: Any) -> bool:
        return is_instance(model, "onnx", "ModelProto")

    def adapt(self, model: Any, device: str | None) -> Native:
        onnxruntime = library_of(model, "onnxruntime")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # its messages may quote a record
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        names = tuple(one.name for one in session.get_inputs())
        is_narrow = all(one.shape[1:] in ([], [1]) for one in session.get_inputs())
        return Native(
            model,
            partial(_run, session),
            columns=names if is_narrow and len(names) > 1 else None,
            tensors=names if not is_narrow and len(names) > 1 else (),
        )

    def adapt_loaded(self, loaded: Any, stored: Stored, device: str | None) -> Native:
        """Restore the names of columns, in which a converter writes underscores for other signs."""
        native = self.adapt(loaded, device)
        spelled = {re.sub(r"\W", "_", str(name)): str(name) for name in stored.columns}
        return replace(
            native, columns=native.columns and tuple(spelled.get(n, n) for n in native.columns)
        )


def _run(session: Any, given: Any) -> Any:
    """Every output by its name, or a lone one as it is."""
    inputs = session.get_inputs()
    if isinstance(given, pd.DataFrame) and len(inputs) > 1:
        given = {name: column.to_numpy() for name, column in given.items()}
    arrays = in_order(given, [one.name for one in inputs]) if isinstance(given, dict) else [given]
    arrays = [_typed(np.asarray(array), one) for array, one in zip(arrays, inputs, strict=True)]
    count, fixed = len(arrays[0]), next(iter(inputs[0].shape), None)
    size = (
        fixed if isinstance(fixed, int) else min(NUMBERS_PER_BATCH // arrays[0][0].size + 1, count)
    )
    batches = []
    for start in range(0, count, size):
        rows = np.arange(start, start + size) % count  # the last is filled up
        feed = {one.name: array[rows] for one, array in zip(inputs, arrays, strict=True)}
        batches.append(session.run(None, feed))
    outputs = {
        output.name: np.concatenate(parts)[:count]
        if np.shape(parts[0])[:1] == (size,)
        else parts[0]
        for output, *parts in zip(session.get_outputs(), *batches, strict=True)
    }
    return outputs if len(outputs) > 1 else next(iter(outputs.values()))


def _typed(array: np.ndarray, wanted: Any) -> np.ndarray:
    kind = wanted.type.removeprefix("tensor(").removesuffix(")")
    array = array.astype(str) if kind == "string" else array
    if len(wanted.shape) != array.ndim and array.size == len(array):
        array = array.reshape(-1, *[1] * (len(wanted.shape) - 1))
    return array.astype(TYPES.get(kind, kind))


FLAVOR = Onnx()
