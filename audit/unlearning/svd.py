"""Deep Unlearning (Kodge et al. 2024): a class is projected out of the layers, with no gradient."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from privaudit.audit.data.records import Records
from privaudit.audit.models.layers import Layer, Watch
from privaudit.audit.schema.errors import InputError
from privaudit.audit.unlearning.coefficients import CoefficientSearch
from privaudit.audit.unlearning.fine_tuner import FineTuner
from privaudit.audit.unlearning.method import Unlearned, UnlearnRequest
from privaudit.audit.unlearning.parameters import Svd
from privaudit.audit.unlearning.projection import Projection, Spread

MOST_ROWS = 10_000  # patches or tokens, for each layer and set
LayerKey = tuple[int, ...]


def svd(request: UnlearnRequest, given: Svd) -> Unlearned:
    tuner, seed = FineTuner(request), request.run.seed
    retain, forget = (some.sample(given.samples, seed) for some in (request.retain, request.forget))
    layers = edits(tuner, retain, forget, given.outputs)

    def project(alpha_retain: float, alpha_forget: float, spared: float) -> None:
        for place, edit in enumerate(layers):
            edit.apply(alpha_retain, alpha_forget * (place >= int(spared * len(layers))))

    trial_records = request.retain.sample(given.samples, seed + 1)
    search = CoefficientSearch(tuner, project, trial_records, forget)
    best = search.run(given)
    project(**best)
    others = np.union1d(retain.names, search.retain.names if search.tried else [])
    return tuner.result(
        **{name: float(f"{value:.3g}") for name, value in best.items()},
        samples_of_the_class=len(forget),
        samples_of_other_classes=len(others),
        search_trials=len(search.tried),
    )


@dataclass(frozen=True)
class _Edit:
    layer: Layer
    weight: torch.Tensor  # as it was: groups, outputs, inputs
    bias: torch.Tensor | None
    inputs: Projection
    outputs: Projection | None

    @torch.no_grad()
    def apply(self, *alphas: float) -> None:
        weight = self.inputs(self.weight, *alphas)
        if self.outputs is not None:
            weight = self.outputs(weight.mT, *alphas).mT
            if self.bias is not None and self.layer.bias is not None:
                self.layer.bias.copy_(self.outputs(self.bias, *alphas).flatten())
        self.layer.weight.copy_(weight.reshape(self.layer.weight.shape))


def edits(tuner: FineTuner, retain: Records, forget: Records, outputs: bool) -> list[_Edit]:
    """An edit for each layer, all from the original's activations."""
    layers: dict[LayerKey, Layer] = {}
    kept, lost = (_spreads(tuner, records, layers, outputs) for records in (retain, forget))
    if not layers:
        raise InputError("The network has no linear or convolutional layer. Use --method retrain.")

    def projection(side: str, key: LayerKey) -> Projection:
        return Projection(kept[side, key], lost[side, key])

    return [
        _Edit(
            layer,
            *_matrices(layer),
            projection("in", key),
            projection("out", key) if outputs else None,
        )
        for key, layer in layers.items()
        if ("in", key) in kept and ("in", key) in lost
    ]


def _matrices(layer: Layer) -> tuple[torch.Tensor, torch.Tensor | None]:
    groups, weight, bias = layer.window.get("groups", 1), layer.weight, layer.bias
    return (
        weight.detach().reshape(groups, len(weight) // groups, -1).to(torch.float32, copy=True),
        None if bias is None else bias.detach().reshape(groups, 1, -1).to(torch.float32, copy=True),
    )


def _spreads(
    tuner: FineTuner, records: Records, layers: dict[LayerKey, Layer], outputs: bool
) -> dict[tuple[str, LayerKey], Spread]:
    spreads: dict[tuple[str, LayerKey], Spread] = defaultdict(Spread)

    def show(most: int, layer: Layer) -> None:
        rows = layer.rows()
        if rows.shape[1] > most:
            rows = rows[:, torch.randperm(rows.shape[1])[:most]]
        layers.setdefault(layer.key, replace(layer, inputs=torch.empty(0)))
        spreads["in", layer.key].add(rows)
        if outputs:
            weight, bias = _matrices(layer)
            spreads["out", layer.key].add(rows.float() @ weight.mT + (0 if bias is None else bias))

    for batch in tuner.network.batches(records.inputs):
        most = math.ceil(MOST_ROWS * len(batch) / len(records))
        with torch.no_grad(), Watch(tuner.module, partial(show, most)):
            tuner.module(batch)
    return spreads
