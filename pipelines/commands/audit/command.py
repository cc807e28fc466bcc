"""`audit`: from a model URI and data files to a result on that version."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import mlflow
import numpy as np

from privaudit.audit.attacks.table import select_attacks, select_text_attacks
from privaudit.audit.compute.executor import executor_for
from privaudit.audit.compute.progress import Progress, quiet
from privaudit.audit.data.records import Records
from privaudit.audit.inference.context import Claims, Context
from privaudit.audit.run import run_audit
from privaudit.audit.schema.errors import InputError, without_credentials
from privaudit.audit.schema.policy import select_checks
from privaudit.audit.schema.result import GRAPH, LANGUAGE, Previous, Result
from privaudit.audit.tasks.predictor import Predictor
from privaudit.pipelines.commands.train.update import UPDATE, change_of
from privaudit.pipelines.config.job import Job, read_policy
from privaudit.pipelines.data.preparation import only_searches
from privaudit.pipelines.data.readers.data_file import DataFile
from privaudit.pipelines.data.validation import Validation
from privaudit.pipelines.dataset.dataset import read_dataset, read_shadow
from privaudit.pipelines.output.files import output_folder
from privaudit.pipelines.output.mlflow import command, record
from privaudit.pipelines.output.private import write_grids, write_tables
from privaudit.pipelines.output.stamps import STAMP, Stamp, digests_of
from privaudit.pipelines.registry import locations, tracking, versions
from privaudit.pipelines.registry.bundled import bundled_data
from privaudit.pipelines.registry.erased import read_register
from privaudit.pipelines.registry.model_version import open_version
from privaudit.pipelines.state.people import erased_in
from privaudit.pipelines.state.store import Store


@dataclass(frozen=True)
class Request:
    model: str
    job: Job = field(default_factory=Job)  # a job file, with the options laid over it
    scores: bool = False
    ask: Path | None = None
    shadow_data: Path | None = None
    fresh: bool = False
    texts: bool = False
    show: bool = False
    reconstructions: bool = False
    words: Sequence[str] = ()  # the command as typed, after "privaudit"
    started: float = field(default_factory=time.perf_counter)


@dataclass(frozen=True)
class Audited:
    result: Result
    report: Path
    private_files: list[Path]
    texts: dict[str, list[str]] = field(default_factory=dict)  # extracted, if they are to be shown


def audit(request: Request, progress: Progress = quiet) -> Audited:
    job, settings = request.job, request.job.audit
    policy, store = read_policy(job.policy), Store(reuse=not request.fresh)
    checks = select_checks(settings.checks or policy.checks)
    if (request.scores or request.ask or request.texts or request.reconstructions) and not job.out:
        raise InputError(
            "--scores, --ask, --texts and --reconstructions write private files. Say where, with "
            "--out."
        )
    version = versions.resolve(request.model)
    previous = versions.resolve(job.update.previous) if job.update.previous else None

    erased = read_register(store)

    def not_erased(file: DataFile, records: Records) -> np.ndarray:
        return ~erased_in(erased, file, records, version.name, store.key)

    with store.scratch() as folder, executor_for(settings) as executor:
        progress("Loading the model and the data", 0, 2)
        asks = not only_searches(settings, policy)
        early = executor if asks else None  # a search trains nothing
        opened = open_version(version, folder / "model", settings.device, early, needs_answers=asks)
        lineage, refine = opened.lineage, partial(opened.refined, store=store, progress=progress)
        is_language = opened.loaded.native.language is not None
        _check_options(request, is_language)
        progress("Loading the model and the data", 1, 2)
        with tracking.logging_invalid_data(f"audit {version}", "audit"):
            more_files = {"asked": request.ask, UPDATE: job.update.records}
            sets = read_dataset(
                opened.loaded, job, lineage, refine, not_erased, more_files, needs_answers=asks
            )
        listing = version.number and locations.listing(
            locations.of_version(version.name, version.number)
        )
        files = digests_of(job, sets.data, store.key)
        checked = sets.checked(lineage, store.key)
        searches = {"stored_records", "all"} & {*checks}
        doubts = [doubt for doubt in opened.doubts if searches or doubt.cause != "unexamined"]
        context = Context(
            sets.target,
            checked.members,
            checked.non_members,
            settings=settings,
            policy=policy,
            claims=lineage.manifest.claims if lineage else Claims(),
            doubts=(*doubts, *checked.doubts),
            covered=checked.covered,
            asked=sets.prepared.records.get("asked"),
            shadow=read_shadow(request.shadow_data),
            bundled=bundled_data(opened.files),
            cache=store,
            executor=executor,
            progress=progress,
        )
        out = job.out and output_folder(job.out)
        notes = [*filter(None, [policy.omission()]), *opened.notes, *checked.notes]
        if {"update", "all"} & {*checks} and sets.target.native.network is not None:
            context = replace(
                context, change=change_of(opened, sets, job, store, folder / "before")
            )
        if is_language:
            from privaudit.pipelines.commands.audit import language  # it loads torch

            context, more = language.with_text_inputs(
                context, opened, job, folder / "others", store.key
            )
            notes += more
        # Last, since loading another version switches to that one's modules.
        context = replace(context, recipe=opened.recipe(job, sets.target.task))
        progress("Loading the model and the data", 2, 2)
        result = run_audit(context, opened.info, [*notes, *sets.prepared.notes])
        words = request.words or ["audit", request.model]
        result.provenance.command = command(words, {request.model: version})
        result.provenance.data_digest = store.key.digest(result.provenance.data_digest or "")
        for name in result.provenance.settings.keys() & {"base", "compare"}:
            result.provenance.settings[name] = without_credentials(
                str(result.provenance.settings[name])
            )
        result.provenance.facts |= {
            "MLflow": mlflow.__version__,
            "Model read as": _read_as(sets.target, opened.loaded.flavor),
            "Members": checked.standing,
        }
        if differences := opened.loaded.differences:
            result.provenance.facts["Logged under"] = ", ".join(map(str, differences))
        _compare(result, previous or _version_before(version), asked=previous is not None)
        private = []
        if out is not None:
            private += write_tables(context, store, out, result, scores=request.scores)
            private += write_grids(context, store, out, result) if request.reconstructions else []
            private += language.write_texts(context, store, out) if request.texts else []
        shown = language.best_texts(context) if request.show else {}
        result.cost.seconds = round(time.perf_counter() - request.started, 1)
        stamp = Stamp.of(result, job, listing or "", files)
        report = _record(result, version, sets.prepared.validation, stamp, out)
        return Audited(result, report, private, shown)


def _read_as(target: Predictor, flavor: str) -> str:
    if target.native.language is not None or target.native.graph is not None:
        return LANGUAGE if target.native.graph is None else GRAPH
    return f"{flavor}, {'labels only' if target.labels_only else target.output}"


def _check_options(request: Request, is_language: bool) -> None:
    settings, data = request.job.audit, request.job.data
    (select_text_attacks if is_language else select_attacks)(settings.attacks or [])
    theirs = {
        "--texts": request.texts,
        "--show": request.show,
        "--corpus": data.corpus,
        "--prompts": data.prompts,
        "--base": settings.base,
        "--compare": settings.compare,
    }
    if not is_language and (given := [name for name, value in theirs.items() if value]):
        raise InputError(
            f"{given[0]} is for a causal language model, and this is none. Leave it out."
        )


def _version_before(version: versions.VersionRef) -> versions.VersionRef | None:
    if version.number is None:
        return None
    audited = (
        int(found.version)
        for found in versions.all_versions(version.name)
        if versions.RUN_TAG in found.tags
    )
    number = max((number for number in audited if number < int(version.number)), default=None)
    return None if number is None else versions.resolve(f"models:/{version.name}/{number}")


def _compare(result: Result, other: versions.VersionRef | None, *, asked: bool) -> None:
    """Figures from other data or other settings would invite a false comparison."""
    if other is None:
        return
    earlier = versions.latest_result(other)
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


def _record(
    result: Result,
    version: versions.VersionRef,
    validation: Validation,
    stamp: Stamp,
    out: Path | None,
) -> Path:
    """The run is opened only now, so that a killed audit leaves none running. Tags come last."""
    with tracking.run(f"audit {version}", "audit") as run_id:
        mlflow.log_dict(validation.to_log(), "validation.json")
        mlflow.set_tag("privaudit.model", without_credentials(version.uri))
        report = record(result, run_id, out)
        if version.number is not None:
            mlflow.log_text(stamp.model_dump_json(), STAMP)
            versions.tag_with_latest(version, versions.AUDITED_TAG)
    return report
