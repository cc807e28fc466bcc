"""The built-in networks. Each takes its inputs as stored and scales them itself."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from privaudit.audit.data import images
from privaudit.audit.schema.errors import InputError
from privaudit.audit.training.parameters import SmallParameters


class Affine(nn.Module):
    """x * scale + shift, with constants that travel in the saved model."""

    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(self, scale: np.ndarray, shift: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float32))
        self.register_buffer("shift", torch.tensor(shift, dtype=torch.float32))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.addcmul(self.shift, x.to(self.scale.dtype), self.scale)


class ChannelsFirst(nn.Module):
    def __init__(self, channels_last: bool) -> None:
        super().__init__()
        self.channels_last = channels_last

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.ndim == 3:
            return x.unsqueeze(1)
        return x.permute(0, 3, 1, 2) if self.channels_last else x


def standardise(values: np.ndarray, over: tuple[int, ...]) -> Affine:
    sample = values.astype(float)
    mean, spread = sample.mean(axis=over, keepdims=True), sample.std(axis=over, keepdims=True)
    spread[spread < 1e-12] = 1
    return Affine(1 / spread[0], -mean[0] / spread[0])


def mlp(inputs: np.ndarray, outputs: int, given: SmallParameters) -> nn.Sequential:
    # One scale for all pixels: by itself, a corner that is nearly always blank would be blown up.
    over = tuple(range(inputs.ndim)) if inputs.ndim > 2 else (0,)
    head = _dense(int(np.prod(inputs.shape[1:])), (128, 128), outputs, given)
    return nn.Sequential(standardise(inputs, over), *head)


def lenet(inputs: np.ndarray, outputs: int, given: SmallParameters) -> nn.Sequential:
    """LeNet-5 (LeCun et al. 1998), with ReLU and max pooling."""
    if (axes := images.axes(inputs)) is None:
        raise InputError(
            f"lenet needs images of at least {images.SMALLEST_SIDE} pixels a side, but each record "
            f"has the shape {inputs.shape[1:]}. Use the kind mlp, or store the records as images."
        )
    pictures = images.channels_first(inputs)
    side = min(pictures.shape[2:])
    layers = nn.Sequential(
        ChannelsFirst(axes == (1, 2)),
        standardise(pictures, (0, 2, 3)),
        nn.Conv2d(pictures.shape[1], 6, 5, padding=2 if side < 32 else 0),
        nn.MaxPool2d(2),  # before the ReLU: the same function, on a quarter of the numbers
        nn.ReLU(),
        nn.Conv2d(6, 16, 5, padding=2 if side < 20 else 0),
        nn.MaxPool2d(2),
        nn.ReLU(),
    )
    width = layers(torch.zeros(1, *inputs.shape[1:])).numel()
    return layers.extend(_dense(width, (120, 84), outputs, given))


def _dense(
    width: int, usual: Sequence[int], outputs: int, given: SmallParameters
) -> list[nn.Module]:
    layers: list[nn.Module] = [nn.Flatten()]
    for size in usual if given.hidden is None else given.hidden:
        layers.append(nn.Linear(width, size))
        layers += [nn.BatchNorm1d(size), nn.ReLU()] if given.batch_norm else [nn.ReLU()]
        layers += [nn.Dropout(given.dropout)] if given.dropout else []
        width = size
    return [*layers, nn.Linear(width, outputs)]


ARCHITECTURES = {"mlp": mlp, "lenet": lenet}
