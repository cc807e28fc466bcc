"""Reading a pickle without running it: every class and function that it names is a stand-in."""

import io
import math
import pickle
import struct
from collections.abc import Callable
from hashlib import sha256
from itertools import pairwise
from typing import IO, Any, ClassVar

import numpy as np

from privaudit.pipelines.config import limits
from privaudit.pipelines.data.contents.arrays import BFLOAT16, StoredArray, from_bytes

STORAGES: dict[str, Any] = {"Float": "<f4", "Double": "<f8", "Half": "<f2", "BFloat16": BFLOAT16}
STORAGES |= {"Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1", "Bool": "?"}
LARGE = 2**17  # pickle writes bytes of this size outside its frames


class StandIn:
    """Keeps what the pickle would have made an object from."""

    name: ClassVar[str] = ""  # the module and the class or function
    arguments: Any
    state: Any
    items: list[Any]
    entries: dict[Any, Any]

    def __new__(cls, *arguments: Any, **named: Any) -> "StandIn":
        if not isinstance(cls, type):  # cloudpickle builds a class first, and then an object of it
            return StandIn(cls, *arguments, **named)
        made = super().__new__(cls)
        made.arguments = (*arguments, named) if named else arguments
        made.state, made.items, made.entries = None, [], {}
        return made

    def __call__(self, *arguments: Any) -> "StandIn":
        if self.arguments == ("CodeType",):  # instructions, which would pass for unknown data
            arguments = tuple(sha256(a).digest() if type(a) is bytes else a for a in arguments)
        return StandIn(self, *arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, item: Any) -> None:
        self.items.append(item)

    add = append


