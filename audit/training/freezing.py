"""Keeping the first layers of a pretrained network as they are."""

import re
from collections.abc import Sequence

from torch import nn

from privaudit.audit.schema.errors import InputError


def freeze(model: nn.Module, what: str | int | Sequence[str], head: set[int]) -> None:
    """Freeze `what`: "backbone", a number of leading blocks, or the beginnings of weights' names.

    `head` holds the ids of the weights that are new, and so always train.
    """
    named = {name: weights for name, weights in model.named_parameters() if id(weights) not in head}
    if isinstance(what, str):
        chosen = list(named)
    elif isinstance(what, int):
        chosen = _up_to_block(list(named), what)
    else:
        chosen = []
        for start in what:
            if not (found := [name for name in named if f"{name}.".startswith(f"{start}.")]):
                tops = dict.fromkeys(_block(name) or name.split(".")[0] for name in named)
                raise InputError(
                    f"model.params.freeze: there is no layer {start!r}. It has {', '.join(tops)}."
                )
            chosen += found
    for name in chosen:
        named[name].requires_grad_(False)


def _up_to_block(names: list[str], count: int) -> list[str]:
    """That many numbered blocks, and the embeddings or the stem before them."""
    blocks = list(dict.fromkeys(filter(None, map(_block, names))))
    if count > len(blocks):
        raise InputError(f"model.params.freeze: the model has only {len(blocks)} blocks.")
    if not count:
        return []
    return names[: max(p for p, name in enumerate(names) if _block(name) == blocks[count - 1]) + 1]


def _block(name: str) -> str | None:
    return found[1] if (found := re.match(r"(.*?\.\d+)\.", name)) else None
