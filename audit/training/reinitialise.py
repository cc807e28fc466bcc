"""References for a torch model that came without a recipe: its own architecture, trained anew."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from privaudit.audit.data.records import Records
from privaudit.audit.models.exported import Program
from privaudit.audit.models.native import Native
from privaudit.audit.models.network import Network, copy_of
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.loop import Plan, train
from privaudit.audit.training.networks import SHORT_EPOCHS, WORTH_SHORTENING
from privaudit.audit.training.recipe import Recipe, Run

BATCH_SIZE = 128
FULL_EPOCHS = 100
FEWEST_STEPS = 600


@dataclass(frozen=True)
class ReinitialisedRecipe(Recipe):
    """Adam, until the copy fits its records as well as the target fits its own."""

    module: Any
    task: Task
    gives_probabilities: bool
    loss: float
    is_guess = True
    uses_torch = True
    description = "the target's own architecture, trained from new weights"

    @classmethod
    def of(cls, target: Predictor, members: Records) -> "ReinitialisedRecipe | None":
        network = target.native.network
        if network is None or network.encoder is not None or target.labels_only:
            return None
        if isinstance(network.module, torch.jit.ScriptModule | torch.fx.GraphModule):
            return None  # these cannot be sent to a worker
        module = copy_of(network.module).cpu().float()
        if isinstance(module, Program) and module.input_dtype.is_floating_point:
            module.input_dtype = torch.float32
        if not any(True for _ in module.parameters()):
            return None
        reinitialise(module, 0)
        sample = members.take(np.argsort(members.draw("loss", 0))[:2000])
        loss = target.task.figures(sample.labels, target(sample.inputs))["loss"]
        return cls(module, target.task, target.output == "probabilities", float(f"{loss:.2g}"))

    @cached_property
    def fingerprint(self) -> str:
        module = self.module
        parts, plain = list(module.modules()), int | float | str | tuple
        code = repr(module.steps) if isinstance(module, Program) else list(map(type, parts))
        settings = [{k: v for k, v in vars(part).items() if isinstance(v, plain)} for part in parts]
        state = {name: tensor.numpy().tobytes() for name, tensor in module.state_dict().items()}
        network = (str(torch.__version__), code, repr(module), settings, state)
        return fingerprint(*network, self.loss, self.gives_probabilities)

    def has_short_form(self, records: Records) -> bool:
        return bool(FULL_EPOCHS * records.inputs.size > WORTH_SHORTENING)

    def fit(self, records: Records, run: Run) -> Native:
        network = Network.of(self.module, run.device)
        reinitialise(network.module, run.seed)
        rate = usual_rate(self.module)
        fewest = math.ceil(FEWEST_STEPS / math.ceil(len(records) / BATCH_SIZE))
        plan = Plan(
            epochs=max(SHORT_EPOCHS if run.short else FULL_EPOCHS, fewest),
            batch_size=BATCH_SIZE,
            learning_rate=rate if run.short else rate / 2,
            schedule="ramp" if run.short else "constant",
            stop_at_loss=self.loss,
            gives_probabilities=self.gives_probabilities,
        )
        train(network, records, self.task, plan, run)
        return network.native()


def usual_rate(module: torch.nn.Module) -> float:
    """A learning rate for the module. Larger networks take smaller steps."""
    weights = sum(parameter.numel() for parameter in module.parameters())
    return float(np.clip(weights**-0.5, 3e-4, 5e-3))


def reinitialise(module: torch.nn.Module, seed: int) -> None:
    """Draw every weight anew, by shape and name, since an exported program has no layers."""
    torch.manual_seed(seed)
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            parameter.requires_grad_(parameter.is_floating_point())
            redraw(name, parameter)
        for name, buffer in module.named_buffers():
            if name.endswith(("running_mean", "running_var", "num_batches_tracked")):
                buffer.fill_(1 if name.endswith("running_var") else 0)


@torch.no_grad()
def redraw(name: str, parameter: torch.Tensor) -> None:
    if parameter.ndim > 1:
        fresh = torch.empty(parameter.shape)  # the same draw on any device and layout
        parameter.copy_(torch.nn.init.kaiming_uniform_(fresh, a=math.sqrt(5)))
    else:
        parameter.fill_(0 if "bias" in name else 1)
