"""UNSIR (Tarun et al. 2023): impair a class with noise made for it, then repair the others."""

import torch
from torch.nn import functional

from privaudit.audit.errors import InputError
from privaudit.audit.training.feed import Feed
from privaudit.audit.unlearning.lesson import Lesson
from privaudit.audit.unlearning.method import Order, Unlearned
from privaudit.audit.unlearning.parameters import Unsir

NOISES, NOISE_RATE, NOISE_PENALTY = 64, 0.1, 0.1


def unsir(order: Order, given: Unsir) -> Unlearned:
    """It never looks at the records of the class."""
    lesson = Lesson(order, given, epochs=1 / 30)
    kept = order.retain.sample(given.samples * (len(lesson.task.classes) - 1), order.run.seed)
    feed, size = Feed(lesson.network, kept, lesson.task), lesson.plan.batch_size
    noise = _noise(lesson, feed, given.noise_steps)
    each = max(size // len(lesson.task.classes), 1)  # as common as any other class
    for _ in lesson.epochs():
        for inputs, targets in feed.shuffled(size):
            some = noise[torch.randint(len(noise), (each,))]
            labels = torch.cat([targets, targets.new_full((each,), order.label or 0)])
            lesson.step(lesson.loss((lesson.joined(inputs, some), labels)))
    lesson.optimizer.param_groups[0]["lr"] /= 2
    for _ in lesson.epochs():
        for batch in feed.shuffled(size):
            lesson.step(lesson.loss(batch))
    return lesson.trained(samples=len(kept))


def _noise(lesson: Lesson, feed: Feed, steps: int) -> torch.Tensor:
    """Inputs on which the model is surest that they are not of the class."""
    sample = next(feed.shuffled(256))[0]
    if not sample.is_floating_point() and sample.ndim == 2:
        raise InputError("The method unsir needs a network that takes fractions. Use --method svd.")
    over = None if sample.ndim > 2 else 0
    centre, spread = sample.float().mean(dim=over), sample.float().std(dim=over)
    noise = torch.randn(NOISES, *sample.shape[1:], device=sample.device, requires_grad=True)
    optimizer = torch.optim.Adam([noise], NOISE_RATE)
    labels = torch.full((NOISES,), lesson.order.label or 0, device=sample.device)
    for _ in range(steps):
        loss = -functional.cross_entropy(lesson.scores(centre + spread * noise), labels)
        loss += NOISE_PENALTY * noise.square().flatten(1).sum(dim=1).mean()
        (noise.grad,) = torch.autograd.grad(loss, noise)
        optimizer.step()
    return (centre + spread * noise).detach()
