"""Models of which only the answers are to be had: from an endpoint, or in columns of the files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from privaudit.audit.models.native import Native
from privaudit.audit.models.recorded import RecordedScores
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.options import listed
from privaudit.audit.schema.policy import Policy
from privaudit.audit.schema.result import ModelInfo
from privaudit.pipelines.config.request import Request
from privaudit.pipelines.data.columns import Expected
from privaudit.pipelines.data.preparation import only_searches
from privaudit.pipelines.registry.endpoint import ADDRESS, Endpoint
from privaudit.pipelines.registry.model_version import ModelVersion
from privaudit.pipelines.registry.versions import VersionRef

COLUMNS = "columns:"
NO_FILES = (
    "Only the model's answers were examined. Its files were not, and may hold training records. "
    "This audit counts for no version of the registry."
)
DECLARED = "The scores are as declared: nothing shows that the model which is served gave them."

Answering = Endpoint | RecordedScores


def answering(request: Request, policy: Policy) -> Answering | None:
    """What answers in place of the request's model, if that is none which can be loaded."""
    if not (ADDRESS.fullmatch(request.model) or request.model.startswith(COLUMNS)):
        return None
    if only_searches(request.job.audit, policy):
        raise InputError("stored_records needs the model's files. Give its version or its folder.")
    if ADDRESS.fullmatch(request.model):
        return Endpoint(request.model, request.batch_size, request.request_timeout)
    if not (names := listed(request.model.removeprefix(COLUMNS))) or len({*names}) < len(names):
        raise InputError(f"Name each column of scores once, as {COLUMNS}p_no,p_yes.")
    return RecordedScores(tuple(names))


def name_of(model: Answering) -> str:
    return model.name if isinstance(model, Endpoint) else COLUMNS + ",".join(model.columns)


@contextmanager
def unless_given_up(model: Answering | None) -> Iterator[None]:
    """End with an endpoint's own failure, whoever has caught or reworded it on the way."""
    try:
        yield
    finally:
        if isinstance(model, Endpoint) and model.failure is not None:
            raise model.failure from None


def open_answering(
    model: Answering, version: VersionRef, folder: Path, announce: Callable[[str], None]
) -> ModelVersion:
    """Open it as a version whose folder is empty, and which has no digest for the gate to find."""
    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(model, Endpoint):
        how = "" if model.is_encrypted else ", unencrypted"
        announce(
            f"Records leave this process: the features of members and non-members, and changed "
            f"copies of them, will be sent to {model.name}{how}."
        )
        expected, flavor, notes = model.expected(), "an endpoint", [NO_FILES]
    else:
        expected, flavor, notes = Expected(), "scores in columns", [NO_FILES, DECLARED]
    return ModelVersion(
        Native(model, model),
        expected,
        flavor,
        folder,
        version=version,
        info=ModelInfo(name=version.name),
        lineage=None,
        notes=notes,
        files=folder,
        doubts=[],
    )
