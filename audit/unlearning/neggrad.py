"""NegGrad+ (Kurmanji et al. 2023): descent on the records that stay, ascent on the others."""

from privaudit.audit.unlearning.fine_tuner import FineTuner
from privaudit.audit.unlearning.method import Unlearned, UnlearnRequest
from privaudit.audit.unlearning.parameters import NegGrad


def neggrad(request: UnlearnRequest, given: NegGrad) -> Unlearned:
    tuner = FineTuner(request, given, epochs=1 / 6, rate=1 / 2)
    size = tuner.plan.batch_size
    forgotten = tuner.forget.endless(size)
    for _ in tuner.epochs():
        for inputs, targets in tuner.retain.shuffled(size):
            others, answers = next(forgotten)
            # One pass for both, so that batch norm does not learn the forgotten records alone.
            scores = tuner.scores(tuner.joined(inputs, others))
            kept, lost = scores[: len(inputs)], scores[len(inputs) :]
            # The ascent has no end of its own, so it leaves a record that is answered wrongly.
            descent = tuner.task.loss(kept, targets)
            ascent = tuner.task.bounded_loss(lost, answers, tuner.retain.targets)
            tuner.step(given.beta * descent - (1 - given.beta) * ascent.mean())
    return tuner.trained()
