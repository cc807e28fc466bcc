"""The parameters that a user's training function declares for a search."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

from privaudit.audit.schema.errors import InputError
from privaudit.audit.stats.tuning import Choice, Range
from privaudit.audit.training.space import Ladder, SearchSpace, Slide

SEARCH = "search"  # the function's attribute
EXAMPLE = '{"leaf": (1, 500), "decay": (0.0, 0.1), "augment": [False, True]}'
PLAIN = (bool, int, float, str, type(None))


def declared_space(function: Callable[..., Any]) -> SearchSpace | None:
    """A pair is a range, and a list has choices. A range is walked away from its default."""
    if not (declared := getattr(function, SEARCH, None)):
        return None
    if not isinstance(declared, Mapping):
        raise InputError(f"The recipe's `{SEARCH}` must be a dictionary, such as {EXAMPLE}.")
    taken = list(inspect.signature(function).parameters.values())[3:]
    own = {one.name: one.default for one in taken if one.default is not one.empty}
    if unknown := [name for name in declared if name not in own]:
        raise InputError(
            f"The recipe's `{SEARCH}` names {unknown[0]!r}. Make that a parameter of the function, "
            "after the seed, whose default is the value that the version was trained with."
        )
    parameters = {name: _choices(name, given, own[name]) for name, given in declared.items()}
    slides = {k: _slide(one) for k, one in parameters.items() if isinstance(one, Range)}
    last = {k: one.options[-1] for k, one in parameters.items() if isinstance(one, Choice)}
    ladders: list[Ladder] = [slides, *([slides | last] if last else [])]
    ladders += [{name: one} for name, one in slides.items() if len(slides) > 1]
    return SearchSpace(
        parameters, {k: own[k] for k in declared if isinstance(own[k], PLAIN)}, ladders
    )


def _choices(name: str, given: Any, default: Any) -> Range | Choice:
    if isinstance(given, list) and given and all(isinstance(one, PLAIN) for one in given):
        return Choice(tuple(sorted(dict.fromkeys(given), key=lambda one: one != default)))
    is_pair = isinstance(given, tuple) and len(given) == 2
    if not is_pair or not all(type(one) in (int, float) for one in given) or given[0] == given[1]:
        raise InputError(
            f"The recipe's `{SEARCH}` needs a pair of two numbers for {name!r}, or a list of "
            f"numbers or texts to choose from, as in {EXAMPLE}."
        )
    low, high = sorted(given)
    whole = all(type(one) is int for one in given) and not isinstance(default, float)
    # None usually means no limit.
    start = min(max(default, low), high) if isinstance(default, int | float) else high
    return Range(start, low, high, log=low > 0 and high >= 10 * low, whole=whole)


def _slide(one: Range) -> Slide:
    scale = math.log if one.log else float
    far = max(one.low, one.high, key=lambda end: abs(scale(end) - scale(one.default)))
    return Slide(one.default, far)
