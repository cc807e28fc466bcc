"""SCRUB (Kurmanji et al. 2023): unlike the original on forgotten records, like it on others."""

import math

import torch
from torch.nn import functional

from privaudit.audit.models.network import copy_of
from privaudit.audit.training.loop import scores_of, start_training
from privaudit.audit.unlearning.fine_tuner import FineTuner
from privaudit.audit.unlearning.method import Unlearned, UnlearnRequest
from privaudit.audit.unlearning.parameters import Scrub

LABEL_WEIGHT, TEACHER_WEIGHT = 0.99, 0.001
FORGET_BATCH = 32


def scrub(request: UnlearnRequest, given: Scrub) -> Unlearned:
    tuner = FineTuner(request, given, epochs=1 / 6, rate=1 / 2)
    teacher, heat = copy_of(tuner.module), given.temperature
    forget_epochs = given.forget_epochs or math.ceil(0.6 * tuner.plan.epochs)

    def divergence(inputs: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            taught = scores_of(teacher, inputs, tuner.task, tuner.plan)
        ours, theirs = ((logits / heat).log_softmax(dim=1) for logits in (scores, taught))
        return heat**2 * functional.kl_div(ours, theirs, reduction="batchmean", log_target=True)

    def stay(inputs: torch.Tensor, targets: torch.Tensor) -> None:
        scores = tuner.scores(inputs)
        loss = LABEL_WEIGHT * functional.cross_entropy(scores, targets)
        tuner.step(loss + TEACHER_WEIGHT * divergence(inputs, scores))

    for epoch in tuner.epochs():
        if epoch == 0:  # while student and teacher are equal, the divergence has no gradient
            stay(*next(tuner.retain.shuffled(tuner.plan.batch_size)))
        if epoch < forget_epochs:
            tuner.module.eval()  # batch norm must not learn the forgotten records
            for inputs, _ in tuner.forget.shuffled(FORGET_BATCH):
                tuner.step(-divergence(inputs, tuner.scores(inputs)))
            start_training(tuner.module)
        for batch in tuner.retain.shuffled(tuner.plan.batch_size):
            stay(*batch)
    return tuner.trained(forget_epochs=forget_epochs)