class InertUnpickler(pickle._Unpickler):
    """Gives plain values, NumPy arrays and stand-ins. It also reads what joblib and torch write.

    Once it holds `limits.IN_MEMORY` bytes, large arrays stay in the file and are listed in `left`.
    """

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]
    read: Callable[[int], bytes]

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream, encoding="latin1")
        self.stream, self._held = stream, 0
        self.left: dict[int, StoredArray] = {}  # by where they start
        self.tensors: dict[str, StoredArray] = {}  # by the name of their file in torch's archive
        self._stand_ins: dict[str, type] = {}

    def find_class(self, module: str, name: str) -> Any:
        own: dict[tuple[str, str], Callable[..., Any]] = {
            ("_codecs", "encode"): lambda text, _: str.encode(text, "latin1"),
            ("builtins", "bytearray"): lambda data=b"", *_: data,
            ("builtins", "set"): lambda items=(): set(items),
            ("numpy", "_frombuffer"): lambda data, kind, shape, order, *_: self._array(
                data, _dtype(kind), shape, order == "F"
            ),
            ("numpy", "scalar"): lambda kind, data: self._array(data, _dtype(kind), (1,))[0],
            ("pyarrow", "py_buffer"): lambda data: data,
            ("pyarrow", "_restore_array"): _arrow_array,
            ("torch", "_rebuild_tensor_v2"): self._tensor,
        }
        if (key := (module.partition(".")[0].replace("__builtin__", "builtins"), name)) in own:
            return lambda *arguments: own[key](*arguments)
        if (full := f"{module}.{name}") not in self._stand_ins:
            self._stand_ins[full] = type("StandIn", (StandIn,), {"name": full})
        return self._stand_ins[full]

    def get_extension(self, code: int) -> None:
        self.stack.append(StandIn)  # pickle's own would give a real class

    def persistent_load(self, pid: Any) -> Any:
        return pid

    def _build(self) -> None:
        state, made = self.stack.pop(), self.stack[-1]
        if not isinstance(made, StandIn):
            self.stack[-1] = StandIn(made, state)
            return
        made.state = state
        if made.name.endswith("multiarray._reconstruct"):
            shape, kind, by_columns, data = state[1:5]
            array = self._array(data, _dtype(kind), shape, by_columns)
        elif made.name.endswith("numpy_pickle.NumpyArrayWrapper"):
            array = self._joblib_array(state)
        else:
            return
        made.arguments, made.state, self.stack[-1] = (), array, array

    def _array(
        self, data: Any, dtype: np.dtype[Any], shape: Any, by_columns: bool = False
    ) -> np.ndarray:
        if isinstance(data, StoredArray):
            self.left[data.start] = StoredArray(data.start, dtype, tuple(shape), by_columns)
            return np.empty(0)
        if isinstance(data, list):  # of objects, which NumPy lists row by row
            return np.fromiter(data, object, len(data)).reshape(shape)
        return from_bytes(data, dtype).reshape(shape, order="F" if by_columns else "C")

    def _joblib_array(self, about: dict[str, Any]) -> Any:
        """Read the array that joblib writes into the stream, after an object that describes it."""
        dtype, shape = _dtype(about["dtype"]), about["shape"]
        if dtype.hasobject:
            return InertUnpickler(self.stream).load()
        if about.get("numpy_array_alignment_bytes"):
            self.stream.read(self.stream.read(1)[0])
        data = self._payload(math.prod(shape) * dtype.itemsize, self.stream.read)
        return self._array(data, dtype, shape, about["order"] == "F")

    def _payload(self, size: int, read: Callable[[int], bytes]) -> bytes | StoredArray:
        self._held += size
        if size < LARGE or self._held <= limits.IN_MEMORY:
            return read(size)
        start = self.stream.tell()
        self.stream.seek(size, io.SEEK_CUR)
        self.left[start] = StoredArray(start, np.dtype("u1"), (size,))
        return self.left[start]

    def _bytes(self, length: str) -> None:
        (size,) = struct.unpack(length, self.read(struct.calcsize(length)))
        self.stack.append(self._payload(size, self.read))

    def _tensor(self, storage: Any, first: int, shape: Any, strides: Any, *_: Any) -> StandIn:
        if isinstance(storage, tuple):
            kind, key, count = storage[1], storage[2], storage[4]
            dtype = STORAGES.get(kind.name.removeprefix("torch.").removesuffix("Storage"))
            if dtype and not first and count == math.prod(shape):
                by_columns = len(shape) == 2 and strides[0] < strides[1]
                self.tensors[key] = StoredArray(0, np.dtype(dtype), tuple(shape), by_columns)
        return StandIn(storage)

    dispatch[pickle.BUILD[0]] = _build
    dispatch[pickle.BINBYTES[0]] = lambda self: self._bytes("<I")
    dispatch[pickle.BINBYTES8[0]] = dispatch[pickle.BYTEARRAY8[0]] = lambda self: self._bytes("<Q")
    dispatch[pickle.READONLY_BUFFER[0]] = lambda self: None


def _dtype(kind: StandIn) -> np.dtype[Any]:
    code, (_, order, nested, names, fields, size, *more) = kind.arguments[0], kind.state
    if names:
        formats = [_dtype(fields[name][0]) for name in names]
        offsets = [fields[name][1] for name in names]
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})
    if nested:
        return np.dtype((_dtype(nested[0]), nested[1]))
    unit = f"[{more[2][1][0].decode()}]" if code[0] in "Mm" else ""
    return np.dtype("O" if code[0] == "O" else f"{order}{code}{unit}")


def _arrow_array(parts: tuple[Any, ...]) -> Any:
    """Rebuild a column of text that pandas keeps in Arrow, as offsets into one run of bytes."""
    kind, length, _, first, buffers = parts[:5]
    width = {("string",): "<i4", ("large_string",): "<i8"}.get(kind.arguments[:1])
    if width is None or not all(isinstance(buffer, bytes) for buffer in buffers[1:]):
        return StandIn(*parts)
    edges = np.frombuffer(buffers[1], width)[first : first + length + 1].tolist()
    texts = [buffers[2][a:b].decode() or None for a, b in pairwise(edges)]
    return np.array(texts, dtype=object)
