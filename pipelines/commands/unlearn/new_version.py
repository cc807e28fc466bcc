"""A version that is to be verified, made to answer for the original's records."""

from dataclasses import dataclass, field, replace

from privaudit.audit.checks.unlearning.check import Candidate
from privaudit.audit.schema.doubts import Doubt
from privaudit.audit.schema.result import ModelInfo, Setting
from privaudit.audit.tasks.predictor import Predictor
from privaudit.pipelines.dataset.alignment import bound_like
from privaudit.pipelines.dataset.training_set import TrainingSet
from privaudit.pipelines.registry import versions
from privaudit.pipelines.registry.loading import LoadedModel
from privaudit.pipelines.state.lineage import Lineage, Removal


@dataclass(frozen=True)
class NewVersion:
    version: versions.VersionRef
    info: ModelInfo
    model: Predictor
    removal: Removal | None  # if it was made by one of our methods
    run_id: str | None = None  # that made it just now
    facts: dict[str, Setting] = field(default_factory=dict)
    lineage: Lineage | None = None  # if it was not made just now, and is under our key
    doubts: tuple[Doubt, ...] = ()

    @property
    def candidate(self) -> Candidate:
        return replace(candidate(self.model, self.removal), doubts=self.doubts)


def candidate(model: Predictor, removal: Removal | None) -> Candidate:
    return Candidate(model, removal.method, removal.parameters) if removal else Candidate(model)


def as_candidate(
    loaded: LoadedModel,
    lineage: Lineage | None,
    training_set: TrainingSet,
    label: int | None = None,
) -> Predictor:
    """`label` is a class that it may lack."""
    return bound_like(
        loaded, lineage, training_set.opened.loaded, training_set.task, training_set.parts, label
    )
