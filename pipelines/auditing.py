"""`audit`: from a model URI and data files to a result on that version."""

import shlex
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import mlflow
from mlflow.environment_variables import MLFLOW_ALLOW_MODEL_CODE_EXECUTION
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from privaudit.audit.checks.membership.attacks.table import select_attacks
from privaudit.audit.checks.membership.plan import REFERENCES
from privaudit.audit.checks.membership.references import start_workers
from privaudit.audit.checks.table import select_checks
from privaudit.audit.context import Claims, Context, Progress, quiet
from privaudit.audit.errors import InputError
from privaudit.audit.labels import Task
from privaudit.audit.records import join
from privaudit.audit.result import ModelInfo, Previous, Result
from privaudit.audit.run import run_audit
from privaudit.audit.training.executor import Executor
from privaudit.audit.training.kinds import recipe_for
from privaudit.audit.training.recipe import Recipe
from privaudit.pipelines.audit_data import read_sets, read_shadow
from privaudit.pipelines.job import Job, read_policy
from privaudit.pipelines.lineage import Lineage
from privaudit.pipelines.recipes import load_recipe
from privaudit.pipelines.registry import tracking, versions
from privaudit.pipelines.registry.loading import Loaded, load
from privaudit.pipelines.results import REPORT, RESULT, output_folder, write_files
from privaudit.pipelines.store import Store
from privaudit.pipelines.validation import Validation

REPORTS_OF_REMOTE_STORES = Path("privaudit-reports")


@dataclass(frozen=True)
class Request:
    model: str
    job: Job = field(default_factory=Job)  # a job file, with the options laid over it
    previous: str | None = None
    scores: bool = False
    ask: Path | None = None
    shadow_data: Path | None = None
    fresh: bool = False
    words: Sequence[str] = ()  # the command as typed, after "privaudit"
    started: float = field(default_factory=time.perf_counter)


@dataclass(frozen=True)
class Audited:
    result: Result
    report: Path
    private_files: list[Path]


def audit(request: Request, progress: Progress = quiet) -> Audited:
    job, settings = request.job, request.job.audit
    policy, store = read_policy(job.policy), Store(reuse=not request.fresh)
    select_checks(settings.checks or [])
    select_attacks(settings.attacks or [])
    if (request.scores or request.ask) and job.out is None:
        raise InputError("--scores and --ask write private files. Say where, with --out.")
    version = versions.resolve(request.model)
    previous = versions.resolve(request.previous) if request.previous else None

    with tempfile.TemporaryDirectory() as folder, Executor(settings.workers) as executor:
        progress("Loading the model and the data", 0, 2)
        files = versions.download(version, Path(folder) / "model")
        start_workers(
            executor, REFERENCES, torch="pytorch:" in (files / "MLmodel").read_text("utf-8")
        )
        info = ModelInfo(name=version.name, version=version.number, digest=versions.digest(files))
        loaded, lineage = load(files, settings.device), versions.fetch_lineage(version)
        notes = []
        if lineage is not None and lineage.manifest.model_digest != info.digest:
            notes.append(
                "The version's files changed after training, so its lineage and recipe were not "
                "used."
            )
            lineage = None
        progress("Loading the model and the data", 1, 2)
        with tracking.logging_invalid_data(f"audit {version}", "audit"):
            sets = read_sets(loaded, job, lineage, request.ask, store.key)
        context = Context(
            sets.target,
            sets.checked.members,
            sets.checked.non_members,
            recipe=_recipe(job, lineage, loaded, sets.target.task),
            settings=settings,
            policy=policy,
            claims=lineage.manifest.claims if lineage else Claims(),
            doubts=tuple(sets.checked.doubts),
            asked=sets.asked,
            shadow=read_shadow(request.shadow_data),
            cache=store,
            executor=executor,
            progress=progress,
        )
        out = job.out and output_folder(job.out)
        progress("Loading the model and the data", 2, 2)
        result = run_audit(context, info, [*notes, *sets.notes])

        result.provenance.command = _command(request, version)
        result.provenance.data_digest = store.key.digest(result.provenance.data_digest or "")
        answers = "labels only" if sets.target.labels_only else sets.target.output
        result.provenance.facts |= {
            "MLflow": mlflow.__version__,
            "Model read as": f"{loaded.flavor}, {answers}",
            "Members": sets.checked.standing,
        }
        _compare(result, previous or _version_before(version), asked=previous is not None)
        private = _write_private(request, context, store, out)
        if (request.scores or request.ask) and not private:
            result.warnings.append(
                "No private file was written, because no attack scored every record."
            )
        result.cost.seconds = round(time.perf_counter() - request.started, 1)
        return Audited(
            result, _record(result, version, sets.validation, Path(folder), out), private
        )


