"""A version that is to be verified, made to answer for the original's records."""

from dataclasses import dataclass, field, replace

from privaudit.audit.checks.unlearning.check import Candidate
from privaudit.audit.doubts import Doubt
from privaudit.audit.models.predictor import Predictor
from privaudit.audit.result import ModelInfo, Setting
from privaudit.pipelines.comparing import bound_like
from privaudit.pipelines.lineage import Lineage, Removal
from privaudit.pipelines.registry import versions
from privaudit.pipelines.registry.loading import Loaded
from privaudit.pipelines.unlearning.holdings import Holdings


@dataclass(frozen=True)
class Made:
    version: versions.Version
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
    loaded: Loaded, lineage: Lineage | None, holdings: Holdings, label: int | None = None
) -> Predictor:
    """`label` is a class that it may lack."""
    return bound_like(loaded, lineage, holdings.opened.loaded, holdings.task, holdings.parts, label)
