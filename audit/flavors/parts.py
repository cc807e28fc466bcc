"""Taking a wrapper apart, and putting copies of it together from other parts.

A pickler reaches whatever the wrapper holds: in attributes, dictionaries, closures and globals.
A model's own environment runs this too, so it keeps to Python 3.8.
"""

from __future__ import annotations

import io
import pickle
import re
import sys
import types
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from numbers import Number
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from cloudpickle.cloudpickle import _make_skeleton_class

from privaudit.audit.compute.portable.calls import is_instance

FROM_CODE = "code_model_"  # MLflow's name for the module of a model from code
READS = re.compile(r"open|loads?|read(_\w+)?|connect|execute|artifacts|requests|urlopen")
CONTAINERS = (dict, list, tuple, set, frozenset)
CELLS = (str, Number, np.generic, np.ndarray, *CONTAINERS)


@dataclass(frozen=True)
class Shell:
    """An object without its parts."""

    pickled: bytes

    def filled(self, parts: Sequence[Any]) -> Any:
        """A new copy that has these in their places."""

        class Filling(pickle.Unpickler):
            def persistent_load(self, place: int) -> Any:
                return parts[place]

        return Filling(io.BytesIO(self.pickled)).load()


class Parts(cloudpickle.Pickler):  # type: ignore[misc]
    """What an object holds: whatever `is_part`, and tables of more than `longest` entries.

    The modules in `folders` are the model's own.
    """

    def __init__(
        self, whole: Any, longest: int, is_part: Callable[[Any], bool], folders: Sequence[str] = ()
    ) -> None:
        super().__init__(file := io.BytesIO())
        self.longest, self.is_part = longest, is_part
        self.found: list[Any] = []
        self.fractions = 0  # how many stay in the shell, and so may have been fitted
        self.longest_run = 0  # of bytes or text, in which anything may be packed
        self.code: list[types.CodeType] = []
        with ExitStack() as self._undo:
            self._by_value(folders)
            self.dump(whole)
        self.shell = Shell(file.getvalue())

    @property
    def may_read_files(self) -> bool:
        """Whether its code, but for what loads it, calls anything that would."""
        running = (code for code in self.code if code.co_name not in ("__init__", "load_context"))
        return any(READS.fullmatch(name) for code in running for name in code.co_names)

    def _by_value(self, folders: Sequence[str]) -> None:
        """Look into the model's own modules, whose globals may hold its parts."""
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__") or ""
            is_own = name.startswith(FROM_CODE) or any(
                Path(folder) in Path(file).parents for folder in folders
            )
            if is_own and name not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                self._undo.callback(cloudpickle.unregister_pickle_by_value, module)

    def persistent_id(self, thing: Any) -> int | None:
        if isinstance(thing, (str, bytes, bytearray)):
            self.longest_run = max(self.longest_run, len(thing))
            return None
        if thing is None or isinstance(thing, (Number, type, types.ModuleType)):
            self.fractions += isinstance(thing, (float, np.floating))
            return None
        if entries(thing) <= self.longest and not self.is_part(thing):
            self.fractions += thing.size if is_fractions(thing) else 0
            return None
        if not any(thing is one for one in self.found):
            self.found.append(thing)
        return next(place for place, one in enumerate(self.found) if one is thing)

    def reducer_override(self, thing: Any) -> Any:
        if is_instance(thing, "privaudit.audit.compute.imports", "WithModules"):
            self._by_value(thing.folders)  # its own way hides the function in another pickle
            return type(thing), (thing.folders, thing.function)
        if isinstance(thing, types.MethodType) and self.is_part(thing.__self__):
            return getattr, (thing.__self__, thing.__name__)
        if isinstance(thing, types.CodeType):
            self.code.append(thing)
        reduced = super().reducer_override(thing)
        if reduced is NotImplemented or reduced[0] is not _make_skeleton_class:
            return reduced
        # With its tracking id, the copy's methods would be set on the original's class.
        *definition, _, extra = reduced[1]
        return (_make_skeleton_class, (*definition, None, extra), *reduced[2:])


def entries(thing: Any) -> int:
    """The length of a table, an array or a container of plain data. Anything else has none."""
    if isinstance(thing, np.ndarray):
        return int(max(thing.shape, default=0))
    if isinstance(thing, (pd.DataFrame, pd.Series, pd.Index)):
        return len(thing)
    if not isinstance(thing, CONTAINERS):
        return 0
    cells = thing.values() if isinstance(thing, dict) else thing
    return sum(isinstance(cell, CELLS) for cell in cells)


def is_fractions(thing: Any) -> bool:
    return isinstance(thing, np.ndarray) and thing.dtype.kind == "f"


def emptied(thing: Any) -> Any:
    """A table with no entries, and None for anything else."""
    if isinstance(thing, CONTAINERS):
        return next(kind for kind in CONTAINERS if isinstance(thing, kind))()
    return thing[:0].copy() if entries(thing) else None
