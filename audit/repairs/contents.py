"""The objects in a model, and the names that its own code uses as it answers.

A model's own environment runs this too, so it keeps to Python 3.8.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

from privaudit.audit.compute.portable.insides import _is_library, members_of
from privaudit.audit.flavors.parts import Parts

ANSWERING = {"predict", "predict_stream", "predict_proba", "decision_function", "transform"}
ANSWERING |= {"forward", "call", "__call__", "__getattr__", "__setstate__", "load_context"}


class Contents(Parts):
    """All that a pickle of something reaches. `shell.filled(())` is a copy of it."""

    def __init__(self, whole: Any, own_modules: bool = True) -> None:
        self.things: dict[int, Any] = {}
        self.own_modules = own_modules  # whether those that were logged with it are copied too
        super().__init__(whole, sys.maxsize, bool)

    def persistent_id(self, thing: Any) -> None:
        if not isinstance(thing, (str, int, float, tuple, list, dict)):
            self.things[id(thing)] = thing

    def _by_value(self, folders: Sequence[str]) -> None:
        if self.own_modules:
            super()._by_value(folders)

    def names_in_use(self) -> set[str]:
        """The attributes, variables, modules and texts in the code that loading and answers run."""
        kinds = {type(one) for one in self.things.values()}
        members = [(name, _function(one)) for kind in kinds for name, one in members_of(kind)]
        methods = [(name, one) for name, one in members if one is not None]
        of_classes = {id(one) for _, one in methods}
        # Anyone may call a function that is no method, as a pipeline does.
        waiting = [
            one
            for one in self.things.values()
            if isinstance(one, FunctionType) and id(one) not in of_classes
            if not _is_library(one.__module__)
        ]
        names = set(ANSWERING)
        while True:
            waiting += [one for name, one in methods if name in names]
            methods = [(name, one) for name, one in methods if name not in names]
            if not waiting:
                return names
            names.update(_names(waiting.pop().__code__))


def names_in_use(whole: Any) -> list[str]:
    return list(Contents(whole).names_in_use())


def _function(member: Any) -> FunctionType | None:
    """The function behind a method of any kind."""
    for name in ("__func__", "func"):
        member = getattr(member, name) if hasattr(type(member), name) else member
    return inspect.unwrap(member) if isinstance(member, FunctionType) else None


def _names(code: CodeType) -> Iterator[str]:
    yield from (*code.co_names, *code.co_freevars)
    waiting = list(code.co_consts)
    while waiting:
        one = waiting.pop()
        if isinstance(one, CodeType):
            yield from _names(one)
        elif isinstance(one, (tuple, frozenset)):
            waiting += one
        elif isinstance(one, str):
            yield one
