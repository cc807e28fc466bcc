"""`train`: from a job to a registered version with its recipe and lineage."""

import tempfile
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

import mlflow
import numpy as np
from mlflow.exceptions import MlflowException

from privaudit.audit.checks.membership.privacy_bound import guess_canaries
from privaudit.audit.context import Claims, Progress, quiet
from privaudit.audit.errors import InputError, described
from privaudit.audit.labels import Task
from privaudit.audit.models.predictor import Predictor, bind
from privaudit.audit.overlap import separate
from privaudit.audit.performance import evaluate, loss_and_accuracy
from privaudit.audit.records import Records, join
from privaudit.audit.training.executor import Executor, limit_threads
from privaudit.audit.training.kinds import recipe_for
from privaudit.audit.training.recipe import Recipe, Run
from privaudit.audit.training.split import Split, split
from privaudit.pipelines.files.data import read_data
from privaudit.pipelines.job import VALIDATION, Job, Model
from privaudit.pipelines.lineage import Columns, Lineage, Manifest, file_digest
from privaudit.pipelines.preparation import for_training
from privaudit.pipelines.recipes import load_recipe
from privaudit.pipelines.registry import tracking, versions
from privaudit.pipelines.registry.saving import log_model
from privaudit.pipelines.store import Store
from privaudit.reports.charts import draw


@dataclass(frozen=True)
class Trained:
    version: versions.Version
    run_id: str
    figures: dict[str, float]
    measured_on: str
    notes: list[str]


def split_of(job: Job, records: Records, task: Task) -> Split:
    network = job.model.network if job.model else None
    keeps_best = network is not None and network.keep_best
    validation = (job.data.validation or VALIDATION) if keeps_best else 0.0
    return split(
        records,
        task,
        holdout=job.data.held_out,
        validation=validation,
        canaries=job.canaries,
        seed=job.seed,
    )


def train(job: Job, progress: Progress = quiet) -> Trained:
    name, source, spec = _essentials(job)
    key, network = Store().key, spec.network
    recipe_file = load_recipe(spec.recipe) if spec.recipe else None
    paths = {"data": source, "non-members": job.data.non_members}
    files = {role: read_data(path, job.data) for role, path in paths.items() if path}
    with tracking.logging_invalid_data(f"train {name}", "train"):
        prepared = for_training(files, job.data, own_encoder=recipe_file is None)
    task, layout = prepared.task, prepared.layout
    recipe = (
        recipe_file.recipe(task) if recipe_file else recipe_for(str(spec.kind), spec.params, task)
    )
    parts = split_of(job, prepared.records["data"], task)
    tested, notes = prepared.records.get("non-members"), prepared.notes
    if tested is not None and len(unseen := separate(parts.members, tested)[1]) < len(tested):
        notes = [
            *notes,
            f"{len(tested) - len(unseen):,} of data.non_members are also training records, and "
            "were not tested on.",
        ]
        tested = unseen
    _check_split(parts, task, keeps_best=network is not None and network.keep_best)

    with tracking.run(f"train {name}", "train") as run_id, tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        mlflow.log_dict(prepared.validation.to_log(), "validation.json")
        tracking.log_parameters("job", {"seed": job.seed, "canaries": job.canaries or None})
        tracking.log_parameters(
            "data",
            {"label": layout.label, "holdout": job.data.held_out, "members": len(parts.members)},
        )
        tracking.log_parameters(
            "model",
            {
                "kind": spec.kind,
                "recipe": spec.recipe,
                **(network.model_dump() if network else spec.params),
            },
        )

        model, history = _fit(recipe, parts, job, network.epochs if network else 1, progress)
        figures, measured_on = _log_performance(model, parts, tested)

        progress("Registering", 0, 1)
        references = spec.model_copy(deep=True)
        if recipe_file is not None:
            references.recipe = recipe_file.copy_to(scratch / "code")
        if len(parts.validation):
            best = int(np.argmin([epoch["validation_loss"] for epoch in history])) + 1
            references.params |= {"epochs": best, "keep_best": False}
            mlflow.log_metric("best_epoch", best)
        uri = log_model(
            model, parts.members.inputs, scratch, scratch / "code" if recipe_file else None
        )

        seen = {"members": parts.members, "validation": parts.validation}
        claims = (
            Claims(**network.dp.model_dump(include={"epsilon", "delta"}))
            if network and network.dp
            else Claims()
        )
        if parts.canaries is not None:
            seen["canaries"] = parts.canaries.records.take(parts.canaries.included)
            claims.canaries = guess_canaries(model, parts.canaries)
        data = job.data.model_copy(
            update={
                "classes": list(task.classes) or None,
                "task": "regression" if task.is_regression else "classification",
            }
        )
        manifest = Manifest(
            job=job.model_copy(update={"data": data}),
            references=references,
            columns=Columns(
                id=layout.id,
                subject=layout.subject,
                label=layout.label,
                features=list(layout.features),
            ),
            source_digest=file_digest(source),
            model_digest=versions.digest(
                versions.download(versions.Version(uri, name), scratch / "logged")
            ),
            key_fingerprint=key.fingerprint,
            claims=claims,
        )
        (scratch / "lineage").mkdir()
        Lineage(manifest, {role: key.pseudonyms(records) for role, records in seen.items()}).save(
            scratch / "lineage"
        )
        mlflow.log_artifacts(str(scratch / "lineage"), versions.LINEAGE_FOLDER)
        # Last, and with its tag in the same call: a version is there whole, or not at all.
        version = versions.register(uri, name, run_id)
        progress("Registering", 1, 1)
    return Trained(version, run_id, figures, measured_on, notes)


