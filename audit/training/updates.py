"""Going on from a trained network, on new records."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from privaudit.audit.data.records import Records
from privaudit.audit.models.native import Native
from privaudit.audit.models.network import Network
from privaudit.audit.schema.errors import InputError
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.loop import Plan, train
from privaudit.audit.training.parameters import Step
from privaudit.audit.training.recipe import Recipe, Run
from privaudit.audit.training.reinitialise import usual_rate

SGD_RATE = 0.001


def settled(step: Step, network: Network) -> Step:
    usual = SGD_RATE if step.optimizer == "sgd" else float(f"{usual_rate(network.module) / 10:.1g}")
    return step.model_copy(update={"learning_rate": step.learning_rate or usual})


def plan_of(step: Step, model: Predictor) -> Plan:
    assert model.native.network is not None
    rate = settled(step, model.native.network).learning_rate
    assert rate is not None
    return Plan(
        step.epochs,
        step.batch_size,
        rate,
        full_precision=True,  # one update moves the answers by less than bfloat16 resolves
        gives_probabilities=model.output == "probabilities",
        sgd=step.optimizer == "sgd",
    )


def updated(model: Predictor, records: Records, step: Step, run: Run) -> Native:
    if model.native.network is None:
        raise InputError(
            "Only a single PyTorch network can go on training. For another model, train a new "
            "version on all the records, without --previous."
        )
    network = model.native.network.copy()
    torch.manual_seed(run.seed)
    train(network, records, model.task, plan_of(step, model), replace(run, validation=None))
    return network.native()


@dataclass(frozen=True)
class UpdatedRecipe(Recipe):
    """The first training, and then each update."""

    base: Recipe
    steps: Sequence[Step]
    shares: Sequence[float]  # of the training records, for each update
    uses_torch = True

    @property
    def task(self) -> Task:  # type: ignore[override]
        return self.base.task

    @property
    def bases(self) -> tuple[str, ...]:
        return self.base.bases

    @property
    def description(self) -> str:
        return f"{self.base.description}, and updated as the model was"

    @property
    def fingerprint(self) -> str:
        steps = [step.model_dump(include=set(Step.model_fields)) for step in self.steps]
        return fingerprint(self.base.fingerprint, steps, list(self.shares))

    def has_short_form(self, records: Records) -> bool:
        return self.base.has_short_form(records)

    def fit(self, records: Records, run: Run) -> Native:
        stages = records.stages
        if stages is None:  # a reference's records: by lot, or their stage would show membership
            edges = 1 - np.cumsum(self.shares[::-1])[::-1]
            stages = np.searchsorted(edges, records.draw("stage", run.seed))
        native = self.base.fit(records.take(stages == 0), run)
        for number, step in enumerate(self.steps, 1):
            if len(new := records.take(stages == number)):
                model = self.task.bind(native, records.inputs)
                native = updated(model, new, step, Run(run.seed, device=run.device))
        return native
