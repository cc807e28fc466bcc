"""Arrays that lie uncompressed in a file, read a slab at a time."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from privaudit.pipelines.config import limits

BFLOAT16 = np.dtype([("bfloat16", "<u2")])
SAFETENSORS: dict[str, Any] = {"BF16": BFLOAT16, "BOOL": "?"} | {
    f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "FIU" for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True)
class StoredArray:
    start: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    by_columns: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def slabs(self, stream: IO[bytes]) -> Iterator[np.ndarray]:
        """Whole rows, or of an array with a few long rows, a stretch of each."""
        stored = self.shape[::-1] if self.by_columns else self.shape
        if self.size <= limits.SLAB:
            array = self._read(stream, 0, math.prod(stored)).reshape(stored)
            yield array.T if self.by_columns else array
            return
        rows, width = stored[0], math.prod(stored[1:])
        most = limits.SLAB // self.dtype.itemsize
        if width <= most and not self.by_columns:
            for first in range(0, rows, step := most // width):
                count = min(step, rows - first)
                yield self._read(stream, first * width, count * width).reshape(count, *stored[1:])
            return
        for first in range(0, width, step := max(most // rows, 1)):
            count = min(step, width - first)
            yield np.stack([self._read(stream, n * width + first, count) for n in range(rows)]).T

    def _read(self, stream: IO[bytes], first: int, count: int) -> np.ndarray:
        stream.seek(self.start + first * self.dtype.itemsize)
        return from_bytes(stream.read(count * self.dtype.itemsize), self.dtype)


def from_bytes(data: bytes, dtype: np.dtype[Any]) -> np.ndarray:
    array = np.frombuffer(data, dtype)
    if dtype == BFLOAT16:
        return np.asarray(array.view("<u2").astype("<u4") << 16).view("<f4")
    return array.astype(dtype.newbyteorder("="), copy=False)


def npy_array(stream: IO[bytes]) -> StoredArray:
    """Read the header of a .npy file. An array of objects has a pickle after it."""
    old = np.lib.format.read_magic(stream) == (1, 0)
    header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
    shape, by_columns, dtype = header(stream)
    return StoredArray(stream.tell(), dtype, shape, by_columns)


def safetensors_arrays(stream: IO[bytes]) -> tuple[Any, list[StoredArray]]:
    """The file's metadata with the names of its tensors, and the tensors."""
    length = int.from_bytes(stream.read(8), "little")
    header = json.loads(stream.read(min(length, limits.DOCUMENT)))
    metadata, arrays = header.pop("__metadata__", None), []
    for tensor in header.values():
        (first, last), kind = tensor["data_offsets"], SAFETENSORS.get(tensor["dtype"])
        form = (kind, tuple(tensor["shape"])) if kind else ("u1", (last - first,))
        arrays.append(StoredArray(8 + length + first, np.dtype(form[0]), form[1]))
    return [metadata, list(header)], arrays
