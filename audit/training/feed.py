"""Records as batches of tensors, augmented if asked."""

import math
from collections.abc import Collection, Iterator

import torch

from privaudit.audit.data import images
from privaudit.audit.data.paged import Paged
from privaudit.audit.data.records import Records
from privaudit.audit.models.network import Network
from privaudit.audit.tasks.task import Task

Batch = tuple[torch.Tensor, torch.Tensor]


class Feed:
    """Gives batches of records. Unless paged, the inputs become one tensor on the device."""

    def __init__(
        self,
        network: Network,
        records: Records,
        task: Task,
        augment: Collection[str] = (),
        *,
        plain_layout: bool = False,
    ) -> None:
        self.network, self.augment, self.axes = network, augment, images.axes(records.inputs)
        targets = torch.tensor(task.targets(records.labels))
        targets = targets.float() if targets.is_floating_point() else targets
        self.targets = targets.to(network.device)
        self.weights: torch.Tensor | None = None
        if (weights := records.weights) is not None:
            self.weights = torch.tensor(weights / weights.mean()).float().to(network.device)
        self.inputs: torch.Tensor | Paged
        if isinstance(records.inputs, Paged):
            self.inputs = records.inputs
        else:
            tensor = network.tensor(records.inputs)
            layout = torch.contiguous_format if plain_layout else network.habits(tensor).layout
            self.inputs = tensor.contiguous(memory_format=layout)

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: torch.Tensor) -> Batch:
        if isinstance(self.inputs, Paged):
            inputs = self.network.tensor(self.inputs[rows.numpy()])
        else:
            inputs = self.inputs[rows]
        if self.axes is not None:
            inputs = _flipped(inputs, self.axes[1]) if "flip" in self.augment else inputs
            for axis in self.axes if "crop" in self.augment else ():
                inputs = shifted(inputs, axis)
        return inputs, self.targets[rows]

    def epoch(self, size: int) -> Iterator[torch.Tensor]:
        """The rows in even batches: batch norm cannot train on a last one of a single row."""
        yield from torch.randperm(len(self)).tensor_split(math.ceil(len(self) / size))

    def shuffled(self, size: int) -> Iterator[Batch]:
        for rows in self.epoch(size):
            yield self[rows]

    def endless(self, size: int) -> Iterator[Batch]:
        while True:
            yield from self.shuffled(size)


def _for_each(values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
    return values.to(batch.device).reshape(-1, *[1] * (batch.ndim - 1))


def _flipped(batch: torch.Tensor, axis: int) -> torch.Tensor:
    return batch.where(_for_each(torch.rand(len(batch)) < 0.5, batch), batch.flip(axis))


def shifted(batch: torch.Tensor, axis: int, parts: int = 8) -> torch.Tensor:
    """Shift by up to one of so many parts of the side, as a random crop with the edge repeated."""
    side = batch.shape[axis]
    steps = _for_each(torch.randint(-(side // parts), side // parts + 1, (len(batch),)), batch)
    places = torch.arange(side, device=batch.device).reshape(-1, *[1] * (batch.ndim - 1 - axis))
    return batch.gather(axis, (places + steps).clamp(0, side - 1).expand_as(batch))
