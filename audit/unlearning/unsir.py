"""UNSIR (Tarun et al. 2023): impair a class with noise made for it, then repair the others."""

import torch
from torch.nn import functional

from privaudit.audit.schema.errors import InputError
from privaudit.audit.training.feed import Feed
from privaudit.audit.unlearning.fine_tuner import FineTuner
from privaudit.audit.unlearning.method import Unlearned, UnlearnRequest
from privaudit.audit.unlearning.parameters import Unsir

NOISES, NOISE_RATE, NOISE_PENALTY = 64, 0.1, 0.1


def unsir(request: UnlearnRequest, given: Unsir) -> Unlearned:
    """Impair and repair, without ever looking at the records of the class."""
    tuner = FineTuner(request, given, epochs=1 / 30)
    kept = request.retain.sample(given.samples * (len(tuner.task.classes) - 1), request.run.seed)
    feed, size = Feed(tuner.network, kept, tuner.task), tuner.plan.batch_size
    noise = _noise(tuner, feed, given.noise_steps)
    each = max(size // len(tuner.task.classes), 1)  # as common as any other class
    for _ in tuner.epochs():
        for inputs, targets in feed.shuffled(size):
            some = noise[torch.randint(len(noise), (each,))]
            labels = torch.cat([targets, targets.new_full((each,), request.label or 0)])
            tuner.step(tuner.loss((tuner.joined(inputs, some), labels)))
    tuner.optimizer.param_groups[0]["lr"] /= 2
    for _ in tuner.epochs():
        for batch in feed.shuffled(size):
            tuner.step(tuner.loss(batch))
    return tuner.trained(samples=len(kept))


def _noise(tuner: FineTuner, feed: Feed, steps: int) -> torch.Tensor:
    """Inputs on which the model is surest that they are not of the class."""
    sample = next(feed.shuffled(256))[0]
    if not sample.is_floating_point() and sample.ndim == 2:
        raise InputError("The method unsir needs a network that takes fractions. Use --method svd.")
    over = None if sample.ndim > 2 else 0
    centre, spread = sample.float().mean(dim=over), sample.float().std(dim=over)
    noise = torch.randn(NOISES, *sample.shape[1:], device=sample.device, requires_grad=True)
    optimizer = torch.optim.Adam([noise], NOISE_RATE)
    labels = torch.full((NOISES,), tuner.request.label or 0, device=sample.device)
    for _ in range(steps):
        loss = -functional.cross_entropy(tuner.scores(centre + spread * noise), labels)
        loss += NOISE_PENALTY * noise.square().flatten(1).sum(dim=1).mean()
        (noise.grad,) = torch.autograd.grad(loss, noise)
        optimizer.step()
    return (centre + spread * noise).detach()
