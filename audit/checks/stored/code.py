"""The variables that a user's own functions and classes carry with them."""

import dis
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

NOT_SERVING = ("__init__", "fit")


def variables_of(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Those of its closure, its defaults, and in the user's code the globals that it names."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a name that was never bound
            yield name, cell.cell_contents
    if _is_library(function.__module__):
        return
    yield "defaults", [function.__defaults__, function.__kwdefaults__, vars(function)]
    steps = list(_instructions(function.__code__))
    for name in dict.fromkeys(step.argval for step in steps if step.opname == "LOAD_GLOBAL"):
        yield name, (value := function.__globals__.get(name))
        if isinstance(value, ModuleType) and not _is_library(value.__name__):
            used = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
            yield from ((part, vars(value)[part]) for part in sorted(used & vars(value).keys()))


def members_of(kind: type) -> Iterator[tuple[str, Any]]:
    """The methods and class attributes that are saved with a class, or that it answers with."""
    for base in (one for one in kind.__mro__ if not _is_library(one.__module__)):
        module = sys.modules.get(base.__module__)
        # cloudpickle saves a class whole if it cannot be imported by its name.
        whole = base.__module__ == "__main__" or getattr(module, base.__name__, None) is not base
        for name, value in vars(base).items():
            if whole or name not in NOT_SERVING:
                yield name, value.fget if isinstance(value, property) else value


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _is_library(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    if package == "privaudit" or package in sys.stdlib_module_names:
        return True
    return str(getattr(sys.modules.get(package), "__file__", None)).startswith(_installed())


@cache
def _installed() -> tuple[str, ...]:
    packages = (path for path in sys.path if path.endswith(("site-packages", "dist-packages")))
    return (sysconfig.get_path("purelib"), *packages)
