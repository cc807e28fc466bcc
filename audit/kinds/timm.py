"""Recipes for timm's models. The network takes images as stored, and resizes them itself."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from privaudit.audit.data import images
from privaudit.audit.data.records import Records
from privaudit.audit.models.backbone import Backbone
from privaudit.audit.models.network import Network
from privaudit.audit.schema.errors import InputError, cannot_download
from privaudit.audit.training.architectures import Affine, ChannelsFirst
from privaudit.audit.training.freezing import freeze
from privaudit.audit.training.networks import NetworkRecipe
from privaudit.audit.training.parameters import TimmParameters
from privaudit.audit.training.pretrained import hub_name_of


class Resize(nn.Module):
    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        shrinks = min(x.shape[2:]) > self.side
        return functional.interpolate(x, (self.side, self.side), mode="bilinear", antialias=shrinks)


class TimmRecipe(NetworkRecipe[TimmParameters]):
    defences = ("augment", "relax_loss")

    @property
    def hub_name(self) -> str | None:
        """Its name on a hub. None for timm's own names, which each stand for fixed weights."""
        return self.parameters.name if ":" in self.parameters.name else None

    @property
    def bases(self) -> tuple[str, ...]:
        if self.hub_name or not self.parameters.pretrained:
            return super().bases
        return (hub_name_of(self.parameters.name),)

    def build(self, records: Records, device: str | None) -> Network:
        module = _model(self.parameters, records, self.task.width)
        model: Any = module[-1]
        heads = model.get_classifier()
        head = nn.ModuleList(heads if isinstance(heads, tuple) else [heads])
        freeze(model, self.parameters.freeze, {id(weights) for weights in head.parameters()})
        return Network.of(self.scaled(module, records), device)


class HeadRecipe(NetworkRecipe[TimmParameters]):
    """A linear layer on the features of a frozen backbone."""

    hub_name = None  # the features say which backbone they come from
    defences = ("relax_loss", "epsilon")

    def build(self, records: Records, device: str | None) -> Network:
        head = nn.Sequential(nn.Linear(records.inputs.shape[1], self.task.width))
        return Network.of(self.scaled(head, records), device)

    def has_short_form(self, records: Records) -> bool:
        return False


def frozen_backbone(
    given: TimmParameters, records: Records, seed: int, device: str | None
) -> Backbone:
    torch.manual_seed(seed)
    module = _model(given, records, 0)
    constants = [buffer.tolist() for buffer in module[1].buffers()]
    settings = repr((given.name, given.image_size, given.arguments, constants))
    return Backbone(Network.of(module, device), settings, given.precision == "bfloat16")


def _model(given: TimmParameters, records: Records, outputs: int) -> nn.Sequential:
    from timm.data.config import resolve_model_data_config

    sample = np.asarray(records.inputs[:64]) if images.axes(records.inputs) else None
    if sample is None or images.channels_first(sample).shape[1] not in (1, 3):
        raise InputError(
            "timm needs images of one or three channels, but each record has the shape "
            f"{records.inputs.shape[1:]}. Use another kind, or store the records as images."
        )
    if sample.min() < 0:
        raise InputError(
            "timm models scale their images themselves. Give pixels from 0 to 1 or to 255, and "
            "remove data.normalize."
        )
    model = _create(given, outputs)
    config = resolve_model_data_config(model)  # type: ignore[no-untyped-call]
    side = given.image_size or given.arguments.get("img_size") or config["input_size"][-1]
    # Three means broadcast a grey image to three channels.
    mean, spread = (np.reshape(config[name], (-1, 1, 1)) for name in ("mean", "std"))
    white = 255 if sample.dtype == np.uint8 or sample.max() > 2 else 1
    layers = [
        ChannelsFirst(images.axes(sample) == (1, 2)),
        Affine(1 / white / spread, -mean / spread),
    ]
    if images.channels_first(sample).shape[2:] != (side, side):
        layers.append(Resize(side))
    return nn.Sequential(*layers, model)


def _create(given: TimmParameters, outputs: int) -> nn.Module:
    import timm

    if ":" not in given.name and not timm.is_model(given.name):
        raise InputError(
            f"timm has no model {given.name!r}. timm.list_models() lists the names that it knows."
        )
    arguments = {"pretrained": given.pretrained, "num_classes": outputs, **given.arguments}
    known = timm.models.get_pretrained_cfg(given.name.partition(".")[0])
    if given.image_size and known is not None and known.fixed_input_size:
        arguments.setdefault("img_size", given.image_size)
    try:
        return timm.create_model(given.name, **arguments)
    except OSError as error:
        raise cannot_download(given.name, error) from error
    except (TypeError, RuntimeError, AssertionError) as error:
        raise InputError(
            f"timm cannot build {given.name} ({error}). Check model.params."
        ) from error
