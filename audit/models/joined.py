"""A torch module of several inputs, as a module of the one matrix that they are packed in."""

import inspect
from typing import Any

import torch

from privaudit.audit.data.packing import Packing
from privaudit.audit.models.exported import Program

TOO_SMALL_TO_INDEX = ("int8", "int16", "uint16", "uint32", "uint64")


class Joined(torch.nn.Module):
    def __init__(self, inner: torch.nn.Module, packing: Packing) -> None:
        super().__init__()
        self.inner, self.packing = inner, packing
        self.as_dictionary = len(arguments_of(inner)) == 1 < len(packing.names)

    def forward(self, batch: torch.Tensor) -> Any:
        weights = next((one for one in self.parameters() if one.is_floating_point()), batch)

        def typed(part: torch.Tensor, kind: str) -> torch.Tensor:
            kind = "int64" if kind in TOO_SMALL_TO_INDEX else kind
            return part.to(weights.dtype if kind.startswith("float") else getattr(torch, kind))

        given = {name: typed(part, kind) for name, part, kind in self.packing.parts(batch)}
        return self.inner(given) if self.as_dictionary else self.inner(*given.values())


def arguments_of(module: torch.nn.Module) -> tuple[str, ...]:
    """The names of the inputs that the module must be given."""
    if isinstance(module, Program):
        return tuple(module.inputs)
    if isinstance(module, torch.jit.ScriptModule):
        arguments = module.forward.schema.arguments[1:]  # type: ignore[attr-defined]
        return tuple(one.name for one in arguments if not one.has_default_value())
    every = inspect.signature(module.forward).parameters.values()
    passes_on = {one.kind for one in every} & {inspect.Parameter.VAR_POSITIONAL}
    named = [one for one in every if one.kind <= one.POSITIONAL_OR_KEYWORD]
    if passes_on and not named and len(children := list(module.children())) == 1:
        return arguments_of(children[0])
    return tuple(one.name for one in named if one.default is one.empty)
