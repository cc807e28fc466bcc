"""The one training loop for torch modules."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from privaudit.audit.data.labels import Task
from privaudit.audit.data.records import Records
from privaudit.audit.models.network import Network, forward
from privaudit.audit.training.feed import Batch, Feed
from privaudit.audit.training.parameters import Schedule
from privaudit.audit.training.private import Privacy
from privaudit.audit.training.recipe import Run

# The share of the learning rate, from the share of the training that is done.
SCHEDULES: dict[Schedule, Callable[[float], float]] = {
    "constant": lambda done: 1,
    "cosine": lambda done: min(done / 0.05, (1 + math.cos(math.pi * done)) / 2),
    "step": lambda done: 0.1 ** ((done > 0.5) + (done > 0.75)),
    "ramp": lambda done: min(done / 0.1, 1, (1 - done) / 0.4),  # a short run ends settled
}


@dataclass(frozen=True)
class Plan:
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.0
    schedule: Schedule = "constant"
    augment: tuple[str, ...] = ()
    bfloat16: bool = False  # also on a CPU
    full_precision: bool = False  # no bfloat16, even on a GPU
    stop_at_loss: float | None = None
    gives_probabilities: bool = False
    privacy: Privacy | None = None
    sgd: bool = False  # with momentum, in place of Adam


def train(network: Network, records: Records, task: Task, plan: Plan, run: Run) -> None:
    """Train the network's module in place, and leave it in evaluation mode."""
    module, private = network.module, plan.privacy is not None
    feed = Feed(network, records, task, plan.augment, plain_layout=private)
    held = (
        None if run.validation is None else Feed(network, run.validation, task, plain_layout=True)
    )
    optimizer: Any = optimizer_for(module, plan)
    steps = math.ceil(len(feed) / plan.batch_size)
    if plan.privacy is not None:
        optimizer, hooks = plan.privacy.protect(module, optimizer, len(feed), steps, plan.epochs)
    best: tuple[float, dict[str, Any]] | None = None
    for epoch in range(plan.epochs):
        started, totals = time.perf_counter(), torch.zeros(3, device=network.device)
        start_training(module, len(feed))
        batches = (
            feed.shuffled(plan.batch_size)
            if plan.privacy is None
            else (
                feed[rows] if len(rows) else None for rows in plan.privacy.batches(len(feed), steps)
            )
        )
        for step, batch in enumerate(batches, epoch * steps):
            share = SCHEDULES[plan.schedule]((step + 0.5) / (plan.epochs * steps))
            optimizer.param_groups[0]["lr"] = plan.learning_rate * share
            if batch is None:
                optimizer.step_on_nobody()
            else:
                totals += take_step(module, optimizer, batch, task, plan)
        module.eval()
        figures = _figures(totals, task, "")
        if held is not None:
            with torch.no_grad():
                parts = torch.arange(len(held)).split(plan.batch_size)
                tallies = torch.stack([_measure(module, *held[p], task, plan)[1] for p in parts])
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


def take_step(
    module: torch.nn.Module, optimizer: torch.optim.Optimizer, batch: Batch, task: Task, plan: Plan
) -> torch.Tensor:
    """Learn from one batch. Returns its summed loss, right answers and size."""
    optimizer.zero_grad()
    loss, tally = _measure(module, *batch, task, plan)
    loss.backward()
    optimizer.step()
    return tally


def optimizer_for(module: torch.nn.Module, plan: Plan) -> torch.optim.Optimizer:
    weights = [weights for weights in module.parameters() if weights.requires_grad]
    if plan.sgd:
        return torch.optim.SGD(weights, plan.learning_rate, momentum=0.9, fused=True)
    return torch.optim.AdamW(
        weights, plan.learning_rate, weight_decay=plan.weight_decay, fused=True
    )


def start_training(module: torch.nn.Module, records: int = 2) -> None:
    """Frozen batch norm keeps its statistics, or it would still learn from the records."""
    module.train(records > 1)  # a single record has no statistics
    for part in module.modules():
        if getattr(part, "track_running_stats", False):
            part.train(records > 1 and all(weights.requires_grad for weights in part.parameters()))


def scores_of(
    module: torch.nn.Module, inputs: torch.Tensor, task: Task, plan: Plan
) -> torch.Tensor:
    """Logits by class, or the values of a regression."""
    with _precision(inputs, task, plan):
        scores = forward(module, inputs).float()
    return scores[:, 0] if task.is_regression else as_logits(scores, plan.gives_probabilities)


def _precision(inputs: torch.Tensor, task: Task, plan: Plan) -> torch.autocast:
    """bfloat16 on a GPU or where the plan asks for it, unless its three digits are too few."""
    values = task.is_regression and not task.is_language
    exact = plan.full_precision or plan.privacy is not None or plan.gives_probabilities or values
    mixed = (inputs.is_cuda or plan.bfloat16) and not exact
    return torch.autocast(inputs.device.type, torch.bfloat16, enabled=mixed)


def _measure(
    module: torch.nn.Module, inputs: torch.Tensor, targets: torch.Tensor, task: Task, plan: Plan
) -> tuple[torch.Tensor, torch.Tensor]:
    """The batch's mean loss, and its summed loss, right answers and size."""
    if task.is_language:  # the module gives each row's summed loss, and its tokens
        with _precision(inputs, task, plan):
            total, tokens = module(inputs).sum(dim=0)
        return total / tokens.clamp(min=1), torch.stack([total, 0 * total, tokens]).detach()
    scores = scores_of(module, inputs, task, plan)
    if task.is_regression:
        loss, right = functional.mse_loss(scores, targets), scores.new_zeros(())
    else:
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
    size = max(size, 1)  # under DP-SGD, every batch of an epoch may be empty
    figures = {f"{prefix}loss": loss / size}
    return figures if task.is_regression else {**figures, f"{prefix}accuracy": right / size}
