"""The inputs of a model that takes several arrays, as one matrix with a row for each record."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Packing:
    """The name, type and shape for one record of each array, in the order of their columns."""

    names: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]
    types: tuple[str, ...]

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> "Packing":
        shapes = tuple(array.shape[1:] for array in arrays.values())
        return cls(tuple(arrays), shapes, tuple(array.dtype.name for array in arrays.values()))

    def parts(self, matrix: Any) -> Iterator[tuple[str, Any, str]]:
        """Each array's name, its part of an array or a tensor, and the type that it should have."""
        start = 0
        for name, shape, kind in zip(self.names, self.shapes, self.types, strict=True):
            part = matrix[:, start : (start := start + math.prod(shape))].reshape(-1, *shape)
            yield name, part if kind.startswith("float") else part.round(), kind

    def unpacked(self, matrix: Any) -> dict[str, np.ndarray]:
        return {name: part.astype(kind) for name, part, kind in self.parts(np.asarray(matrix))}


def packed(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """The arrays side by side, in a type that holds the numbers of all."""
    kind = np.result_type(np.float32, *(array.dtype for array in arrays.values()))
    return np.hstack([array.reshape(len(array), -1) for array in arrays.values()], dtype=kind)


def in_order(arrays: Mapping[str, np.ndarray], names: Sequence[str]) -> list[np.ndarray]:
    """The arrays of those names, or as they stand if they have other names."""
    return [arrays[name] for name in names] if {*names} <= {*arrays} else list(arrays.values())
