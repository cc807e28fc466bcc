"""The small networks that attacks train for themselves, on images of a modest size."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch.nn import functional

from privaudit.audit.compute.devices import choose_device
from privaudit.audit.data import images
from privaudit.audit.data.paged import pages
from privaudit.audit.data.records import Inputs
from privaudit.audit.training.architectures import lenet
from privaudit.audit.training.feed import shifted
from privaudit.audit.training.loop import SCHEDULES
from privaudit.audit.training.parameters import SmallParameters
from privaudit.audit.training.recipe import Run

LARGEST_SIDE, BATCH = 32, 64


def thumbnails(inputs: Inputs) -> torch.Tensor:
    """The images channels first, in their stored values, and at most 32 pixels a side."""
    found = []
    for page in pages(inputs):
        batch = torch.tensor(images.channels_first(page), dtype=torch.float32)
        size = [min(side, LARGEST_SIDE) for side in batch.shape[2:]]
        found.append(functional.adaptive_avg_pool2d(batch, (size[0], size[1])))
    return torch.cat(found)


def descend(
    weights: Iterable[torch.Tensor], loss: Callable[[], torch.Tensor], steps: int, rate: float
) -> None:
    """Adam, with a rate that winds down. Only those weights get gradients."""
    optimizer = torch.optim.Adam(weights := list(weights), rate, fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = rate * SCHEDULES["ramp"]((step + 0.5) / steps)
        optimizer.zero_grad()
        loss().backward(inputs=weights)
        optimizer.step()


def classifier_of(
    inputs: Inputs, answers: np.ndarray, run: Run, steps: int
) -> Callable[[Inputs], np.ndarray]:
    """A LeNet that was taught those probabilities. It gives logits."""
    torch.manual_seed(run.seed)
    device, small = choose_device(run.device), thumbnails(inputs)
    module = lenet(small.numpy(), answers.shape[1], SmallParameters.model_validate({}))
    module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    small, taught = small.to(device), torch.tensor(answers, dtype=torch.float32, device=device)

    def loss() -> torch.Tensor:
        rows = torch.randint(len(small), (BATCH,))
        batch = small[rows]
        batch[::2] = shifted(shifted(batch[::2], 2, 16), 3, 16)
        batch = batch.contiguous(memory_format=torch.channels_last)
        return functional.cross_entropy(module(batch), taught[rows])

    descend(module.parameters(), loss, min(steps, 150 + len(small)), 0.004)

    @torch.no_grad()
    def classify(asked: Inputs) -> np.ndarray:
        batches = thumbnails(asked).split(512)
        return torch.cat([module(batch.to(device)) for batch in batches]).cpu().numpy()

    return classify


def duel(
    makers: Iterable[torch.Tensor],
    critic: torch.nn.Module,
    play: Callable[[], tuple[torch.Tensor, torch.Tensor, torch.Tensor | float]],
    steps: int,
    rate: float,
) -> None:
    """Trains a GAN. `play` gives a real batch, a made one, and any further loss of the maker's."""
    makers = list(makers)
    making, judging = (
        torch.optim.Adam(weights, rate, betas=(0.5, 0.999), fused=True)
        for weights in (makers, critic.parameters())
    )
    for _ in range(steps):
        real, made, more = play()
        judging.zero_grad()
        fooled = functional.softplus(critic(made.detach())).mean()
        (fooled + functional.softplus(-critic(real)).mean()).backward()
        judging.step()
        making.zero_grad()
        (functional.softplus(-critic(made)).mean() + more).backward(inputs=makers)
        making.step()
