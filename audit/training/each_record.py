"""The gradient of each record by itself, which DP-SGD clips.

Opacus finds them by hooks on the layers that it knows, and an exported program has none. Here each
record runs through the module alone, so no module can mix one with another.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from privaudit.audit.training.feed import Batch

NUMBERS_AT_ONCE = 30_000_000  # in the gradients of a part of a batch

Scoring = Callable[[torch.Tensor], torch.Tensor]
Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


class _Scored(torch.nn.Module):
    def __init__(self, module: torch.nn.Module, scores: Scoring) -> None:
        super().__init__()
        self.module, self.forward = module, scores


def gradients_of(module: torch.nn.Module, scores: Scoring, loss: Loss) -> Callable[..., Any]:
    """A function of inputs and targets: the gradients of each weight by record, and the scores."""
    if getattr(module, "has_ragged_rows", False):
        return partial(_one_by_one, module, scores, loss)
    # Or a layer such as attention prints at each step that it could be faster.
    torch._C._functorch._set_vmap_fallback_warning_enabled(False)  # type: ignore[attr-defined]
    scored = _Scored(module, scores)
    named = {name: one.detach() for name, one in scored.named_parameters() if one.requires_grad}

    def alone(weights: Any, inputs: torch.Tensor, target: torch.Tensor) -> tuple[Any, Any]:
        own = torch.func.functional_call(scored, weights, inputs[None])
        return loss(own, target[None]), own[0]

    gradient = torch.func.grad(alone, has_aux=True)
    return partial(torch.func.vmap(gradient, (None, 0, 0), randomness="different"), named)


def _one_by_one(
    module: torch.nn.Module,
    scores: Scoring,
    loss: Loss,
    inputs: torch.Tensor,
    targets: torch.Tensor,
) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    """The same for a module whose shapes depend on its inputs, which vmap cannot follow."""
    named = {name: one for name, one in module.named_parameters() if one.requires_grad}
    gradients, found = [], []
    for row, target in zip(inputs.split(1), targets.split(1), strict=True):
        lost = loss(own := scores(row), target)
        gradients.append(torch.autograd.grad(lost, [*named.values()], materialize_grads=True))
        found.append(own.detach())
    each = map(torch.stack, zip(*gradients, strict=True))
    return dict(zip(named, each, strict=True)), torch.cat(found)


def private_step(
    module: torch.nn.Module, optimizer: Any, batch: Batch, scores: Scoring, loss: Loss
) -> torch.Tensor:
    """Take a step of Opacus's optimizer. Returns the batch's scores."""
    each, found = gradients_of(module, scores, loss), list[torch.Tensor]()
    size = max(NUMBERS_AT_ONCE // sum(weights.numel() for weights in optimizer.params), 1)
    optimizer.zero_grad()
    for inputs, targets in zip(batch[0].split(size), batch[1].split(size), strict=True):
        if found:
            optimizer.clip_and_accumulate()  # the last part is left to the step
        gradients, own = each(inputs, targets)
        for weights, gradient in zip(optimizer.params, gradients.values(), strict=True):
            weights.grad_sample = gradient
        found.append(own)
    optimizer.step()
    return torch.cat(found)
