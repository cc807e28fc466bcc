"""Digests of estimators and code that stay the same from one process to the next."""

import ast
import functools
import hashlib
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from privaudit.audit.compute.remote import Remote
from privaudit.audit.training.pretrained import revision_of

DEEPEST = 12


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(repr(_describe(parts, 0)).encode()).hexdigest()


def _describe(thing: Any, depth: int) -> Any:
    """Plain data that changes whenever `thing` would behave differently."""
    if isinstance(thing, str | Path) and (revision := revision_of(thing)):
        return thing, revision
    if thing is None or isinstance(thing, str | bytes | int | float | np.generic | Path):
        return thing
    if isinstance(thing, Remote):
        return thing.remote_digest
    if depth > DEEPEST:
        return hashlib.sha256(cloudpickle.dumps(thing)).hexdigest()
    inner = functools.partial(_describe, depth=depth + 1)
    if isinstance(thing, dict):
        return sorted((repr(key), repr(inner(value))) for key, value in thing.items())
    if isinstance(thing, list | tuple):
        return [inner(item) for item in thing]
    if isinstance(thing, types.CodeType):
        return thing.co_code, thing.co_names, inner(thing.co_consts)
    if isinstance(thing, type | types.FunctionType):
        return _describe_code(thing, depth)
    if hasattr(thing, "get_params"):
        return inner(type(thing)), inner(thing.get_params(deep=False))
    # A pickle may differ between equal objects, which costs a cache hit, but never the reverse.
    return hashlib.sha256(cloudpickle.dumps(thing)).hexdigest()


def _describe_code(thing: type | types.FunctionType, depth: int) -> Any:
    package = thing.__module__.partition(".")[0]
    file = getattr(sys.modules.get(thing.__module__), "__file__", None)
    name = (thing.__module__, thing.__qualname__)
    nesting = thing.__module__.count(".")
    root = Path(file).parents[nesting + (Path(file).stem == "__init__")] if file else None
    if package in sys.stdlib_module_names or (root and _holds_libraries(root)):
        return name, getattr(sys.modules[package], "__version__", None)
    sources = []
    if file and root and package != "__main__":
        sources = [source.read_bytes() for source in local_sources(Path(file), [root])]
    if isinstance(thing, type):
        # Without a file it was pickled by value, and its members are all that there is to go by.
        members = {
            k: v
            for k, v in vars(thing).items()
            if not k.startswith(("__", "_abc")) or isinstance(v, types.FunctionType)
        }
        return name, sources or _describe((thing.__bases__, members), depth + 1)
    read = () if sources else thing.__code__.co_names
    used = {name: thing.__globals__[name] for name in read if name in thing.__globals__}
    cells = [cell.cell_contents for cell in thing.__closure__ or ()]
    values = [value for value in cells if not isinstance(value, type)]  # a method's own class
    parts = (thing.__code__, thing.__defaults__, thing.__kwdefaults__, values, used)
    return name, sources, _describe(parts, depth + 1)


@functools.cache
def _holds_libraries(folder: Path) -> bool:
    """Whether packages are installed here. Such folders have many names, but always metadata."""
    return folder.name.endswith("-packages") or any(folder.glob("*.dist-info"))


def local_sources(file: Path, roots: Sequence[Path]) -> list[Path]:
    """A file, and every file under `roots` that it imports, however indirectly."""
    found, waiting = [], [file.resolve()]
    while waiting:
        if (source := waiting.pop()) in found:
            continue
        found.append(source)
        for node in ast.walk(ast.parse(source.read_bytes())):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
            for root in [source.parents[level - 1]] if level else roots:
                for alias in node.names:
                    waiting += _files_along(root, f"{module}.{alias.name}".strip(".").split("."))
    return found


def _files_along(root: Path, parts: list[str]) -> list[Path]:
    stems = [root.resolve().joinpath(*parts[: end + 1]) for end in range(len(parts))]
    files = [file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py"))]
    return [file for file in files if file.is_file()]
