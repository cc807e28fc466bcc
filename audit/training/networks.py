"""What the recipes for networks share."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
import torch

from privaudit.audit.data import images
from privaudit.audit.data.records import Records
from privaudit.audit.models.native import Native
from privaudit.audit.models.network import Network
from privaudit.audit.schema.errors import InputError
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.architectures import Affine
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.loop import Plan, train
from privaudit.audit.training.parameters import NetworkParameters
from privaudit.audit.training.pretrained import look_up
from privaudit.audit.training.recipe import Recipe, Run

SHORT_EPOCHS = 10
WORTH_SHORTENING = 2e8  # input numbers seen in training; below this a full run takes seconds

P = TypeVar("P", bound=NetworkParameters)


@dataclass(frozen=True)
class NetworkRecipe(Recipe, Generic[P]):
    kind: str
    parameters: P
    task: Task
    is_guess: bool = False
    uses_torch = True

    @property
    def description(self) -> str:
        kind = f"{getattr(self.parameters, 'name', self.kind)}, {self.parameters.epochs} epochs"
        return kind if self.is_guess else f"trained by the job's recipe ({kind})"

    @cached_property
    def fingerprint(self) -> str:
        if self.hub_name is not None:
            look_up(self.hub_name)
        given = self.parameters.model_dump()
        return fingerprint(str(torch.__version__), self.kind, given, self.hub_name)

    @property
    def hub_name(self) -> str | None:
        """The model of the hub, or the folder, that the network starts from."""
        return getattr(self.parameters, "name", None)

    @property
    def bases(self) -> tuple[str, ...]:
        is_pretrained = getattr(self.parameters, "pretrained", False)
        return (self.hub_name,) if is_pretrained and self.hub_name else ()

    @property
    def plan(self) -> Plan:
        given = self.parameters
        return Plan(
            given.epochs,
            given.batch_size,
            given.learning_rate,
            given.weight_decay,
            given.schedule,
            tuple(given.augment),
            bfloat16=given.precision == "bfloat16",
            privacy=given.dp,
        )

    def has_short_form(self, records: Records) -> bool:
        epochs = self.parameters.epochs
        costly = epochs * records.inputs.size > WORTH_SHORTENING
        return costly and epochs >= 1.5 * SHORT_EPOCHS and self.parameters.dp is None

    @abstractmethod
    def build(self, records: Records, device: str | None) -> Network:
        """The network before training, drawn from torch's generator."""

    def start(self, records: Records, run: Run) -> Network:
        if self.parameters.augment and not images.axes(records.inputs):
            raise InputError("model.params.augment needs images. Remove it.")
        torch.manual_seed(run.seed)
        return self.build(records, run.device)

    def fit(self, records: Records, run: Run) -> Native:
        network, plan = self.start(records, run), self.plan
        if run.short:
            epochs = max(SHORT_EPOCHS, plan.epochs // 3)
            plan = replace(
                plan, epochs=epochs, learning_rate=2 * plan.learning_rate, schedule="ramp"
            )
        train(network, records, self.task, plan, run)
        return network.native()

    def scaled(self, module: torch.nn.Sequential, records: Records) -> torch.nn.Sequential:
        """Make a regression's network start at the mean of its values, and on their scale."""
        if (scale := self.task.output_scale(records.labels)) is not None:
            module.append(Affine(*np.array(scale)[:, None]))
        return module
