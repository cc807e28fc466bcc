"""`audit`: from a model URI and data files to a result on that version."""

import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import mlflow

from privaudit.audit.attacks.table import select_attacks
from privaudit.audit.inference.context import Claims, Context
from privaudit.audit.run import run_audit
from privaudit.audit.schema.errors import InputError, MissingData, without_credentials
from privaudit.audit.schema.policy import Policy, select_checks
from privaudit.audit.schema.result import Previous, Result
from privaudit.audit.schema.tables import CHECKS
from privaudit.audit.tasks.inferring import declared_task
from privaudit.audit.tasks.task import Task
from privaudit.pipelines.commands.audit.charts import Charts
from privaudit.pipelines.commands.audit.earlier import change_of
from privaudit.pipelines.commands.audit.preflight import preflight
from privaudit.pipelines.config.documents import read_yaml
from privaudit.pipelines.config.job import Job
from privaudit.pipelines.config.request import Request
from privaudit.pipelines.data.preparation import only_searches
from privaudit.pipelines.dataset.dataset import LOADING, UPDATE, Dataset, read_dataset, read_shadow
from privaudit.pipelines.dataset.logged import LoggedData, is_on_record, logged_data
from privaudit.pipelines.output.audited import Audited
from privaudit.pipelines.output.files import output_folder
from privaudit.pipelines.output.mlflow import command, record
from privaudit.pipelines.output.private import best_texts, write_private
from privaudit.pipelines.output.stamps import STAMP, Stamp, digests_of
from privaudit.pipelines.registry import locations, tracking, versions
from privaudit.pipelines.registry.answers_only import (
    Answering,
    answering,
    name_of,
    open_answering,
    unless_given_up,
)
from privaudit.pipelines.registry.bundled import bundled_data
from privaudit.pipelines.registry.dataset_inputs import inputs_digest, inputs_of
from privaudit.pipelines.registry.latest import latest_result, tag_with_latest
from privaudit.pipelines.registry.model_version import ModelVersion, open_version
from privaudit.pipelines.registry.shipped import models_in
from privaudit.pipelines.registry.tags import AUDITED_TAG, DIGEST_TAG, RUN_TAG
from privaudit.pipelines.registry.versions import VersionRef
from privaudit.pipelines.state.environments import Environments
from privaudit.pipelines.state.pseudonyms import Key
from privaudit.pipelines.state.workspace import Workspace

Announce = Callable[[str], None]  # says what must be known before the audit goes on
log = logging.getLogger("privaudit")


def audit(request: Request, workspace: Workspace, announce: Announce = log.warning) -> Audited:
    job, settings, store = request.job, request.job.audit, workspace.store
    has_workers = workspace.executor.started_early
    workers = nullcontext(workspace) if has_workers else workspace.with_workers(settings)
    with store.scratch() as folder, workers as workspace:
        charts = Charts(workspace.executor)
        with preflight(request) as flight:
            policy, client = flight.policy, workspace.client
            remote = answering(request, policy)
            version = versions.resolve(client, name_of(remote) if remote else request.model)
            previous = job.update.previous and versions.resolve(client, job.update.previous)
            workspace.progress(LOADING, 0, 2)
            if remote is None:
                model = flight.model = _open(request, version, policy, folder / "model", workspace)
            else:
                flight.problems.settle()  # before any record is sent
                model = open_answering(remote, version, folder / "model", announce)
            with unless_given_up(remote):
                dataset, context, notes = _prepare(request, model, policy, folder, workspace)
            out = output_folder(job.out) if job.out and not flight.problems else None
        # What the audit is of, before it can change.
        listing = version.number and locations.listing(workspace.client, version.location)
        files = digests_of(job, dataset.data, store.key) if version.number else {}
        files = {k: one for k, one in files.items() if not one[0].is_relative_to(folder.resolve())}
        inputs = inputs_digest(version) if version.number and _lacks_data(job, model) else None
        with unless_given_up(remote):
            outcome = run_audit(replace(context, on_exhibits=charts.begin), model.info, notes)

        _describe(result := outcome.result, request, dataset, store.key)
        _compare(result, previous or _version_before(version), asked=bool(previous))
        private = write_private(outcome, context, request, store, out) if out else []
        result.cost.seconds = round(time.perf_counter() - request.started, 1)
        stamp = Stamp.of(result, job, listing or "", files, inputs)
        # The run is opened only now, so that a killed audit leaves none running. Tags come last.
        with tracking.run(workspace, f"audit {version}", "audit") as run:
            run.log_dict(dataset.validation.to_log(), tracking.VALIDATION_LOG)
            run.set_tags({"privaudit.model": without_credentials(version.uri)})
            if remote is not None:  # or the gate would read its result, to see whose it is
                run.set_tags({DIGEST_TAG: ""})
            report = record(run, result, out, charts.svg)
            if version.number is not None:
                run.client.log_text(run.id, stamp.model_dump_json(), STAMP)
                tag_with_latest(version, AUDITED_TAG, run, result)
        return Audited(result, report, private, best_texts(outcome.tables) if request.show else {})


def _open(
    request: Request, version: VersionRef, policy: Policy, folder: Path, workspace: Workspace
) -> ModelVersion:
    settings = request.job.audit
    asks = not only_searches(settings, policy)
    early = workspace.executor if asks else None  # a search trains nothing
    own = Environments.of(workspace, settings)
    return open_version(
        version, folder, settings.device, early, needs_answers=asks, environments=own
    )


