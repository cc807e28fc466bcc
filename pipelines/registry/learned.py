"""A digest of a model's file that stays the same when the model is loaded and saved again.

The bytes do not: they hold times, memory addresses, padding and the order of attributes.
"""

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import IO, Any, cast

import numpy as np
from numpy.lib.recfunctions import repack_fields

from privaudit.pipelines.data.contents.pickles import InertUnpickler, StandIn
from privaudit.pipelines.data.readers.digests import file_digest

# Attributes that say how a model was last used or saved, and not what it learned.
PASSING = frozenset({"training", "_sklearn_version", "__slotnames__"})
# Objects that hold nothing learned, and that each format writes in its own way.
UNLEARNED = ("numpy.random.", "numpy.dtype", "builtins.slice", "sklearn._loss.", "_loss.")
SPARSE = ("data", "indices", "indptr")
TENSORS = re.compile(r"[^/]+/data/(\d+|(weights|constants)/\w+)")
END_OF_TREES = "end of trees"  # in LightGBM's text; the settings after it change on loading


def learned_digest(path: Path) -> str:
    """Digest what a file learned. One that cannot be taken apart goes by its bytes."""
    if (read := DIGESTERS.get(path.suffix.lower())) is not None:
        try:
            with path.open("rb") as file:
                return read(file).hex()
        except Exception:  # a reader may raise anything at a file that is not of its kind
            pass
    return file_digest(path)


def _joined(kind: str, parts: Iterable[bytes]) -> bytes:
    return hashlib.sha256(b"".join([kind.encode(), *parts])).digest()


class _Hasher:
    """Digests nested values, whichever of them are one object and in whatever order keys stand."""

    def __init__(self) -> None:
        self.known: dict[int, tuple[Any, bytes]] = {}  # holds each, so that no id is used again

    def __call__(self, thing: Any) -> bytes:
        if isinstance(thing, np.generic):
            return self(_cells(thing))
        if isinstance(thing, str):
            return _joined("str", [thing.partition(END_OF_TREES)[0].encode(errors="replace")])
        if isinstance(thing, bytes | bytearray | memoryview):
            return hashlib.sha256(thing).digest()
        if thing is None or isinstance(thing, int | float):
            return _joined(repr(thing), [])
        if id(thing) not in self.known:
            self.known[id(thing)] = thing, b"cycle"
            self.known[id(thing)] = thing, self._nested(thing)
        return self.known[id(thing)][1]

    def _nested(self, thing: Any) -> bytes:
        if isinstance(thing, dict):
            # skops writes every key as text.
            keys = ((str(key) if np.isscalar(key) else key, key) for key in thing)
            pairs = (self(name) + self(thing[key]) for name, key in keys if key not in PASSING)
            return _joined("dict", sorted(pairs))
        if isinstance(thing, set | frozenset):
            return _joined("set", sorted(map(self, thing)))
        if isinstance(thing, list | tuple):
            return _joined("list", map(self, thing))
        return self(_pickled(thing))


def _pickled(thing: Any) -> Any:
    """An object of a pickle as plain values: the same that `_in_skops` gives for it."""
    if isinstance(thing, np.ndarray):
        return _cells(thing)
    if isinstance(thing, FunctionType):  # one of the unpickler's own, named but not called
        return None
    name = thing.name.rpartition(".")[2]
    if isinstance(thing, type):
        return name
    if thing.name.startswith(UNLEARNED):
        return None
    if isinstance(thing.state, np.ndarray):  # a second mention of an array
        return thing.state
    if thing.name.startswith("scipy.sparse") and "indptr" in thing.state:
        return [thing.state[part] for part in SPARSE]
    if name in ("OrderedDict", "defaultdict", "Bunch") and not thing.state:
        return thing.entries
    if thing.name.startswith("sklearn.") and thing.state:
        return name, thing.state
    parts = thing.arguments, thing.state, thing.items, thing.entries
    return name, *(part for part in parts if isinstance(part, np.ndarray) or part)


