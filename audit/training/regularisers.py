"""What the training loop adds to a network, so that it fits its records less closely."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.nn import functional

from privaudit.audit.models.exported import Program, hidden_dropped


def relaxed(
    loss: torch.Tensor, logits: torch.Tensor, classes: torch.Tensor, floor: float, epoch: int
) -> torch.Tensor:
    """RelaxLoss (Chen, Yu and Fritz 2022): what to descend on, in place of a batch's loss.

    Below the floor, even epochs ascend, and odd ones level the shares of the wrong classes.
    """
    if loss >= floor:
        return loss
    if not epoch % 2:
        return -loss
    own = logits.detach().softmax(dim=1).gather(1, classes[:, None])
    flat = ((1 - own) / (logits.shape[1] - 1)).expand_as(logits)
    return functional.cross_entropy(logits, flat.scatter(1, classes[:, None], own))


@contextmanager
def added_dropout(module: torch.nn.Module, share: float) -> Iterator[None]:
    """Dropout before the linear layers, which leaves the architecture as it was."""

    def drop(layer: torch.nn.Module, given: Any) -> Any:
        return (hidden_dropped(given[0], share), *given[1:]) if layer.training and given else None

    with ExitStack() as undo:
        for part in module.modules() if share else ():
            if isinstance(part, torch.nn.Linear):
                undo.enter_context(part.register_forward_pre_hook(drop))
            elif isinstance(part, Program):
                part.dropout = share
                undo.callback(delattr, part, "dropout")
        yield
