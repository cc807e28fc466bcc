"""PyTorch modules, pickled or exported."""

import copy
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from privaudit.audit.errors import InputError
from privaudit.audit.models.exported import Program, as_module
from privaudit.audit.models.native import Native
from privaudit.audit.records import Inputs

NUMBERS_PER_BATCH = 800_000  # small enough for a CPU's cache; a GPU takes more at once


def choose_device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The device {name!r} cannot be used here. Try --device cpu.") from error
    return device


@dataclass(frozen=True)
class Network:
    """A private copy of a module in evaluation mode, and the way from inputs to its tensors."""

    module: torch.nn.Module
    device: torch.device
    encoder: Any = None  # a fitted transformer, if the module reads an encoded table

    @classmethod
    def of(cls, module: torch.nn.Module, device: str | None, encoder: Any = None) -> "Network":
        place = choose_device(device)
        module = copy_of(as_module(module)).to(place)
        with suppress(NotImplementedError):  # a program left as loaded keeps its exported mode
            module.eval()
        return cls(module, place, encoder)

    def native(self) -> Native:
        return Native(self.module, self.predict, network=self)

    def tensor(self, inputs: Inputs) -> torch.Tensor:
        if self.encoder is not None:
            inputs = self.encoder.transform(inputs)
        if isinstance(inputs, pd.DataFrame):
            inputs = inputs.to_numpy(dtype=np.float32)
        tensor = torch.from_numpy(np.require(inputs, requirements=("C", "W")))
        return tensor.to(self.device, self._dtype(tensor))

    def _dtype(self, tensor: torch.Tensor) -> torch.dtype:
        if isinstance(self.module, Program):
            dtype: torch.dtype = self.module.input_dtype
            return dtype
        weights = next((p for p in self.module.parameters() if p.is_floating_point()), tensor)
        embeds = any(isinstance(part, torch.nn.Embedding) for part in self.module.modules())
        pixels = (
            tensor.dtype == torch.uint8 and tensor.ndim > 2
        )  # only the module knows their scale
        as_stored = pixels or (embeds and not tensor.is_floating_point())
        return tensor.dtype if as_stored else weights.dtype

    def fastest_layout(self, sample: torch.Tensor) -> torch.memory_format:
        """Channels-last convolutions are much faster, but break a module that calls view().

        The weights are left in the layout that works, which is returned for the inputs.
        """
        if sample.ndim < 3:
            return torch.contiguous_format
        layout = torch.channels_last if sample.ndim == 4 else torch.contiguous_format
        try:
            with torch.no_grad():
                self.module.to(memory_format=torch.channels_last)(
                    sample.contiguous(memory_format=layout)
                )
        except RuntimeError:
            for weights in self.module.parameters():
                weights.data = weights.data.clone(memory_format=torch.contiguous_format)
            return torch.contiguous_format
        return layout

    def batches(self, inputs: Inputs) -> tuple[torch.Tensor, ...]:
        tensor = self.tensor(inputs)
        numbers = NUMBERS_PER_BATCH * (1 if self.device.type == "cpu" else 16)
        size = max(numbers // tensor[0].numel(), 8)
        # Even batches: a last one of a single row would break a module that squeezes its output.
        return tensor.tensor_split(-(-len(tensor) // size))

    def predict(self, inputs: Inputs) -> np.ndarray:
        batches = self.batches(inputs)
        self.fastest_layout(batches[0][:2])
        with torch.no_grad():
            outputs = [forward(self.module, batch) for batch in batches]
        return torch.cat(outputs).cpu().double().numpy()


def copy_of(module: torch.nn.Module) -> torch.nn.Module:
    """Pruning and weight_norm leave computed weights on a module, which deepcopy refuses."""
    values = (value for part in module.modules() for value in vars(part).values())
    computed = {
        id(v): v.detach().clone() for v in values if isinstance(v, torch.Tensor) and not v.is_leaf
    }
    return copy.deepcopy(module, computed)


def forward(module: torch.nn.Module, batch: torch.Tensor) -> torch.Tensor:
    """The module's scores as one row for each record, however it wraps them."""
    output = module(batch)
    if isinstance(output, dict):
        output = output.get("logits", next(iter(output.values())))
    elif isinstance(output, tuple | list):
        output = output[0]
    scores: torch.Tensor = output.reshape(len(batch), -1)
    return scores
