"""The one training loop for torch modules."""

import copy
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from privaudit.audit.labels import Task
from privaudit.audit.models.network import Network, forward
from privaudit.audit.records import Records
from privaudit.audit.training.private import Privacy
from privaudit.audit.training.recipe import Run


@dataclass(frozen=True)
class Plan:
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.0
    ramp: bool = False  # warm up, then wind down to zero: a short run ends settled
    stop_at_loss: float | None = None
    gives_probabilities: bool = False
    privacy: Privacy | None = None


def train(network: Network, records: Records, task: Task, plan: Plan, run: Run) -> None:
    """Train the network's module in place, and leave it in evaluation mode."""
    module, (inputs, targets) = network.module, _tensors(network, records, task)
    held = None if run.validation is None else _tensors(network, run.validation, task)
    if plan.privacy is None:
        inputs = inputs.contiguous(memory_format=network.fastest_layout(inputs[:2]))
    optimizer: Any = torch.optim.AdamW(
        module.parameters(), plan.learning_rate, weight_decay=plan.weight_decay, fused=True
    )
    steps = math.ceil(len(inputs) / plan.batch_size)
    if plan.privacy is not None:
        optimizer, hooks = plan.privacy.protect(module, optimizer, len(inputs), steps, plan.epochs)
    best: tuple[float, dict[str, Any]] | None = None

    for epoch in range(plan.epochs):
        started, totals = time.perf_counter(), torch.zeros(3, device=network.device)
        module.train()
        for step, rows in enumerate(_batches(len(inputs), steps, plan), epoch * steps):
            if plan.ramp:
                done = (step + 0.5) / (plan.epochs * steps)
                optimizer.param_groups[0]["lr"] = plan.learning_rate * min(
                    done / 0.1, 1, (1 - done) / 0.4
                )
            optimizer.zero_grad()
            loss, tally = _measure(module, inputs[rows], targets[rows], task, plan)
            loss.backward()
            optimizer.step()
            totals += tally
        module.eval()

        figures = _figures(totals, task, "")
        if held is not None:
            with torch.no_grad():
                parts = zip(*(tensor.split(512) for tensor in held), strict=True)
                tallies = torch.stack([_measure(module, x, y, task, plan)[1] for x, y in parts])
            figures |= _figures(tallies.sum(dim=0), task, "validation_")
            if best is None or figures["validation_loss"] < best[0]:
                best = figures["validation_loss"], copy.deepcopy(module.state_dict())
        if run.on_epoch is not None:
            run.on_epoch({**figures, "seconds": time.perf_counter() - started})
        if plan.stop_at_loss is not None and figures["loss"] <= plan.stop_at_loss:
            break

    if plan.privacy is not None:
        hooks.to_standard_module()
    if best is not None:
        module.load_state_dict(best[1])
    module.zero_grad()


def _tensors(network: Network, records: Records, task: Task) -> tuple[torch.Tensor, torch.Tensor]:
    inputs = network.tensor(records.inputs)
    dtype = torch.float32 if task.is_regression else torch.long
    return inputs, torch.tensor(task.targets(records.labels), dtype=dtype, device=network.device)


def _batches(count: int, steps: int, plan: Plan) -> Iterator[torch.Tensor]:
    if plan.privacy is not None:
        return plan.privacy.batches(count, steps)
    # Even sizes: batch norm cannot train on a last batch of one row.
    return iter(torch.randperm(count).tensor_split(steps))


def _measure(
    module: torch.nn.Module, inputs: torch.Tensor, targets: torch.Tensor, task: Task, plan: Plan
) -> tuple[torch.Tensor, torch.Tensor]:
    """The batch's mean loss, and its summed loss, right answers and size."""
    mixed = inputs.is_cuda and plan.privacy is None and not plan.gives_probabilities
    with torch.autocast("cuda", torch.bfloat16, enabled=mixed and not task.is_regression):
        scores = forward(module, inputs).float()
    if task.is_regression:
        loss, right = functional.mse_loss(scores[:, 0], targets), scores.new_zeros(())
    else:
        scores = as_logits(scores, plan.gives_probabilities)
        loss, right = functional.cross_entropy(scores, targets), (scores.argmax(1) == targets).sum()
    size = scores.new_full((), len(targets))
    return loss, torch.stack([loss.detach() * size, right, size])


def as_logits(scores: torch.Tensor, probabilities: bool) -> torch.Tensor:
    """One logit for each class, also from a single output or from probabilities."""
    if scores.shape[1] == 1:
        scores = torch.cat([1 - scores if probabilities else torch.zeros_like(scores), scores], 1)
    return scores.clamp_min(1e-30).log() if probabilities else scores


def _figures(totals: torch.Tensor, task: Task, prefix: str) -> dict[str, float]:
    loss, right, size = totals.tolist()
    figures = {f"{prefix}loss": loss / size}
    return figures if task.is_regression else {**figures, f"{prefix}accuracy": right / size}
