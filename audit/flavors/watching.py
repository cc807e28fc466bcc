"""What someone's own object holds, and what it asks of each part as it answers.

A model's own environment runs this too, so it keeps to Python 3.8.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from privaudit.audit.compute.portable.calls import as_data, is_instance
from privaudit.audit.flavors.parts import Parts

QUESTIONS = (
    *("predict", "predict_proba", "predict_log_proba", "decision_function", "score_samples"),
    *("inplace_predict", "predict_on_batch", "forward", "transform", "inverse_transform"),
)
# The modules whose classes learn. The rest of scikit-learn gives users' classes their bases.
LIBRARIES = ("sklearn.", "imblearn.", "lightgbm.", "xgboost.", "catboost.", "statsmodels.")
NETWORKS = ("torch.nn.modules.module", "keras.", "tf_keras.")
BASES = ("sklearn.base", "sklearn.utils", "imblearn.base")
LEARNING = ("fit", "fit_transform", "predict", "predict_proba", "decision_function", "transform")


class Tap:
    """Stands in a part's place. Questions go to `answer`, and all else to what `part` returns."""

    def __init__(self, part: Callable[[], Any], answer: Callable[..., Any]) -> None:
        self._part, self._answer = part, answer

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._part())

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._part(), name)
        if name in QUESTIONS:
            return partial(self._ask, name)
        if name in ("eval", "to", "cpu"):  # a torch module's return the module
            return lambda *arguments, **options: (found(*arguments, **options), self)[1]
        return found

    def __getitem__(self, key: Any) -> Any:
        return self._part()[key]

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._ask("__call__", *arguments, **options)

    def _ask(self, method: str, /, *arguments: Any, **options: Any) -> Any:
        return self._answer(method, arguments, options)


def is_library_part(thing: Any) -> bool:
    """Whether it is a library's model or transformer, or is derived from one."""
    modules = [base.__module__ for base in type(thing).__mro__]
    if not any(
        one.startswith(LIBRARIES + NETWORKS) and not one.startswith(BASES) for one in modules
    ):
        return False
    is_results = hasattr(thing, "_results")  # statsmodels wraps them
    return is_results or any(hasattr(type(thing), name) for name in (*LEARNING, "forward"))


def changes_its_base(part: Any) -> bool:
    """Whether a user's subclass of a library's estimator learns or answers in its own way."""
    own = [base for base in type(part).__mro__ if not base.__module__.startswith(LIBRARIES)]
    is_changed = any(name in vars(base) for base in own for name in LEARNING)
    return is_changed and hasattr(part, "get_params")


def watched(
    whole: Any, longest: int, folders: Sequence[str], method: str = "", inputs: Any = None
) -> dict[str, Any]:
    """Take an object apart. If a `method` is named, a copy answers with it for the inputs."""
    examples: set[int] = set()  # MLflow's own, which the search for stored records looks at

    def is_part(thing: Any) -> bool:
        if is_instance(thing, "mlflow.pyfunc", "PyFuncModel"):
            examples.add(id(getattr(thing, "_input_example", None)))
        return id(thing) in examples or (thing is not whole and is_library_part(thing))

    held = Parts(whole, longest, is_part, folders)
    parts = [one for one in held.found if is_library_part(one)]
    asked: list[list[Any]] = [[] for _ in parts]

    def answer(place: int, name: str, arguments: Any, options: dict[str, Any]) -> Any:
        # The wrapper may go on to change what it has handed over.
        given = [
            one.copy() if isinstance(one, (pd.DataFrame, np.ndarray)) else one for one in arguments
        ]
        asked[place].append((name, tuple(given), options))
        order.setdefault(place)
        return getattr(parts[place], name)(*arguments, **options)

    order: dict[int, None] = {}
    taps = {
        id(one): Tap(partial(parts.__getitem__, n), partial(answer, n))
        for n, one in enumerate(parts)
    }
    answers = None
    if method and parts:
        copy = held.shell.filled([taps.get(id(one), one) for one in held.found])
        answers = as_data(getattr(copy, method)(inputs))
    return {
        "parts": [(parts[n], asked[n]) for n in {**order, **dict.fromkeys(range(len(parts)))}],
        "tables": [one for one in held.found if id(one) not in {*taps, *examples}],
        "fractions": held.fractions,
        "longest_run": held.longest_run,
        "may_read_files": held.may_read_files,
        "answers": answers,
    }
