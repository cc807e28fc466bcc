"""A version that is to be verified, made to answer for the original's records."""

from dataclasses import dataclass, field, replace

import pandas as pd

from privaudit.audit.checks.unlearning.check import Candidate
from privaudit.audit.errors import InputError, described
from privaudit.audit.models.native import Native
from privaudit.audit.models.predictor import Predictor, bind_without, probe
from privaudit.audit.records import join_inputs
from privaudit.audit.result import ModelInfo, Setting
from privaudit.pipelines.layout import cast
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

    @property
    def candidate(self) -> Candidate:
        return candidate(self.model, self.removal)


def candidate(model: Predictor, removal: Removal | None) -> Candidate:
    return Candidate(model, removal.method, removal.parameters) if removal else Candidate(model)


def as_candidate(
    loaded: Loaded, lineage: Lineage | None, holdings: Holdings, label: int | None = None
) -> Predictor:
    """`label` is a class that it may lack."""
    native, parts = loaded.native, holdings.parts
    ours, theirs = (
        one.backbone and one.backbone.fingerprint for one in (loaded, holdings.opened.loaded)
    )
    if ours != theirs:
        raise InputError(
            "The two versions are not built on the same frozen backbone, so they cannot be "
            "compared."
        )
    if native.classes is None and lineage is not None and lineage.manifest.job.data.classes:
        native = native.renamed(tuple(lineage.manifest.job.data.classes))
    sample = join_inputs([probe(some.inputs) for some in (parts.held_out, parts.members) if some])
    if isinstance(sample, pd.DataFrame) and loaded.expected.columns:
        native = _with_its_columns(native, loaded.expected.columns, list(sample.columns))
    try:
        return bind_without(native, holdings.task, sample, label)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The new version cannot answer for the original's records ({described(error)}). Both "
            "must take the same inputs."
        ) from error


def _with_its_columns(native: Native, wanted: dict[str, str | None], given: list[str]) -> Native:
    if lacking := [name for name in wanted if name not in given]:
        raise InputError(
            f"The new version takes the column {lacking[0]!r}, which the original does not. Both "
            "must take the same inputs."
        )

    def call(inputs: pd.DataFrame) -> object:
        return native.call(pd.DataFrame({n: cast(inputs[n], kind) for n, kind in wanted.items()}))

    return replace(native, call=call)