def _essentials(job: Job) -> tuple[str, Path, Model]:
    source = job.data.path or job.data.members
    given = {"name": job.name, "data.path": source, "model": job.model}
    if job.name is None or source is None or job.model is None:
        raise InputError(
            *(
                f"The job has no {key}. Training needs it."
                for key, value in given.items()
                if value is None
            )
        )
    if job.data.path and job.data.members:
        raise InputError("The job has both data.path and data.members. Keep the one to train on.")
    network = job.model.network
    if job.data.validation and not (network and network.keep_best):
        raise InputError(
            "data.validation serves only to keep a network's best epoch. Set "
            "model.params.keep_best, or remove it."
        )
    return job.name, source, job.model


def _check_split(parts: Split, task: Task, *, keeps_best: bool) -> None:
    if len(parts.members) < 2 or (not task.is_regression and len(set(parts.members.labels)) < 2):
        raise InputError(
            "Too few records or classes are left to train on. Add records, or lower data.holdout."
        )
    if keeps_best and not len(parts.validation):
        raise InputError(
            "No record fell into the validation split. Add records, or raise data.validation."
        )


def _fit(
    recipe: Recipe, parts: Split, job: Job, epochs: int, progress: Progress
) -> tuple[Predictor, list[dict[str, float]]]:
    history: list[dict[str, float]] = []

    def on_epoch(figures: dict[str, float]) -> None:
        history.append(figures)
        mlflow.log_metrics(figures, step=len(history))
        progress("Training", len(history), epochs)

    records = (
        parts.members if parts.canaries is None else join([parts.members, parts.canaries.planted])
    )
    progress("Training", 0, epochs)
    started = time.perf_counter()
    try:
        with limit_threads(Executor(job.audit.workers).workers):
            native = recipe.fit(
                records, Run(job.seed, False, job.audit.device, parts.validation or None, on_epoch)
            )
    except (InputError, OSError, MlflowException):
        raise
    except Exception as error:
        if job.model is None or job.model.recipe is None:
            # A refused parameter is quoted, and is the user's own.
            cause = str(error) if "parameter" in str(error) else described(error)
            raise InputError(f"Training failed ({cause}). Check model.params.") from error
        file = Path(job.model.recipe.rpartition(":")[0]).resolve()
        frames = traceback.extract_tb(error.__traceback__)
        line = next(
            (frame.lineno for frame in reversed(frames) if Path(frame.filename) == file), "?"
        )
        raise InputError(
            f"The recipe {job.model.recipe} failed at line {line} ({described(error)}). Mend it."
        ) from error
    seconds = time.perf_counter() - started
    model = bind(native, recipe.task, records.inputs)
    if not history:  # a model without epochs has one
        on_epoch(
            {
                **loss_and_accuracy(model.task, records.labels, model(records.inputs)),
                "seconds": seconds,
            }
        )
    return model, history


def _log_performance(
    model: Predictor, parts: Split, non_members: Records | None
) -> tuple[dict[str, float], str]:
    records, prefix, measured_on = non_members or parts.held_out, "test", "held-out records"
    if not len(records):
        records, prefix, measured_on = parts.members, "train", "training records"
    figures, exhibits = evaluate(model.task, records.labels, model(records.inputs), measured_on)
    mlflow.log_metrics({f"{prefix}_{name}": value for name, value in figures.items()})
    for name, exhibit in zip(("precision_recall_f1", "confusion_matrix"), exhibits, strict=False):
        mlflow.log_figure(draw(exhibit), f"performance/{name}.png", save_kwargs={"dpi": 150})
        mlflow.log_dict(exhibit.model_dump(), f"performance/{name}.json")
    return figures, measured_on
