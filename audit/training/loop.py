"""The one training loop for torch modules."""

import copy
import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from privaudit.audit.compute.portable.networks import ramp
from privaudit.audit.data.records import Records
from privaudit.audit.models.network import Network, copy_of, forward, is_recurrent
from privaudit.audit.schema.errors import InputError
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.each_record import gradients_of, private_step
from privaudit.audit.training.feed import Batch, Feed
from privaudit.audit.training.parameters import Schedule
from privaudit.audit.training.private import Privacy
from privaudit.audit.training.recipe import Run
from privaudit.audit.training.regularisers import added_dropout, relaxed

# The share of the learning rate, from the share of the training that is done.
SCHEDULES: dict[Schedule, Callable[[float], float]] = {
    "constant": lambda done: 1,
    "cosine": lambda done: min(done / 0.05, (1 + math.cos(math.pi * done)) / 2),
    "step": lambda done: 0.1 ** ((done > 0.5) + (done > 0.75)),
    "ramp": ramp,  # a short run ends settled
}

MOST_PRIVATE_WEIGHTS = 1_000_000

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
    relax_loss: float | None = None
    dropout: float = 0.0  # besides the module's own


def train(network: Network, records: Records, task: Task, plan: Plan, run: Run) -> None:
    """Train the network's module in place, and leave it in evaluation mode."""
    with added_dropout(network.module, plan.dropout):
        _train(network, records, task, plan, run)


def _train(network: Network, records: Records, task: Task, plan: Plan, run: Run) -> None:
    module, privacy = network.module, plan.privacy
    feed = Feed(network, records, task, plan.augment, plain_layout=privacy is not None)
    held = (
        None if run.validation is None else Feed(network, run.validation, task, plain_layout=True)
    )
    optimizer: Any = optimizer_for(module, plan)
    steps = math.ceil(len(feed) / plan.batch_size)
    if privacy is not None:
        refuse_weights(records, "DP-SGD")
        optimizer = privacy.protect(optimizer, len(feed), steps, plan.epochs)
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
            elif privacy is not None:
                tallies.append(take_private_step(module, optimizer, feed[rows], task, plan))
            else:
                weights = None if feed.weights is None else feed.weights[rows]
                tallies.append(take_step(module, optimizer, feed[rows], task, plan, weights, epoch))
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
        loss = figures.get("validation_loss", figures["loss"])
        if plan.stop_at_loss is not None and loss <= plan.stop_at_loss:
            break
    if privacy is not None:
        optimizer.release()
    if best is not None:
        module.load_state_dict(best[1])
    module.zero_grad()


def allows_privacy(network: Network, records: Records, task: Task, plan: Plan) -> bool:
    """Whether DP-SGD can train it in fair time. Batch norm's statistics, for one, refuse."""
    module = network.module
    size = sum(weights.numel() for weights in module.parameters() if weights.requires_grad)
    if size > MOST_PRIVATE_WEIGHTS or any(map(is_recurrent, module.modules())):
        return False
    start_training(module := copy_of(module))
    inputs, targets = Feed(network, records, task, plain_layout=True)[torch.arange(len(records))]
    try:
        with warnings.catch_warnings(action="ignore"):
            gradients_of(module, partial(scores_of, module, task=task, plan=plan), task.loss)(
                inputs, targets
            )
    except Exception:  # it is anyone's code
        return False
    return True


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
    epoch: int = 0,
) -> Tally:
    """Learn from one batch."""
    optimizer.zero_grad()
    loss, tally = task.tally(scores := scores_of(module, batch[0], task, plan), batch[1])
    if weights is not None:
        each = task.loss(scores, batch[1], "none").reshape(len(weights), -1).mean(dim=1)
        loss = (each * weights).mean()
    if plan.relax_loss is not None:
        loss = relaxed(loss, scores, batch[1], plan.relax_loss, epoch)
    loss.backward()
    optimizer.step()
    return tally


def take_private_step(
    module: torch.nn.Module, optimizer: Any, batch: Batch, task: Task, plan: Plan
) -> Tally:
    scoring = partial(scores_of, module, task=task, plan=plan)
    return task.tally(private_step(module, optimizer, batch, scoring, task.loss), batch[1])[1]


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
