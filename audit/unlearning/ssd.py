"""Selective synaptic dampening (Foster et al. 2024): shrink what only forgotten records need."""

import torch

from privaudit.audit.records import join
from privaudit.audit.training.feed import Feed
from privaudit.audit.unlearning.lesson import Lesson
from privaudit.audit.unlearning.method import Order, Unlearned
from privaudit.audit.unlearning.parameters import Ssd


def ssd(order: Order, given: Ssd) -> Unlearned:
    lesson = Lesson(order)
    everyone = Feed(lesson.network, join([order.forget, order.retain]), lesson.task)
    importances = (_importance(lesson, one, given.batch_size) for one in (lesson.forget, everyone))
    pairs, dampened = list(zip(lesson.weights, *importances, strict=True)), 0
    with torch.no_grad():
        for weights, theirs, whole in pairs:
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
