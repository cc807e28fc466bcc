"""SCRUB (Kurmanji et al. 2023): unlike the original on forgotten records, like it on others."""

import math

import torch
from torch.nn import functional

from privaudit.audit.models.network import copy_of
from privaudit.audit.training.loop import scores_of, start_training
from privaudit.audit.unlearning.lesson import Lesson
from privaudit.audit.unlearning.method import Order, Unlearned
from privaudit.audit.unlearning.parameters import Scrub

LABEL_WEIGHT, TEACHER_WEIGHT = 0.99, 0.001
FORGET_BATCH = 32


def scrub(order: Order, given: Scrub) -> Unlearned:
    lesson = Lesson(order, given, epochs=1 / 6, rate=1 / 2)
    teacher, heat = copy_of(lesson.module), given.temperature
    forget_epochs = given.forget_epochs or math.ceil(0.6 * lesson.plan.epochs)

    def divergence(inputs: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            taught = scores_of(teacher, inputs, lesson.task, lesson.plan)
        ours, theirs = ((logits / heat).log_softmax(dim=1) for logits in (scores, taught))
        return heat**2 * functional.kl_div(ours, theirs, reduction="batchmean", log_target=True)

    def stay(inputs: torch.Tensor, targets: torch.Tensor) -> None:
        scores = lesson.scores(inputs)
        loss = LABEL_WEIGHT * functional.cross_entropy(scores, targets)
        lesson.step(loss + TEACHER_WEIGHT * divergence(inputs, scores))

    for epoch in lesson.epochs():
        if epoch == 0:  # while student and teacher are equal, the divergence has no gradient
            stay(*next(lesson.retain.shuffled(lesson.plan.batch_size)))
        if epoch < forget_epochs:
            lesson.module.eval()  # batch norm must not learn the forgotten records
            for inputs, _ in lesson.forget.shuffled(FORGET_BATCH):
                lesson.step(-divergence(inputs, lesson.scores(inputs)))
            start_training(lesson.module)
        for batch in lesson.retain.shuffled(lesson.plan.batch_size):
            stay(*batch)
    return lesson.trained(forget_epochs=forget_epochs)
