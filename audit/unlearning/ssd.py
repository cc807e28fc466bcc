"""Selective synaptic dampening (Foster et al. 2024): shrink what only forgotten records need."""

import torch

from privaudit.audit.training.feed import Feed
from privaudit.audit.unlearning.lesson import Lesson
from privaudit.audit.unlearning.method import Order, Unlearned
from privaudit.audit.unlearning.parameters import Ssd


def ssd(order: Order, given: Ssd) -> Unlearned:
    lesson = Lesson(order)
    forget, retain = (
        _importance(lesson, feed, given.batch_size) for feed in (lesson.forget, lesson.retain)
    )
    share, dampened = len(order.forget) / (len(order.forget) + len(order.retain)), 0
    with torch.no_grad():
        for weights, theirs, ours in zip(lesson.weights, forget, retain, strict=True):
            # The paper shuffles the forgotten records among the rest, which dilutes them twice.
            whole = (1 - share**2) * ours + share**2 * theirs
            chosen = theirs > given.alpha * whole
            weights[chosen] *= (given.dampening * whole / theirs)[chosen].clamp(max=1)
            dampened += int(chosen.sum())
    return lesson.result(weights_dampened=dampened)


def _importance(lesson: Lesson, feed: Feed, size: int) -> list[torch.Tensor]:
    """The mean over batches of the squared gradient."""
    totals, count = [torch.zeros_like(weights) for weights in lesson.weights], 0
    for batch in feed.shuffled(size):
        count += 1
        for total, gradient in zip(totals, lesson.gradients(batch), strict=True):
            total += gradient**2
    return [total / count for total in totals]
