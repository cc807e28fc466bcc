"""`audit`: from a model URI and data files to a result on that version."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import mlflow

from privaudit.audit.attacks.table import select_attacks
from privaudit.audit.inference.context import Claims, Context
from privaudit.audit.run import run_audit
from privaudit.audit.schema.errors import InputError, without_credentials
from privaudit.audit.schema.policy import Policy, select_checks
from privaudit.audit.schema.result import Previous, Result
from privaudit.audit.tasks.inferring import declared_task
from privaudit.audit.tasks.task import Task
from privaudit.pipelines.commands.audit.earlier import change_of
from privaudit.pipelines.config.policies import read_policy
from privaudit.pipelines.config.request import Request
from privaudit.pipelines.data.preparation import only_searches
from privaudit.pipelines.dataset.dataset import LOADING, UPDATE, Dataset, read_dataset, read_shadow
from privaudit.pipelines.output.audited import Audited
from privaudit.pipelines.output.files import output_folder
from privaudit.pipelines.output.mlflow import command, record
from privaudit.pipelines.output.private import best_texts, write_private
from privaudit.pipelines.output.stamps import STAMP, Stamp, digests_of
from privaudit.pipelines.registry import locations, tracking, versions
from privaudit.pipelines.registry.bundled import bundled_data
from privaudit.pipelines.registry.latest import latest_result, tag_with_latest
from privaudit.pipelines.registry.model_version import open_version
from privaudit.pipelines.registry.tags import AUDITED_TAG, RUN_TAG
from privaudit.pipelines.registry.versions import VersionRef
from privaudit.pipelines.state.pseudonyms import Key
from privaudit.pipelines.state.workspace import Workspace


def audit(request: Request, workspace: Workspace) -> Audited:
    job, settings, store = request.job, request.job.audit, workspace.store
    policy = read_policy(job.policy)
    select_checks(settings.checks or ())
    if (request.scores or request.ask or request.texts or request.reconstructions) and not job.out:
        raise InputError(
            "--scores, --ask, --texts and --reconstructions write private files. Say where, with "
            "--out."
        )
    version = versions.resolve(workspace.client, request.model)
    previous = job.update.previous and versions.resolve(workspace.client, job.update.previous)

    with store.scratch() as folder, workspace.with_workers(settings) as workspace:
        dataset, context, notes = _prepare(request, version, policy, folder, workspace)
        # What the audit is of, before it can change.
        listing = version.number and locations.listing(workspace.client, version.location)
        files = digests_of(job, dataset.data, store.key) if version.number else {}
        out = job.out and output_folder(job.out)
        outcome = run_audit(context, dataset.model.info, notes)

        _describe(result := outcome.result, request, dataset, store.key)
        _compare(result, previous or _version_before(version), asked=bool(previous))
        private = write_private(outcome, context, request, store, out) if out else []
        result.cost.seconds = round(time.perf_counter() - request.started, 1)
        stamp = Stamp.of(result, job, listing or "", files)
        # The run is opened only now, so that a killed audit leaves none running. Tags come last.
        with tracking.run(workspace, f"audit {version}", "audit") as run:
            run.log_dict(dataset.validation.to_log(), tracking.VALIDATION_LOG)
            run.set_tags({"privaudit.model": without_credentials(version.uri)})
            report = record(run, result, out)
            if version.number is not None:
                run.client.log_text(run.id, stamp.model_dump_json(), STAMP)
                tag_with_latest(version, AUDITED_TAG, run, result)
        return Audited(result, report, private, best_texts(outcome.tables) if request.show else {})


def _prepare(
    request: Request, version: VersionRef, policy: Policy, folder: Path, workspace: Workspace
) -> tuple[Dataset, Context, list[str]]:
    """Load the model and the data, and note whatever had to be assumed."""
    job, settings, progress = request.job, request.job.audit, partial(workspace.progress, LOADING)
    checks = set(select_checks(settings.checks or policy.checks))
    asks = not only_searches(settings, policy)
    progress(0, 2)
    early = workspace.executor if asks else None  # a search trains nothing
    model = open_version(version, folder / "model", settings.device, early, needs_answers=asks)
    _check_options(request, declared_task(model.native))
    progress(1, 2)
    with tracking.logging_invalid_data(workspace, f"audit {version}", "audit"):
        more = {"asked": request.ask, UPDATE: job.update.records}
        dataset = read_dataset(model, job, workspace, more, needs_answers=asks)
    checked, searches = dataset.checked, {"stored_records", "all"} & checks
    doubts = [doubt for doubt in model.doubts if searches or doubt.cause != "unexamined"]
    context = Context(
        dataset.target,
        checked.members,
        checked.non_members,
        settings=settings,
        policy=policy,
        claims=model.lineage.manifest.claims if model.lineage else Claims(),
        doubts=(*doubts, *checked.doubts),
        covered=checked.covered,
        asked=dataset.records.get("asked"),
        shadow=read_shadow(request.shadow_data),
        bundled=bundled_data(model.files),
        **workspace.services,
    )
    notes = [*filter(None, [policy.omission()]), *model.notes, *checked.notes]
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
    if model.differences:
        provenance.facts["Logged under"] = ", ".join(map(str, model.differences))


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
