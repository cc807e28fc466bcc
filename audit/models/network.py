"""PyTorch modules, pickled or exported."""

import copy
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from privaudit.audit.compute.devices import choose_device
from privaudit.audit.data.packing import Packing
from privaudit.audit.data.records import Inputs, in_pages
from privaudit.audit.models.exported import Program, as_module
from privaudit.audit.models.joined import Joined, arguments_of
from privaudit.audit.models.leaves import leaves
from privaudit.audit.models.native import Native

NUMBERS_PER_BATCH = 1_200_000  # in the widest layer: about a CPU's cache. A GPU takes more at once
FEWEST_IN_BATCH = 16
SELECTED = "privaudit_output"  # an attribute of the module, so that its copies have it too


class Habits(NamedTuple):
    """What a trial pass showed about a module."""

    layout: torch.memory_format  # for its inputs
    batch_size: int


class _Widest(torch.overrides.TorchFunctionMode):
    """The most numbers that any step holds for each record of a batch."""

    def __init__(self, batch: torch.Tensor) -> None:
        super().__init__()
        self.rows, self.numbers = len(batch), batch[0].numel()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if isinstance(output, torch.Tensor) and output.shape[:1] == (self.rows,):
            self.numbers = max(self.numbers, output.numel() // self.rows)
        return output


@dataclass(frozen=True)
class Network:
    """A private copy of a module in evaluation mode, and the way from inputs to its tensors."""

    module: torch.nn.Module
    device: torch.device
    encoder: Any = None  # a fitted transformer, if the module reads an encoded table or text
    bases: tuple[str, ...] = ()  # hub models, folders or files that its training began with
    _habits: dict[int, Habits] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, module: torch.nn.Module, device: str | None, encoder: Any = None) -> "Network":
        place = choose_device(device)
        module = copy_of(as_module(module)).to(place)
        with suppress(NotImplementedError):  # a program left as loaded keeps its exported mode
            module.eval()
        return cls(module, place, encoder)

    def copy(self) -> "Network":
        return Network(copy_of(self.module), self.device, self.encoder, self.bases)

    def to_save(self) -> torch.nn.Module:
        """A copy of the module on the CPU, in the plain layout."""
        return _in_plain_layout(copy_of(self.module).cpu())

    def native(self) -> Native:
        names = () if self.encoder is not None else arguments_of(self.module)
        return Native(
            self.module,
            self.predict,
            network=self,
            served=self.outputs,
            libraries=("torch",),
            tensors=names if len(names) > 1 else (),
            packing=self.module.packing if isinstance(self.module, Joined) else None,
        )

    def in_place_of(self, other: torch.nn.Module) -> torch.nn.Module:
        """The module as another is called: with its own inputs, in its type and on its device."""
        module = self.to_save()
        like = next(weights for weights in other.parameters() if weights.is_floating_point())
        return (module.inner if isinstance(module, Joined) else module).to(like.device, like.dtype)

    def joined(self, packing: Packing) -> "Network":
        """The network, taking its several inputs in one matrix."""
        joined = Joined(self.module, packing)
        joined.training = False  # a program left as loaded refuses eval()
        return Network(joined, self.device, bases=self.bases)

    def tensor(self, inputs: Inputs) -> torch.Tensor:
        if self.encoder is not None:
            inputs = self.encoder.transform(inputs)
        if isinstance(inputs, pd.DataFrame):
            inputs = inputs.to_numpy(dtype=np.float32)
        tensor = torch.from_numpy(np.require(np.asarray(inputs), requirements=("C", "W")))
        return tensor.to(self.device, self._dtype(tensor))

    def _dtype(self, tensor: torch.Tensor) -> torch.dtype:
        if isinstance(self.module, Program):
            return next(iter(self.module.inputs.values()))
        if isinstance(self.module, Joined):
            return tensor.dtype
        weights = next((p for p in self.module.parameters() if p.is_floating_point()), tensor)
        embeds = any(map(_is_embedding, self.module.modules()))
        # Only the module knows the scale of pixels.
        pixels = tensor.dtype == torch.uint8 and tensor.ndim > 2
        as_stored = pixels or (embeds and not tensor.is_floating_point())
        return tensor.dtype if as_stored else weights.dtype

    def habits(self, inputs: torch.Tensor) -> Habits:
        """Find the layout and batch size. Channels-last is much faster, but breaks a view().

        The weights are left in the layout that works.
        """
        if inputs.ndim not in self._habits:
            sample = inputs[:3]
            layout = torch.channels_last if sample.ndim == 4 else torch.contiguous_format
            try:
                if sample.ndim > 2:
                    self.module.to(memory_format=torch.channels_last)
                size = self._batch_size(sample.contiguous(memory_format=layout))
            except RuntimeError:
                _in_plain_layout(self.module)
                layout, size = torch.contiguous_format, self._batch_size(sample)
            self._habits[inputs.ndim] = Habits(layout, size)
        return self._habits[inputs.ndim]

    def _batch_size(self, sample: torch.Tensor) -> int:
        with torch.no_grad(), _Widest(sample) as widest:
            self.module(sample)
        size = max(NUMBERS_PER_BATCH // widest.numbers, FEWEST_IN_BATCH)
        return size * (1 if self.device.type == "cpu" else 16)

    def batches(self, inputs: Inputs) -> Iterator[torch.Tensor]:
        for page in in_pages(inputs):
            tensor = self.tensor(page)
            # Even batches: a last one of a single row would break a module that squeezes.
            yield from tensor.tensor_split(math.ceil(len(tensor) / self.habits(tensor).batch_size))

    def predict(self, inputs: Inputs) -> np.ndarray:
        with torch.no_grad():
            outputs = [forward(self.module, batch) for batch in self.batches(inputs)]
        return torch.cat(outputs).cpu().double().numpy()

    def outputs(self, inputs: Inputs) -> dict[str, Any]:
        """Every output of a module that nests them, by its path. Empty for a lone tensor."""
        found: dict[str, list[Any]] = {}
        sizes = []
        with torch.no_grad():
            for batch in self.batches(inputs):
                if "" in (named := leaves(self.module(batch))):
                    return {}
                sizes.append(len(batch))
                for name, leaf in named.items():
                    found.setdefault(name, []).append(_as_array(leaf))
        return {name: _joined(parts, sizes) for name, parts in found.items()}

    def select(self, name: str) -> None:
        """Take that output for the module's scores from now on, also in copies of it."""
        setattr(self.module, SELECTED, name)


def _in_plain_layout(module: torch.nn.Module) -> torch.nn.Module:
    for weights in module.parameters():
        weights.data = weights.data.clone(memory_format=torch.contiguous_format)
    return module


def _as_array(leaf: Any) -> Any:
    if not isinstance(leaf, torch.Tensor):
        return leaf
    return (leaf.float() if leaf.dtype == torch.bfloat16 else leaf).cpu().numpy()


def _joined(parts: list[Any], sizes: list[int]) -> Any:
    """The batches as one array, or the first of them if they have no row for each record."""
    rows = [getattr(part, "shape", ())[:1] for part in parts]
    return np.concatenate(parts) if rows == [(size,) for size in sizes] else parts[0]


def copy_of(module: torch.nn.Module) -> torch.nn.Module:
    """A deep copy, even with the computed weights that pruning and weight_norm leave behind."""
    values = (value for part in module.modules() for value in vars(part).values())
    computed = {
        id(v): v.detach().clone() for v in values if isinstance(v, torch.Tensor) and not v.is_leaf
    }
    twin = copy.deepcopy(module, computed)
    for weights in twin.parameters():
        if not weights.is_leaf:  # a scripted module's copy is computed from the original
            weights.detach_().requires_grad_()
    if hasattr(module, SELECTED):  # a scripted module's copy loses it
        setattr(twin, SELECTED, getattr(module, SELECTED))
    return twin


def forward(module: torch.nn.Module, batch: torch.Tensor) -> torch.Tensor:
    """The module's scores as one row for each record, however it wraps them."""
    with _differentiable(module):
        named = leaves(module(batch))
    usual = "logits" if "logits" in named else next(iter(named))
    scores: torch.Tensor = named[getattr(module, SELECTED, usual)].reshape(len(batch), -1)
    return scores


def _differentiable(module: torch.nn.Module) -> AbstractContextManager[Any]:
    """Turn cuDNN off if needed: it has no backward pass through a recurrent layer in eval mode."""
    if torch.is_grad_enabled() and any(
        not part.training and is_recurrent(part) for part in module.modules()
    ):
        return torch.backends.cudnn.flags(enabled=False)
    return nullcontext()


def _is_embedding(part: torch.nn.Module) -> bool:
    if isinstance(part, torch.jit.ScriptModule):
        return part.original_name in ("Embedding", "EmbeddingBag")
    return isinstance(part, torch.nn.Embedding | torch.nn.EmbeddingBag)


def is_recurrent(part: torch.nn.Module) -> bool:
    if isinstance(part, torch.jit.ScriptModule):
        return part.original_name in ("RNN", "LSTM", "GRU")
    return part.is_recurrent if isinstance(part, Program) else isinstance(part, torch.nn.RNNBase)


def as_logits(scores: torch.Tensor, probabilities: bool) -> torch.Tensor:
    """One logit for each class, also from a single output or from probabilities."""
    if scores.shape[1] == 1:
        scores = torch.cat([1 - scores if probabilities else torch.zeros_like(scores), scores], 1)
    return scores.clamp_min(1e-30).log() if probabilities else scores