def _prepare(
    request: Request, model: ModelVersion, policy: Policy, folder: Path, workspace: Workspace
) -> tuple[Dataset, Context, list[str]]:
    """Load the data, and note whatever had to be assumed."""
    job, settings, progress = request.job, request.job.audit, partial(workspace.progress, LOADING)
    checks = policy.asked(settings)
    asks = not only_searches(settings, policy)
    _check_options(request, declared_task(model.native))
    progress(1, 2)
    logged = _logged(request, model, folder / "data", needs_label=asks)
    job = job.model_copy(update={"data": logged.data})
    with tracking.logging_invalid_data(workspace, f"audit {model.version}", "audit"):
        more = {"asked": request.ask, UPDATE: job.update.records}
        dataset = read_dataset(model, job, workspace, more, needs_answers=asks)
    checked, searches = dataset.checked, {"stored_records", "model_file", "all"} & checks
    doubts = [doubt for doubt in model.doubts if searches or doubt.cause != "unexamined"]
    context = Context(
        dataset.target,
        checked.members,
        checked.non_members,
        settings=settings,
        policy=policy,
        claims=model.lineage.manifest.claims if model.lineage else Claims(),
        doubts=(*doubts, *logged.doubts, *checked.doubts),
        covered=checked.covered,
        covered_is_known=asks and is_on_record(dataset),
        asked=dataset.records.get("asked"),
        shadow=read_shadow(request.shadow_data),
        bundled=bundled_data(model.files),
        models_shipped=partial(models_in, model.files),
        **workspace.services,
    )
    if isinstance(model.native.model, Answering):
        context = replace(context, has_inside=False, waived=_waived(job))
    notes = [*filter(None, [policy.omission()]), *model.notes, *logged.notes, *checked.notes]
    if {"update", "all"} & checks and dataset.target.native.network is not None:
        context = replace(context, change=change_of(dataset, job, workspace, folder / "before"))
    if dataset.task.has_base:
        from privaudit.pipelines.commands.audit.language import with_text_inputs  # it loads torch

        context, said = with_text_inputs(context, model, job, folder / "others", workspace.key)
        notes += said
    # Last, since loading another version switches to that one's modules.
    context = replace(context, recipe=model.recipe(job, dataset.task))
    progress(2, 2)
    return dataset, context, [*notes, *dataset.notes]


def _lacks_data(job: Job, model: ModelVersion) -> bool:
    return not (job.data.members or job.data.path or model.lineage)


def _logged(request: Request, model: ModelVersion, folder: Path, needs_label: bool) -> LoggedData:
    """The job's data, filled in from MLflow's dataset inputs if nothing else names any."""
    data, task = request.job.data, declared_task(model.native)
    if not _lacks_data(request.job, model) or isinstance(model.native.model, Answering):
        return LoggedData(data)
    if not task.needs_members and not inputs_of(model.version, model.files):
        return LoggedData(data)
    needs_label &= task.needs_labels
    try:
        return logged_data(model, data, folder, request.fetch_from, needs_label=needs_label)
    except MissingData as error:
        if task.needs_members:
            raise
        return LoggedData(data, [str(error)])


def _waived(job: Job) -> tuple[str, ...]:
    """The default checks of a model's files, less those that the user has asked for by name."""
    written = read_yaml(job.policy, "policy file").get("checks") if job.policy else None
    named = select_checks([*(job.audit.checks or ()), *(written or ())])
    return tuple(name for name, one in CHECKS.items() if one.follows_files and name not in named)


def _describe(result: Result, request: Request, dataset: Dataset, key: Key) -> None:
    """Complete the provenance, with nothing that names a person or opens a server."""
    provenance, model, target = result.provenance, dataset.model, dataset.target
    words = request.words or ["audit", request.model]
    provenance.command = command(words, {request.model: model.version})
    provenance.data_digest = key.digest(provenance.data_digest or "")
    for name in provenance.settings.keys() & {"base", "compare"}:
        provenance.settings[name] = without_credentials(str(provenance.settings[name]))
    read_as = f"{model.flavor}, {'labels only' if target.labels_only else target.output}"
    provenance.facts |= {
        "MLflow": mlflow.__version__,
        "Model read as": target.task.description or read_as,
        "Members": dataset.checked.assurance.value,
    }
    provenance.facts |= model.facts


def _check_options(request: Request, task: type[Task]) -> None:
    settings, data = request.job.audit, request.job.data
    select_attacks(settings.attacks or [], task)
    theirs = {
        "--texts": request.texts,
        "--show": request.show,
        "--corpus": data.corpus,
        "--prompts": data.prompts,
        "--base": settings.base,
        "--compare": settings.compare,
    }
    if not task.has_base and (given := [name for name, value in theirs.items() if value]):
        raise InputError(
            f"{given[0]} is for a causal language model, and this is none. Leave it out."
        )


def _version_before(version: VersionRef) -> VersionRef | None:
    if version.number is None:
        return None
    every = versions.all_versions(version.client, version.name)
    audited = [int(one.version) for one in every if RUN_TAG in one.tags]
    if not (earlier := [number for number in audited if number < int(version.number)]):
        return None
    return versions.resolve(version.client, f"models:/{version.name}/{max(earlier)}")


def _compare(result: Result, other: VersionRef | None, *, asked: bool) -> None:
    """Set an earlier audit's figures beside these, unless other data or settings would mislead."""
    if other is None:
        return
    earlier, now = latest_result(other), result.provenance
    then = earlier.provenance if earlier else None
    if earlier and then and (then.data_digest, then.settings) == (now.data_digest, now.settings):
        metrics = {finding.check: finding.metrics for finding in earlier.findings}
        result.previous = Previous(name=str(other), verdict=earlier.verdict, metrics=metrics)
    elif asked:
        result.warnings.append(
            f"{other} is not shown beside this one: it has no audit with the same data and "
            "settings."
        )
