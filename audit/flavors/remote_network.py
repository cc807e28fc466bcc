"""Torch modules that run in an environment of their own."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from privaudit.audit.compute.remote import Remote, library_of
from privaudit.audit.data.records import Records, in_memory
from privaudit.audit.models.native import Native
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.recipe import Recipe, Run

NETWORKS = "privaudit.audit.compute.portable.networks"  # by name, since it loads torch


def remote_network(module: Remote, prediction: tuple[str, ...] = ()) -> Native:
    return Native(module, partial(_answers, module), prediction=prediction)


def _answers(module: Remote, inputs: Any) -> Any:
    return library_of(module, NETWORKS).answers(module, inputs)


@dataclass(frozen=True)
class RemoteNetworkRecipe(Recipe):
    module: Remote
    task: Task
    reading: tuple[str, list[str]]  # the kind of its scores, and their path among its outputs
    loss: float
    is_guess = True
    description = "the target's own architecture, trained from new weights"

    @classmethod
    def of(cls, target: Predictor, members: Records) -> "RemoteNetworkRecipe | None":
        module, names, task = target.native.model, target.native.prediction, target.task
        if target.labels_only or len(names) > 1:
            return None
        reading, some = (target.output, names[0].split(".") if names else []), members.sample(2000)
        measure = library_of(module, NETWORKS).mean_loss
        try:
            loss = measure(module, in_memory(some.inputs), task.targets(some.labels), reading)
        except (RuntimeError, LookupError, AttributeError):  # it is no plain head for this task
            return None
        return cls(module, task, reading, float(f"{loss:.2g}"))

    @cached_property
    def fingerprint(self) -> str:
        state = library_of(self.module, NETWORKS).description_of(self.module)
        return fingerprint(
            self.module.remote_worker.environment.digest, state, self.reading, self.loss
        )

    def fit(self, records: Records, run: Run) -> Native:
        inputs, targets = in_memory(records.inputs), self.task.targets(records.labels)
        train = library_of(self.module, NETWORKS).retrained
        module = train(self.module, inputs, targets, self.reading, self.loss, run.seed)
        return remote_network(module, (".".join(path),) if (path := self.reading[1]) else ())
