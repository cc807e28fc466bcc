"""White-box signals: what a network's weights and activations say about each record."""

from typing import Any

import numpy as np
import torch

from privaudit.audit.data.records import Records
from privaudit.audit.models.layers import LINEAR
from privaudit.audit.models.network import forward
from privaudit.audit.schema.errors import NotApplicable
from privaudit.audit.tasks.predictor import Predictor


class LinearLayers(torch.overrides.TorchFunctionMode):
    """Sees every linear operation, also in an exported program, which has no layers to hook."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[torch.Tensor, torch.Tensor]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if func in LINEAR:
            self.calls.append(
                (args[0], output if output.requires_grad else output.requires_grad_())
            )
            return output.clone()  # the next operation may work in place
        return output


def gradient_norms(model: Predictor, records: Records) -> np.ndarray:
    """Logs of the norm of the weight gradient (all linear layers, the first, the last) and of the
    last layer's input, and the share of that input which is active.

    One record's weight gradient is an outer product, so its norm is the product of two norms, and
    one backward pass serves a whole batch.
    """
    network = model.native.network
    if network is None:
        raise NotApplicable("It needs a PyTorch model.")
    targets, rows, start = torch.tensor(model.task.targets(records.labels)), [], 0
    for batch in network.batches(records.inputs):
        truth = targets[start : start + len(batch)]
        start += len(batch)
        with LinearLayers() as seen:
            scores = forward(network.module, batch).cpu().double()  # MPS has no doubles
        calls = [(x, y) for x, y in seen.calls if len(x) == len(batch)]
        if not calls:
            return np.zeros((len(records), 5))
        scores = model.task.scores(scores, model.output == "probabilities")
        loss = model.task.loss(scores, truth, "sum")
        errors = torch.autograd.grad(loss, [y for _, y in calls], materialize_grads=True)
        layers = torch.stack([_norm(x) * _norm(e) for (x, _), e in zip(calls, errors, strict=True)])
        last = calls[-1][0].detach().flatten(1).cpu()
        norms = torch.stack([layers.norm(dim=0), layers[0], layers[-1], _norm(last)], dim=1)
        rows.append(torch.column_stack([(norms + 1e-30).log(), (last > 0).double().mean(dim=1)]))
    return torch.cat(rows).numpy()


def _norm(values: torch.Tensor) -> torch.Tensor:
    norms: torch.Tensor = values.detach().flatten(1).cpu().double().norm(dim=1)
    return norms
