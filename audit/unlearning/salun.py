"""SalUn (Fan et al. 2024): random labels for the forgotten records, on the salient weights only."""

import numpy as np
import torch

from privaudit.audit.records import join
from privaudit.audit.training.feed import Feed
from privaudit.audit.unlearning.lesson import Lesson
from privaudit.audit.unlearning.method import Order, Unlearned
from privaudit.audit.unlearning.parameters import SalUn


def salun(order: Order, given: SalUn) -> Unlearned:
    lesson = Lesson(order, given, epochs=1 / 6, rate=1 / 2)
    weights, masks = lesson.weights, salient(lesson, given.share)
    before = [one.detach().clone() for one in weights]
    feed = Feed(
        lesson.network, join([order.forget, order.retain]), lesson.task, lesson.plan.augment
    )
    # A class that is to go must not be taught again by chance.
    classes = torch.tensor([c for c in range(len(lesson.task.classes)) if c != order.label])
    for _ in lesson.epochs():
        feed.targets[: len(order.forget)] = classes[
            torch.randint(len(classes), (len(order.forget),))
        ]
        for batch in feed.shuffled(lesson.plan.batch_size):
            lesson.step(lesson.loss(batch))
            with torch.no_grad():  # masking the gradient would still let weight decay move them
                for one, mask, old in zip(weights, masks, before, strict=True):
                    one.copy_(one.where(mask, old))
    return lesson.trained()


def salient(lesson: Lesson, share: float) -> list[torch.Tensor]:
    """That share of all weights, by the size of the forgotten records' summed gradient."""
    totals = [torch.zeros_like(weights) for weights in lesson.weights]
    for batch in lesson.forget.shuffled(lesson.plan.batch_size):
        for total, gradient in zip(totals, lesson.gradients(batch), strict=True):
            total += gradient
    sizes = torch.cat([total.abs().flatten() for total in totals]).float().cpu().numpy()
    least = float(np.quantile(sizes, 1 - share))
    return [total.abs() >= least for total in totals]
