"""Recipes for the built-in networks."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch

from privaudit.audit.labels import Task
from privaudit.audit.models.native import Native
from privaudit.audit.models.network import Network
from privaudit.audit.records import Records
from privaudit.audit.training.architectures import ARCHITECTURES, Affine
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.kinds import NetworkParameters
from privaudit.audit.training.loop import Plan, train
from privaudit.audit.training.recipe import Recipe, Run

SHORT_EPOCHS = 10
WORTH_SHORTENING = 2e8  # input numbers seen in training; below this a full run takes seconds


@dataclass(frozen=True)
class NetworkRecipe(Recipe):
    kind: str
    parameters: NetworkParameters
    task: Task
    is_guess: bool = False
    uses_torch = True

    @property
    def description(self) -> str:
        kind = f"{self.kind}, {self.parameters.epochs} epochs"
        return kind if self.is_guess else f"trained by the job's recipe ({kind})"

    @property
    def fingerprint(self) -> str:
        return fingerprint(str(torch.__version__), self.kind, self.parameters.model_dump())

    def has_short_form(self, records: Records) -> bool:
        epochs = self.parameters.epochs
        costly = epochs * records.inputs.size > WORTH_SHORTENING
        return costly and epochs >= 1.5 * SHORT_EPOCHS and self.parameters.dp is None

    def fit(self, records: Records, run: Run) -> Native:
        torch.manual_seed(run.seed)
        given, inputs, encode = self.parameters, records.inputs, None
        if isinstance(inputs, pd.DataFrame) or (inputs.ndim == 2 and np.isnan(inputs).any()):
            from privaudit.audit.training.tables import encoder

            encode = encoder(records, scaled=True, one_hot=True)
            inputs = encode.fit_transform(inputs)
        build, hidden = ARCHITECTURES[self.kind]
        sizes = hidden if given.hidden is None else given.hidden
        module = build(inputs, len(self.task.classes) or 1, sizes, given.dropout)
        if self.task.is_regression:
            values = self.task.targets(records.labels)
            module.append(Affine(np.array([values.std() or 1.0]), np.array([values.mean()])))

        plan = Plan(
            given.epochs,
            given.batch_size,
            given.learning_rate,
            given.weight_decay,
            privacy=given.dp,
        )
        if run.short:
            epochs = max(SHORT_EPOCHS, given.epochs // 3)
            plan = replace(plan, epochs=epochs, learning_rate=2 * plan.learning_rate, ramp=True)
        network = Network.of(module, run.device, encode)
        train(network, records, self.task, plan, run)
        return network.native()
