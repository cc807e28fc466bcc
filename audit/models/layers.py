"""A network's layers, found by watching it run. An exported program has none to hook."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from privaudit.audit.data.records import Inputs, take_inputs
from privaudit.audit.models.network import Network
from privaudit.audit.schema.errors import NotApplicable

aten = torch.ops.aten
LINEAR = (functional.linear, aten.linear.default)
TRANSPOSED = (torch.addmm, aten.addmm.default)  # as GPT-2 writes a linear layer
CONVOLUTION = (functional.conv2d, aten.conv2d.default, aten.conv2d.padding)
ARGUMENTS = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")


@dataclass(frozen=True)
class Layer:
    """One use of a weight matrix. `weight` is a parameter or a view of one, outputs first."""

    weight: torch.Tensor
    bias: torch.Tensor | None
    inputs: torch.Tensor
    window: dict[str, Any] = field(default_factory=dict)  # of a convolution

    @property
    def key(self) -> tuple[int, ...]:
        return (self.weight.data_ptr(), *self.weight.shape)

    def rows(self) -> torch.Tensor:
        """What the matrix is multiplied by: each token or patch, as (groups, count, width)."""
        if self.weight.ndim == 2:
            return self.inputs.reshape(1, -1, self.weight.shape[1])
        kernel, window = self.weight.shape[2:], dict(self.window)
        if isinstance(window.get("padding"), str):
            reach = np.multiply(window.get("dilation", 1), np.subtract(kernel, 1)) // 2
            window["padding"] = reach.tolist() if window["padding"] == "same" else 0
        groups = window.pop("groups", 1)
        patches = functional.unfold(self.inputs, tuple(kernel), **window)
        return patches.mT.reshape(-1, groups, self.weight[0].numel()).transpose(0, 1)


class Watch(torch.overrides.TorchFunctionMode):
    """Shows each linear, convolutional and attention layer of a module as it is used."""

    def __init__(self, module: torch.nn.Module, show: Callable[[Layer], None]) -> None:
        super().__init__()
        self.show = show
        self.own = {weights.untyped_storage().data_ptr() for weights in module.parameters()}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.multi_head_attention_forward:
            return self._attention(inspect.signature(func).bind(*args, **kwargs).arguments)
        if func in LINEAR or func in CONVOLUTION:
            given = dict(zip(ARGUMENTS, args, strict=False)) | kwargs
            weight, bias = given.pop("weight"), given.pop("bias", None)
            self._saw(Layer(weight, bias, given.pop("input"), given))
        elif func in TRANSPOSED and len(args) == 3:
            self._saw(Layer(args[2].T, args[0], args[1]))
        return func(*args, **kwargs)

    def _attention(self, given: dict[str, Any]) -> Any:
        """Run attention with its last layer taken out of the one operation, so that it is seen."""
        joint, biases = given["in_proj_weight"], given["in_proj_bias"]
        for place, name in enumerate(("query", "key", "value")):
            weight = given[f"{name[0]}_proj_weight"] if joint is None else joint.chunk(3)[place]
            bias = None if biases is None else biases.chunk(3)[place]
            self._saw(Layer(weight, bias, given[name]))
        weight, bias = given["out_proj_weight"], given["out_proj_bias"]
        same = torch.eye(len(weight), dtype=weight.dtype, device=weight.device)
        given.update(out_proj_weight=same, out_proj_bias=None)
        heads, attention = functional.multi_head_attention_forward(**given)
        self._saw(Layer(weight, bias, heads))
        return functional.linear(heads, weight, bias), attention

    def _saw(self, layer: Layer) -> None:
        if layer.weight.ndim > 1 and layer.weight.untyped_storage().data_ptr() in self.own:
            self.show(layer)


class _FirstUses(torch.overrides.TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.used: dict[int, torch.nn.Parameter] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if isinstance(output, torch.Tensor | tuple):  # not a mere look at a shape or a type
            for given in (*args, *(kwargs or {}).values()):
                if isinstance(given, torch.nn.Parameter):
                    self.used.setdefault(id(given), given)
        return output


def in_order_of_use(network: Network, inputs: Inputs) -> list[torch.nn.Parameter]:
    batch = next(network.batches(take_inputs(inputs, slice(2))))
    with torch.no_grad(), _FirstUses() as seen:
        network.module(batch)
    return list(seen.used.values())


def last_features(network: Network, inputs: Inputs) -> np.ndarray:
    """What the last layer is given, as a row for each record."""
    rows, last = [], dict[str, Layer]()
    for batch in network.batches(inputs):
        with torch.no_grad(), Watch(network.module, lambda layer: last.update(layer=layer)):
            network.module(batch)
        if not last or len(given := last["layer"].inputs) != len(batch):
            raise NotApplicable("It needs a network that ends in a linear layer.")
        if last["layer"].weight.ndim == 4:
            given = given.movedim(1, -1)
        rows.append(given.reshape(len(batch), -1, given.shape[-1]).float().mean(dim=1))
    return torch.cat(rows).cpu().numpy()
