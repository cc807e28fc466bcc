"""NegGrad+ (Kurmanji et al. 2023): descent on the records that stay, ascent on the others."""

import torch
from torch.nn import functional

from privaudit.audit.unlearning.lesson import Lesson
from privaudit.audit.unlearning.method import Order, Unlearned
from privaudit.audit.unlearning.parameters import NegGrad


def neggrad(order: Order, given: NegGrad) -> Unlearned:
    lesson = Lesson(order, given, epochs=1 / 6, rate=1 / 2)
    size = lesson.plan.batch_size
    forgotten = lesson.forget.endless(size)
    for _ in lesson.epochs():
        for inputs, targets in lesson.retain.shuffled(size):
            others, answers = next(forgotten)
            # One pass for both, so that batch norm does not learn the forgotten records alone.
            scores = lesson.scores(lesson.joined(inputs, others))
            kept, lost = scores[: len(inputs)], scores[len(inputs) :]
            # The ascent has no end of its own, so it leaves a record that is answered wrongly.
            if lesson.task.is_regression:
                descent = functional.mse_loss(kept, targets)
                ascent = torch.minimum((lost - answers) ** 2, lesson.retain.targets.var())
            else:
                descent = functional.cross_entropy(kept, targets)
                ascent = functional.cross_entropy(lost, answers, reduction="none")
                ascent = ascent * (lost.argmax(dim=1) == answers)
            lesson.step(given.beta * descent - (1 - given.beta) * ascent.mean())
    return lesson.trained()