def _recipe(job: Job, lineage: Lineage | None, loaded: Loaded, task: Task) -> Recipe | None:
    """The user's, or else the logged one."""
    spec = job.model
    if spec is not None and spec.recipe is not None:
        return load_recipe(spec.recipe).recipe(task)
    if lineage is not None and spec in (None, lineage.manifest.job.model):
        spec = lineage.manifest.references
    if spec is None:
        return None
    if spec.recipe is None:
        parameters = spec.params if spec.network is None else spec.network.model_dump()
        return recipe_for(str(spec.kind), parameters, task)
    if not MLFLOW_ALLOW_MODEL_CODE_EXECUTION.get():  # a logged recipe is code from the registry too
        return None
    return load_recipe(str(loaded.code / spec.recipe)).recipe(task)


def _command(request: Request, version: versions.Version) -> str:
    """With the version in place of an alias, which may later point elsewhere."""
    typed = request.words or ["audit", request.model]
    words = [version.uri if word == request.model else word for word in typed]
    return tracking.without_credentials(shlex.join(["privaudit", *words]))


def _version_before(version: versions.Version) -> versions.Version | None:
    if version.number is None:
        return None
    audited = (
        int(found.version)
        for found in versions.all_versions(version.name)
        if versions.RUN_TAG in found.tags
    )
    number = max((number for number in audited if number < int(version.number)), default=None)
    return None if number is None else versions.resolve(f"models:/{version.name}/{number}")


def _compare(result: Result, other: versions.Version | None, *, asked: bool) -> None:
    """Figures from other data or other settings would invite a false comparison."""
    if other is None:
        return
    earlier = versions.latest_audit(other)
    fields = {"data_digest", "settings"}
    if earlier is not None and earlier.provenance.model_dump(
        include=fields
    ) == result.provenance.model_dump(include=fields):
        metrics = {finding.check: finding.metrics for finding in earlier.findings}
        result.previous = Previous(name=str(other), verdict=earlier.verdict, metrics=metrics)
    elif asked:
        result.warnings.append(
            f"{other} is not shown beside this one: it has no audit with the same data and "
            "settings."
        )


def _write_private(
    request: Request, context: Context, store: Store, out: Path | None
) -> list[Path]:
    seen = {
        "scores": request.scores and join([context.members, context.non_members]),
        "answers": context.asked,
    }
    written = []
    for name, records in seen.items():
        if out is not None and records and name in context.private:
            store.write_private(out / f"{name}.csv", context.private[name], records)
            written.append(out / f"{name}.csv")
    return written


def _record(
    result: Result,
    version: versions.Version,
    validation: Validation,
    scratch: Path,
    out: Path | None,
) -> Path:
    """The run is opened only now, so that a killed audit leaves none running. Tags come last."""
    with tracking.run(f"audit {version}", "audit") as run_id:
        result.run_id = run_id
        write_files(result, scratch)
        mlflow.log_dict(validation.to_log(), "validation.json")
        mlflow.set_tag("privaudit.model", tracking.without_credentials(version.uri))
        tracking.log_result(result, run_id)
        for name in (RESULT, REPORT):
            mlflow.log_artifact(str(scratch / name))
        artifacts = mlflow.get_artifact_uri()
        if version.number is not None:
            mlflow.set_tag(versions.AUDITED_TAG, version.key)
            version.set_tag(versions.RUN_TAG, run_id)
            version.set_tag(versions.VERDICT_TAG, result.verdict)
    if out is None and is_local_uri(artifacts):
        return Path(local_file_uri_to_path(artifacts)) / REPORT
    out = out or output_folder(REPORTS_OF_REMOTE_STORES / run_id)
    for name in (RESULT, REPORT):
        shutil.copyfile(scratch / name, out / name)
    return out / REPORT
