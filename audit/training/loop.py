"""The one training loop for torch modules."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from privaudit.audit.data.records import Records
from privaudit.audit.models.network import Network, forward
from privaudit.audit.schema.errors import InputError
from privaudit.audit.tasks.task import Task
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

Tally = dict[str, torch.Tensor]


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
    adam_decay: float = 0.999  # of the mean square gradients


def train(network: Network, records: Records, task: Task, plan: Plan, run: Run) -> None:
    """Train the network's module in place, and leave it in evaluation mode."""
    module, privacy = network.module, plan.privacy
    feed = Feed(network, records, task, plan.augment, plain_layout=privacy is not None)
    held = (
        None if run.validation is None else Feed(network, run.validation, task, plain_layout=True)
    )
    optimizer: Any = optimizer_for(module, plan)
    steps = math.ceil(len(feed) / plan.batch_size)
    if privacy is not None:
        refuse_weights(records, "DP-SGD")
        optimizer, hooks = privacy.protect(module, optimizer, len(feed), steps, plan.epochs)
    best: tuple[float, dict[str, Any]] | None = None
    for epoch in range(plan.epochs):
        started, tallies = time.perf_counter(), list[Tally]()
        start_training(module, len(feed))
        batches = privacy.batches(len(feed), steps) if privacy else feed.epoch(plan.batch_size)
        for step, rows in enumerate(batches, epoch * steps):
            share = SCHEDULES[plan.schedule]((step + 0.5) / (plan.epochs * steps))
            optimizer.param_groups[0]["lr"] = plan.learning_rate * share
            if not len(rows):
                optimizer.step_on_nobody()
            else:
                weights = None if feed.weights is None else feed.weights[rows]
                tallies.append(take_step(module, optimizer, feed[rows], task, plan, weights))
        module.eval()
        figures = _figures(tallies, "")
        if held is not None:
            with torch.no_grad():
                parts = (held[rows] for rows in torch.arange(len(held)).split(plan.batch_size))
                tallies = [task.tally(scores_of(module, x, task, plan), y)[1] for x, y in parts]
            figures |= _figures(tallies, "validation_")
            if best is None or figures["validation_loss"] < best[0]:
                best = figures["validation_loss"], copy.deepcopy(module.state_dict())
        if run.on_epoch is not None:
            run.on_epoch({**figures, "seconds": time.perf_counter() - started})
        if plan.stop_at_loss is not None and figures["loss"] <= plan.stop_at_loss:
            break
    if privacy is not None:
        hooks.to_standard_module()
    if best is not None:
        module.load_state_dict(best[1])
    module.zero_grad()


def refuse_weights(records: Records, learner: str) -> None:
    if records.weights is not None:
        raise InputError(f"{learner} cannot train with sample weights. Leave out --weight.")


def take_step(
    module: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    batch: Batch,
    task: Task,
    plan: Plan,
    weights: torch.Tensor | None = None,
) -> Tally:
    """Learn from one batch."""
    optimizer.zero_grad()
    loss, tally = task.tally(scores := scores_of(module, batch[0], task, plan), batch[1])
    if weights is not None:
        each = task.loss(scores, batch[1], "none").reshape(len(weights), -1).mean(dim=1)
        loss = (each * weights).mean()
    loss.backward()
    optimizer.step()
    return tally


def optimizer_for(module: torch.nn.Module, plan: Plan) -> torch.optim.Optimizer:
    weights = [weights for weights in module.parameters() if weights.requires_grad]
    if plan.sgd:
        return torch.optim.SGD(weights, plan.learning_rate, momentum=0.9, fused=True)
    decays = (0.9, plan.adam_decay)
    return torch.optim.AdamW(
        weights, plan.learning_rate, decays, weight_decay=plan.weight_decay, fused=True
    )


def start_training(module: torch.nn.Module, records: int = 2) -> None:
    """Switch to training. Frozen batch norm keeps its statistics, or it would learn the records."""
    module.train(records > 1)  # a single record has no statistics
    for part in module.modules():
        if getattr(part, "track_running_stats", False):
            part.train(records > 1 and all(weights.requires_grad for weights in part.parameters()))


def scores_of(
    module: torch.nn.Module, inputs: torch.Tensor, task: Task, plan: Plan
) -> torch.Tensor:
    """Run the module, in bfloat16 on a GPU or if the plan asks, unless three digits are too few."""
    exact = plan.full_precision or plan.privacy is not None or plan.gives_probabilities
    mixed = (inputs.is_cuda or plan.bfloat16) and task.tolerates_bfloat16 and not exact
    with torch.autocast(inputs.device.type, torch.bfloat16, enabled=mixed):
        returned = forward(module, inputs).float()
    return task.scores(returned, plan.gives_probabilities)


def _figures(tallies: list[Tally], prefix: str) -> dict[str, float]:
    """The means over an epoch. Under DP-SGD every batch may be empty, and leave no tally."""
    names = tallies[0] if tallies else ()
    sums = {name: float(torch.stack([one[name] for one in tallies]).sum()) for name in names}
    size = max(sums.pop("size", 1), 1)
    return {f"{prefix}{name}": total / size for name, total in ({"loss": 0.0} | sums).items()}
