"""What an MLflow signature says of a model's input, and inputs in the form that it enforces."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, Schema
from scipy import sparse

from privaudit.audit.models.native import Native
from privaudit.pipelines.data.columns import Expected

INTEGERS = (DataType.integer, DataType.long)


def expected_of(inputs: Any) -> Expected:
    if inputs is None:
        return Expected()
    if inputs.is_tensor_spec():
        if _is_named_vectors(inputs):
            return Expected(dict.fromkeys(inputs.input_names()))
        if len(inputs.inputs) > 1:
            return Expected(tensors=tuple(inputs.input_names()))
        return Expected(shape=tuple(inputs.inputs[0].shape[1:]) or None)
    if not inputs.has_input_names() or not all(
        isinstance(name, str) for name in inputs.input_names()
    ):
        return Expected()
    return Expected({column.name: getattr(column.type, "name", None) for column in inputs.inputs})


def enforcing(pyfunc: Any) -> Native:
    """A pyfunc, given its records in the form that its signature enforces."""
    inputs = pyfunc.metadata.get_input_schema()
    return Native(pyfunc, pyfunc.predict).taking(partial(_conformed, inputs))


def _conformed(inputs: Any, given: Any) -> Any:
    """A copy of the records that passes MLflow's check of the signature's `inputs`."""
    if inputs is not None and inputs.is_tensor_spec():
        if _is_named_vectors(inputs) or len(inputs.inputs) > 1:
            return {spec.name: np.asarray(given[spec.name], spec.type) for spec in inputs.inputs}
        dtype = inputs.inputs[0].type
        return given.astype(dtype) if sparse.issparse(given) else np.asarray(given, dtype)
    if not isinstance(given, pd.DataFrame):
        return given
    table = given.copy()
    for spec in inputs.inputs if inputs is not None else ():
        if spec.name in table:
            table[spec.name] = _column(table[spec.name], spec.type)
    return table


def allowing_empty_integers(signature: ModelSignature) -> ModelSignature:
    """Make integer columns optional: a signature from a few full rows would bar the others."""
    if signature.inputs is None or signature.inputs.is_tensor_spec():
        return signature
    columns = [
        ColSpec(spec.type, spec.name, required=False)
        if spec.name is not None and spec.type in INTEGERS
        else spec
        for spec in signature.inputs.inputs
    ]
    return ModelSignature(Schema(columns), signature.outputs, signature.params)


def _column(column: pd.Series, kind: Any) -> pd.Series:
    """Type a column as MLflow wants it, which depends on whether the batch has empty cells."""
    if column.dtype == "category":
        column = pd.Series(np.asarray(column), column.index)
    if kind in INTEGERS and (column.hasnans or not (column % 1).any()):
        return column.astype(float if column.hasnans else kind.to_numpy())
    if kind == DataType.boolean:
        flags = column.astype("boolean")
        if flags.hasnans:
            return flags.astype(object).where(flags.notna(), None)
        return flags.astype(bool)
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return column.dt.tz_convert(None)
    return column


def _is_named_vectors(tensors: Any) -> bool:
    """Whether the tensors are a table, as a dictionary of its columns."""
    return bool(tensors.has_input_names() and all(len(spec.shape) == 1 for spec in tensors.inputs))