def _cells(array: Any) -> Any:
    """An array's values, without the gaps between a tree node's fields, which hold anything."""
    if array.dtype.hasobject:
        return array.ravel().tolist()
    return repack_fields(np.asarray(array)).tobytes("A")


class _Unpickler(InertUnpickler):
    """Also keeps large arrays, and the code that cloudpickle saves by value."""

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream)
        self.code: list[Any] = []
        self.arrays: list[np.ndarray] = []

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("cloudpickle") and name.startswith("_make_skeleton"):
            # Its other arguments hold a random id.
            return lambda _, defined, *rest: type("StandIn", (StandIn,), {"name": str(defined)})
        if module.startswith("cloudpickle") and name.endswith("_setstate"):
            return lambda *parts: self.code.append(parts)
        return super().find_class(module, name)

    def _array(self, *arguments: Any, **named: Any) -> np.ndarray:
        self.arrays.append(array := super()._array(*arguments, **named))
        return array

    def _payload(self, size: int, read: Callable[[int], bytes]) -> bytes:
        return read(size)


def _of_pickle(file: IO[bytes]) -> bytes:
    content = (unpickler := _Unpickler(file)).load()
    if file.read(1):
        raise ValueError("there is more than one pickle")
    hasher = _Hasher()
    whole, code = hasher(content), sorted(map(hasher, unpickler.code))
    return _joined("", [whole, *code]) if code else whole


def _of_bytes(file: IO[bytes]) -> bytes:
    return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").digest()


def _of_skops(file: IO[bytes]) -> bytes:
    with zipfile.ZipFile(file) as archive:
        content = json.loads(archive.read("schema.json"), object_hook=partial(_in_skops, archive))
    return _Hasher()(content)


def _in_skops(archive: zipfile.ZipFile, node: dict[str, Any]) -> Any:
    """A node as plain values. Those inside it have been through here already."""
    if (loader := node.get("__loader__")) is None:
        return node
    name, content = node["__class__"], node.get("content")
    if f"{node['__module__']}.{name}".startswith(UNLEARNED) and loader != "TypeNode":
        return None
    if "file" in node:
        return _stored(node["file"], archive.read(node["file"]))
    match loader:
        case "JsonNode":
            return json.loads(node["content"])
        case "FunctionNode" | "TypeNode":
            return name
        case "DictNode" | "ListNode" | "TupleNode":
            return content
        case "NdArrayNode":  # of objects, as nested lists
            cells = node["content"]
            for _ in node["shape"][1:]:
                cells = [cell for row in cells for cell in row]
            return cells
        case "DefaultDictNode":
            return node["content"]["main"]
        case "SetNode":
            return set(map(_hashable, node["content"]))
    return name, *(part for part in (content, node.get("attrs")) if part)


def _hashable(thing: Any) -> Any:
    return tuple(map(_hashable, thing)) if isinstance(thing, list) else thing


def _stored(name: str, content: bytes) -> Any:
    if name.endswith(".npy"):
        return _cells(np.load(io.BytesIO(content)))
    if name.endswith(".npz"):
        with np.load(io.BytesIO(content)) as arrays:
            return [arrays[part].tobytes() for part in (SPARSE if "indptr" in arrays else arrays)]
    return content


def _of_torch(file: IO[bytes]) -> bytes:
    """Digest the tensors and the arrays beside them. The graph is traced anew each time."""
    found, hasher = [], _Hasher()
    with zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            with archive.open(name) as part:
                if TENSORS.fullmatch(name):
                    found.append(_of_bytes(part))
                elif name.endswith("/data.pkl"):
                    (unpickler := _Unpickler(part)).load()
                    found += map(hasher, unpickler.arrays)
    if not found:
        raise ValueError("it has no tensors")
    return _joined("torch", sorted(set(found)))


DIGESTERS: dict[str, Callable[[IO[bytes]], bytes]] = {
    ".pkl": _of_pickle,
    ".skops": _of_skops,
    ".pth": _of_torch,
    ".pt2": _of_torch,
}
