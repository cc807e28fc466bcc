"""`train --previous`: going on from a version on new records; and finding that step again."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import mlflow
import numpy as np

from privaudit.audit.compute.progress import Progress, quiet
from privaudit.audit.data.records import Records
from privaudit.audit.inference.context import Change, Claims
from privaudit.audit.schema.errors import InputError
from privaudit.audit.tasks.performance import loss_and_accuracy
from privaudit.audit.tasks.predictor import bind
from privaudit.audit.training.parameters import Step
from privaudit.audit.training.recipe import Run
from privaudit.pipelines.commands.train.command import Trained
from privaudit.pipelines.config.job import DoneUpdate, Job
from privaudit.pipelines.data.preparation import for_audit
from privaudit.pipelines.dataset.alignment import bound_like
from privaudit.pipelines.dataset.dataset import Dataset, expected_with, read_update
from privaudit.pipelines.registry import tracking, versions
from privaudit.pipelines.registry.erased import read_register
from privaudit.pipelines.registry.model_version import ModelVersion, open_version
from privaudit.pipelines.registry.publish import publish
from privaudit.pipelines.registry.saving import BACKBONE, Package
from privaudit.pipelines.state.lineage import Lineage, spellings_of
from privaudit.pipelines.state.people import erased_in
from privaudit.pipelines.state.pseudonyms import Key, among, in_order
from privaudit.pipelines.state.store import Store

UPDATE = "update"  # the role of a file with an update's records


def update(job: Job, progress: Progress = quiet) -> Trained:
    from privaudit.audit.training.updates import settled, updated  # it loads torch

    if job.update.previous is None or job.update.records is None:
        raise InputError(
            "An update needs the version to go on from, as --previous, and the new records, as "
            "--update-records."
        )
    version, store, path = versions.resolve(job.update.previous), Store(), job.update.records
    name, register = job.name or version.name, read_register(store)
    with store.scratch() as folder:
        opened = open_version(version, folder / "model", job.audit.device)
        loaded, old = opened.loaded, opened.lineage_under(store.key)
        if old is None or version.number is None:
            raise InputError(
                f"{version} is not a registered version with lineage under this key, so nobody "
                "could tell whom its update holds. Attach one with `privaudit lineage`."
            )
        if any(len(people.held_by(old, version.name)) for people in register):
            raise InputError(f"{version} holds erased people. Update its replacement.")
        data, expected = old.manifest.job.data, expected_with(loaded, old)
        files = {UPDATE: read_update(path, len(data.updates) + 1, data, expected)}
        with tracking.logging_invalid_data(f"update {name}", "train"):
            earlier, prepared = for_audit(
                loaded.native,
                expected,
                files,
                data,
                lambda file, records: ~erased_in(register, file, records, name, store.key),
                partial(opened.refined, store=store, progress=progress),
                loaded.backbone is not None,
            )
        new = _checked_as_new(prepared.records[UPDATE], old, store)
        progress("Updating", 0, 1)
        run = Run(old.manifest.job.seed, device=job.audit.device)
        model = bind(updated(earlier, new, job.update, run), earlier.task, new.inputs)
        assert model.native.network is not None
        step = settled(job.update, model.native.network).model_dump(include=set(Step.model_fields))
        done = DoneUpdate(**step, records=path.resolve() if path.exists() else path, count=len(new))
        (code := folder / "code").mkdir()
        if loaded.code.is_dir():
            shutil.copytree(loaded.code, code, dirs_exist_ok=True)
        package = Package(
            model,
            new.inputs,
            code if loaded.pickled or any(code.iterdir()) else None,
            loaded.backbone,
            prepared.unrefined[UPDATE].inputs if loaded.backbone else None,
            {part: files for part, files in loaded.parts.items() if part == BACKBONE},
        )
        lineage = _lineage(old, version, name, done, new, store.key)
        tags = {versions.PARENT_TAG: version.number} if version.name == name else {}
        figures = loss_and_accuracy(model.task, new.labels, model(new.inputs))
        with tracking.run(f"update {name}", "train") as run_id:
            mlflow.log_dict(prepared.validation.to_log(), "validation.json")
            tracking.log_parameters("update", {**step, "count": len(new), "of": version.uri})
            mlflow.log_metrics(figures)
            made = publish(package, name, lineage, run_id, tags)
        progress("Updating", 1, 1)
    return Trained(made, run_id, figures, "the new records", prepared.notes)


def _checked_as_new(new: Records, old: Lineage, store: Store) -> Records:
    if not len(new):
        raise InputError("All the new records are of erased people, so there is nothing to add.")
    known = np.isin(
        store.key.of_ids(new.names), old.of("members", "validation", "canaries")["record"]
    )
    if new.ids is not None and known.any():
        raise InputError(
            f"{known.sum():,} of the new records have the id of one that the version was trained "
            "on. Give only new records, with ids of their own."
        )
    return new


def _lineage(
    old: Lineage, parent: versions.VersionRef, name: str, done: DoneUpdate, new: Records, key: Key
) -> Lineage:
    """The parent's records stay members, so that an erasure finds them here and can retrain."""
    manifest, job = old.manifest, old.manifest.job.model_copy(deep=True)
    job.name, job.data.updates = name, [*job.data.updates, done]
    changes = {
        "job": job,
        "parent_version": parent.number if parent.name == name else None,
        "updated_from": parent.uri,
        "removal": None,
        "built_on": manifest.built_on and [*manifest.built_on, manifest.model_digest],
        "claims": Claims(),  # the update had no noise
        "model_digest": "",
        "weights_digest": None,
    }
    roles = {**old.pseudonyms, "members": in_order(np.append(old.of("members"), key.rows(new)))}
    return Lineage(manifest.model_copy(update=changes), roles, spellings_of(new, key, old))


def change_of(
    opened: ModelVersion, sets: Dataset, job: Job, store: Store, folder: Path
) -> Change | None:
    """The new records are those given, or else the members that the earlier lineage lacks."""
    manifest = opened.lineage.manifest if opened.lineage else None
    logged = manifest.updated_from if manifest else None
    if (uri := job.update.previous or logged) is None:
        return None
    try:
        version = versions.resolve(uri)
    except InputError:
        if job.update.previous:
            raise
        return None  # it has been purged
    if version.uri == opened.version.uri:
        return None
    before = open_version(version, folder, job.audit.device)
    earlier = bound_like(before.loaded, before.lineage, opened.loaded, sets.target.task, sets.parts)
    new, members = sets.prepared.records.get(UPDATE), sets.parts.members
    if new is None and (theirs := before.lineage_under(store.key)) is not None:
        new = members.take(~among(store.key.rows(members), theirs.of(*theirs.pseudonyms)))
    step = manifest.job.data.updates[-1] if manifest and logged == version.uri else job.update
    return Change(earlier, new and replace(new, stages=None), step)
