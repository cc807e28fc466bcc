"""Knowing a fitted part again, in whichever file and form it was saved.

A model's own environment runs this too, so it keeps to Python 3.8.
"""

from __future__ import annotations

import hashlib
import io
import re
from collections.abc import Callable, Iterable
from typing import Any

import cloudpickle
import numpy as np

from privaudit.audit.compute.portable.calls import is_instance, tensor_values
from privaudit.audit.flavors.conforming import maker_of
from privaudit.audit.models.estimators import is_booster, is_fitted


def sign_of(part: Any) -> tuple[str, str]:
    """The kind of a part, and a digest of what it learned. Its settings do not count."""
    if is_weights(part):
        return "PyTorch", _digest(_tensors(part))
    if (library := maker_of(part)) in LEARNED:
        return library, _digest(LEARNED[library](part))
    collector = _Collector(io.BytesIO())
    collector.found = []
    collector.dump(part)
    return type(part).__name__, _digest(collector.found)


def is_weights(thing: Any) -> bool:
    """Whether it is the `state_dict` of a torch module."""
    if not isinstance(thing, dict) or not thing:
        return False
    is_plain = all(
        isinstance(k, str) and is_instance(v, "torch", "Tensor") for k, v in thing.items()
    )
    return is_plain and any(re.search(r"(^|\.)weight(_\w+)?$", name) for name in thing)


class _Collector(cloudpickle.Pickler):  # type: ignore[misc]
    found: list[Any]

    def persistent_id(self, thing: Any) -> int | None:
        if isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
            fields = [thing[name] for name in thing.dtype.names or ()] or [thing]
            self.found += [one.tobytes() for one in fields]  # the gaps between fields hold anything
            return 0
        if is_booster(thing) and (is_fitted(thing) or not hasattr(thing, "get_params")):
            self.found.append(sign_of(thing))
            return 0
        if isinstance(thing, np.ndarray):
            self.found.append([one for one in thing.flat if isinstance(one, str)])
        elif hasattr(type(thing), "build_analyzer"):
            self.found.append(sorted(vars(thing).get("vocabulary_", ())))
        return None


def _tensors(weights: dict[str, Any]) -> list[bytes]:
    values = (one for one in weights.values() if is_instance(one, "torch", "Tensor"))
    return [tensor_values(one).astype(np.float32).tobytes() for one in values]


def _digest(found: Iterable[Any]) -> str:
    each = (one if isinstance(one, bytes) else repr(one).encode() for one in found)
    digests = sorted({hashlib.sha256(one).digest() for one in each})
    return hashlib.sha256(b"".join(digests)).hexdigest()


LEARNED: dict[str, Callable[[Any], Iterable[Any]]] = {
    "LightGBM": lambda model: re.findall(
        "leaf_value=.*", getattr(model, "booster_", model).model_to_string()
    ),
    "XGBoost": lambda model: [  # the names of its features may be set as it is loaded
        re.sub(r"\[.*?\]", "", tree) for tree in getattr(model, "_Booster", model).get_dump()
    ],
    "CatBoost": lambda model: [model.get_leaf_values().astype(np.float32).tobytes()],
    "Keras": lambda model: [np.asarray(one).tobytes() for one in model.get_weights()],
    "PyTorch": lambda model: _tensors(model.state_dict()),
    "statsmodels": lambda model: [np.asarray(model.params).tobytes()],
}
