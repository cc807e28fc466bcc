"""PyTorch Geometric's networks on graphs."""

from pathlib import Path
from typing import Any

from privaudit.audit.data.records import Inputs, Records
from privaudit.audit.flavors.flavor import PYFUNC, Saving
from privaudit.audit.flavors.pytorch import Pytorch
from privaudit.audit.models.native import Native, is_instance
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.training.recipe import Recipe


class Geometric(Pytorch):
    marker = "privaudit_graph_network"

    def recognises(self, model: Any) -> bool:
        parts = model.modules() if super().recognises(model) else ()
        return any(is_instance(part, "torch_geometric.nn", "MessagePassing") for part in parts)

    def owns(self, native: Native) -> bool:
        return native.graph is not None

    def adapt(self, model: Any, device: str | None, config: Any = None) -> Native:
        from privaudit.audit.models.graph import GraphModel

        return GraphModel.of(model, device, config).native()

    def recipe(self, target: Predictor, members: Records) -> Recipe | None:
        from privaudit.audit.training.graphs import GraphRecipe

        assert target.native.graph is not None
        return GraphRecipe.of(target.native.graph, target.task)

    def unwrap(self, python_model: Any, device: str | None) -> Native:
        return self.adapt(python_model.network, device, python_model.config)

    def saving(self, native: Native, inputs: Inputs, scratch: Path, own_code: bool) -> Saving:
        import torch

        model, packages = native.graph, ("torch", "torch_geometric", "numpy", "cloudpickle")
        assert model is not None
        if model.config is None:
            module = type(model).of(model.module, "cpu").module
            return Saving(self.module, module, packages, {"serialization_format": "pickle"})
        state = {name: weights.cpu() for name, weights in model.module.state_dict().items()}
        torch.save(state, weights := f"{scratch}/weights.pt")
        parts = {"artifacts": {"weights": weights}, "model_config": model.config}
        return Saving(PYFUNC, "graph_network.py", packages, parts, metadata={self.marker: True})


FLAVOR = Geometric()
