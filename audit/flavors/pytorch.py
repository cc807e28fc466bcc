"""PyTorch modules, pickled or exported."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from privaudit.audit.compute.remote import Remote
from privaudit.audit.data.records import Inputs, Records, probe, take_inputs
from privaudit.audit.flavors.flavor import PYFUNC, Flavor, Saving, Stored
from privaudit.audit.flavors.function import Function
from privaudit.audit.flavors.remote_network import RemoteNetworkRecipe, remote_network
from privaudit.audit.flavors.sklearn import SKLEARN, own_types
from privaudit.audit.models.native import Native, is_instance
from privaudit.audit.readings.networks.pulls import gives_shares
from privaudit.audit.readings.reading import Candidates, Reading, UnreadableError
from privaudit.audit.schema.errors import InputError
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.training.recipe import Recipe


class Pytorch(Flavor):
    name, module, marker = "pytorch", "mlflow.pytorch", "privaudit_table_network"
    release, weights = ("torch", "pytorch_version"), ("model_data",)

    def recognises(self, model: Any) -> bool:
        return is_instance(model, "torch.nn", "Module")

    def owns(self, native: Native) -> bool:
        return native.network is not None or self.recognises(native.model)

    def adapt(self, model: Any, device: str | None) -> Native:
        if isinstance(model, Remote):
            return remote_network(model)
        from privaudit.audit.models.network import Network

        return Network.of(model, device).native()

    def recipe(self, target: Predictor, members: Records) -> Recipe | None:
        if isinstance(target.native.model, Remote):
            return RemoteNetworkRecipe.of(target, members)
        if target.native.network is None:  # it predicts with several outputs, or in another order
            return Function().recipe(target, members)
        from privaudit.audit.training.reinitialise import ReinitialisedRecipe

        return ReinitialisedRecipe.of(target, members)

    def read(self, native: Native, candidates: Candidates) -> Reading:
        if isinstance(native.model, Remote):
            raise UnreadableError("the weights of a network that needs another release of torch")
        if native.output == "labels":
            raise UnreadableError("the weights of a network that gives labels only")
        from privaudit.audit.models.network import Network
        from privaudit.audit.readings.networks.modules import read_module

        place = next((str(one.device) for one in native.model.parameters()), None)
        network = native.network or Network.of(native.model, place)
        if native.network is None and not native.prediction:  # its labels are in another order
            sample = probe(candidates.inputs)
            ours, theirs = network.predict(sample), native.answers(sample).matrix
            order = np.abs(ours[:, :, None] - theirs[:, None]).sum(axis=0).argmin(axis=1)
            candidates = replace(candidates, targets=candidates.targets[:, order])
        are_shares = gives_shares(native, candidates)
        return read_module(network, candidates, native.prediction, are_shares=are_shares)

    def load_options(self, stored: Stored) -> dict[str, Any]:
        return {"map_location": "cpu"}  # or a pickle from a GPU would need that GPU

    def unwrap(self, python_model: Any, device: str | None) -> Native:
        from privaudit.audit.models.network import Network

        return Network.of(python_model.network, device, python_model.encoder).native()

    def saving(self, native: Native, inputs: Inputs, scratch: Path, own_code: bool) -> Saving:
        import skops.io
        import torch

        from privaudit.audit.models.exported import Program
        from privaudit.audit.models.network import forward

        if (network := native.network) is None:
            return Function().saving(native, inputs, scratch, own_code)
        if native.packing is not None:
            raise InputError(
                "A network of several inputs can be audited, but not saved. Retrain it yourself."
            )
        module = network.to_save()
        # MLflow stores the example in the model, so it must not be anyone's record.
        example = torch.zeros_like(network.tensor(take_inputs(inputs, slice(2)))).cpu()
        if network.encoder is None:
            is_program = isinstance(module, Program)
            as_stored = isinstance(inputs, np.ndarray) and not own_code and not is_program
            blank = np.zeros(example.shape, inputs.dtype) if as_stored else example.numpy()
            with torch.no_grad():
                answer = forward(module, torch.from_numpy(blank)).numpy()
            form = "pickle" if own_code and not is_program else "pt2"
            options = {"input_example": blank, "serialization_format": form}
            needs = ("torch", "numpy", "pandas", "cloudpickle")
            return Saving(self.module, module, needs, options, (blank, answer))

        artifacts = {"encoder": f"{scratch}/encoder.skops", "network": f"{scratch}/network.pt2"}
        skops.io.dump(network.encoder, artifacts["encoder"])
        any_batch = [{0: torch.export.Dim.AUTO}]
        program = torch.export.export(module, (example,), dynamic_shapes=any_batch)
        torch.export.save(program, artifacts["network"])
        config = {"trusted_types": own_types(network.encoder)}
        parts = {"artifacts": artifacts, "model_config": config}
        packages = ("torch", "skops", *SKLEARN)
        return Saving(PYFUNC, "table_network.py", packages, parts, (inputs,), {self.marker: True})


def with_bases(native: Native, bases: Sequence[str]) -> Native:
    """The model, with the names of the weights that its network began with, if it is one."""
    if native.network is None or not bases:
        return native
    return replace(native, network=replace(native.network, bases=tuple(bases)))


FLAVOR = Pytorch()
