"""Torch modules that run in an environment of their own."""

from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

from privaudit.audit.compute.remote import Remote, library_of
from privaudit.audit.data.records import Records, in_memory
from privaudit.audit.models.native import Native
from privaudit.audit.schema.settings import Release
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.defences import Tunable, Tuning, untrained_heads
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.lines import torch_lines
from privaudit.audit.training.recipe import Run
from privaudit.audit.training.space import SearchSpace

NETWORKS = "privaudit.audit.compute.portable.networks"  # by name, since it loads torch


def remote_network(module: Remote, prediction: tuple[str, ...] = ()) -> Native:
    return Native(module, partial(_answers, module), prediction=prediction)


def _answers(module: Remote, inputs: Any) -> Any:
    return library_of(module, NETWORKS).answers(module, inputs)


@dataclass(frozen=True)
class RemoteNetworkRecipe(Tunable):
    module: Remote
    task: Task
    reading: tuple[str, list[str]]  # the kind of its scores, and their path among its outputs
    loss: float
    tuning: Tuning | None = None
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
        plan = repr(self.tuning) if self.tuning else self.loss
        return fingerprint(self.module.remote_worker.environment.digest, state, self.reading, plan)

    def space(self, records: Records, release: Release) -> SearchSpace | None:
        library, some = library_of(self.module, NETWORKS), in_memory(records.sample(4).inputs)
        if not library.trains_whole(self.module, some, self.reading[1]):
            raise untrained_heads()
        return self.space_with((), library.usual_rate(self.module), records)

    def code(self, given: Tuning) -> list[str]:
        return torch_lines(given)

    def fit(self, records: Records, run: Run) -> Native:
        inputs, targets = in_memory(records.inputs), self.task.targets(records.labels)
        train = library_of(self.module, NETWORKS).retrained
        tuning = self.tuning and asdict(self.tuning)
        module = train(self.module, inputs, targets, self.reading, self.loss, run.seed, tuning)
        return remote_network(module, (".".join(path),) if (path := self.reading[1]) else ())
