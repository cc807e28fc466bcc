"""What an audit was of, noted on its run, so that a scan can tell whether it still holds."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from privaudit.audit.schema.options import paths_of
from privaudit.audit.schema.part import Part
from privaudit.audit.schema.policy import Policy
from privaudit.audit.schema.result import Result
from privaudit.audit.schema.scan import ScanRow
from privaudit.audit.schema.tables import FILES_CHECK, TaskName
from privaudit.pipelines.config.job import Data, Job
from privaudit.pipelines.config.recipes import files_of_recipe
from privaudit.pipelines.data.readers.digests import is_there, source_digest
from privaudit.pipelines.state.pseudonyms import Key

STAMP = "stamp.json"
PERSONAL = "update"  # the role of a file that may be of one person, and bear her name


class Stamp(Part):
    schema_version: Literal[1] = Field(default=1, alias="schema")
    row: ScanRow  # the result in brief
    weights: str | None
    listing: str  # of the model's files, which is quicker to compare than they are
    files: dict[str, tuple[Path, str]]  # by role, with the digest
    job: str
    limits: str
    every: bool  # all checks were asked for
    task: TaskName | None = None
    inputs: str | None = None  # a digest of MLflow's dataset inputs, if the data came from them
    lacked_environment: bool = False  # the model could not run under its own libraries
    is_outdated: bool = Field(default=False, exclude=True)  # the gate no longer trusts its release

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, stored: dict[str, Any]) -> dict[str, Any]:
        """Read a stamp of release 0.2.0: it had flags for two tasks, and repeated the checks."""
        stored["is_outdated"] = stored.pop("checks", None) is not None
        flags = {"language": stored.pop("language", False), "nodes": stored.pop("graph", False)}
        return {"task": next(filter(flags.get, flags), None), **stored}

    @classmethod
    def of(
        cls,
        result: Result,
        job: Job,
        listing: str,
        files: dict[str, tuple[Path, str]],
        inputs: str | None = None,
    ) -> Self:
        return cls(
            row=ScanRow.of(result),
            weights=result.model.digest,
            listing=listing,
            files=files,
            job=_of_job(job),
            limits=_of_limits(result.policy),
            every="all" in (job.audit.checks or ()),
            task=result.task,
            inputs=inputs,
            lacked_environment=any(
                "environment" in (one.causes or ()) for one in result.findings if not one.advisory
            ),
        )

    def row_for(self, job: Job, policy: Policy) -> ScanRow:
        """Its row under that job's release. What is measured does not depend on the release."""
        are_files_asked = FILES_CHECK in policy.asked(job.audit, self.task)
        return self.row.releasing("files" if are_files_asked else "answers")

    def covers(
        self, job: Job, policy: Policy, digest: Callable[[Path], str | None], key: Key
    ) -> bool:
        """Whether the audit holds for a job. If that names no data, the audit's files count."""
        wanted = policy.asked(job.audit, self.task)
        done = {one.check for one in self.row.lines if not one.optional}
        own = {role: path for role, (path, _) in self.files.items() if role != PERSONAL}
        return (
            wanted <= {*done, *["all"] * self.every}
            and not self.is_outdated
            and (not self.lacked_environment or job.audit.env_manager == "local")
            and self.limits == _of_limits(policy)
            and (not job.data.model_fields_set or self.job == _of_job(job))
            and all(
                role in self.files
                and _noted(role, p, digest(p) or "", key)[1] == self.files[role][1]
                for role, p in (own | files_of(job)).items()
            )
        )


def digests_of(job: Job, data: Data, key: Key) -> dict[str, tuple[Path, str]]:
    """Each file's path and digest, by role. `data` is the job's, laid over the lineage's."""
    return {
        role: _noted(role, path, source_digest(path), key)
        for role, path in files_of(job.model_copy(update={"data": data})).items()
        if is_there(path)
    }


def _noted(role: str, path: Path, digest: str, key: Key) -> tuple[Path, str]:
    if role == PERSONAL:
        return Path(), key.digest(digest)
    return path.resolve() if path.exists() else path, digest


def files_of(job: Job) -> dict[str, Path]:
    found = paths_of(job.data)
    found |= {f"update {n}": one.records for n, one in enumerate(job.data.updates, 1)}
    found[PERSONAL] = job.update.records
    if job.model is not None and job.model.recipe is not None:
        found["recipe"] = recipe = Path(job.model.recipe.rpartition(":")[0])
        found |= {f"recipe {n}": path for n, path in enumerate(files_of_recipe(recipe)[1:], 1)}
    return {role: path for role, path in found.items() if path is not None}


def _of_job(job: Job) -> str:
    """Digest a job's settings, without paths, which differ from one checkout to the next."""
    settings = job.audit.that_shape_the_result()
    settings.pop("checks", None)
    data = job.data.model_dump(exclude={*paths_of(job.data), "updates"}, exclude_defaults=True)
    spec = job.model
    model = spec and (spec.kind, spec.params, (spec.recipe or "").rpartition(":")[2])
    return _digest((data, settings, model))


def _of_limits(policy: Policy) -> str:
    return _digest(policy.in_full().model_dump(exclude={"checks", "release"}))


def _digest(thing: object) -> str:
    return hashlib.sha256(repr(thing).encode()).hexdigest()[:32]
