"""PyTorch Geometric modules that classify nodes."""

import inspect
from dataclasses import dataclass

import numpy as np
import torch
from torch_geometric.data import Data

from privaudit.audit.compute.devices import choose_device
from privaudit.audit.data.graphs import Graph, Nodes
from privaudit.audit.data.records import Inputs
from privaudit.audit.models.native import Native
from privaudit.audit.models.network import copy_of

Config = dict[str, str | int | float]


@dataclass(frozen=True)
class GraphModel:
    module: torch.nn.Module
    device: torch.device
    config: Config | None = None  # from which one of our own is built again

    @classmethod
    def of(
        cls, module: torch.nn.Module, device: str | None, config: Config | None = None
    ) -> "GraphModel":
        module = copy_of(module).to(place := choose_device(device)).eval()
        for part in module.modules():  # a layer may have kept the graph that it was trained on
            if getattr(part, "cached", False):
                vars(part).update(cached=False, _cached_edge_index=None, _cached_adj_t=None)
        return cls(module, place, config)

    def native(self) -> Native:
        return Native(self.module, self.predict, graph=self, tasks=("nodes", "node_values"))

    def tensors(self, graph: Graph) -> tuple[torch.Tensor, torch.Tensor]:
        both_ways = np.concatenate([graph.edges, graph.edges[:, ::-1]]).T
        return (
            torch.tensor(graph.features, dtype=torch.float32, device=self.device),
            torch.tensor(both_ways, dtype=torch.long, device=self.device),
        )

    def forward(self, features: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        takes_data = len(inspect.signature(self.module.forward).parameters) == 1
        given = [Data(x=features, edge_index=edges)] if takes_data else [features, edges]
        scores: torch.Tensor = self.module(*given)
        return scores

    def predict(self, inputs: Inputs) -> np.ndarray:
        assert isinstance(inputs, Nodes)
        with torch.no_grad():
            scores = self.forward(*self.tensors(inputs.graph))
        return np.asarray(scores.cpu().double().numpy()[inputs.rows])
