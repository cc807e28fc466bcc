"""The repairs of a saved model's folder: its example, its metadata and its further files."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from mlflow.models import Model

from privaudit.audit.checks.stored.search import search
from privaudit.audit.data.records import Records, probe
from privaudit.audit.repairs.edits import answers_alike
from privaudit.audit.schema.errors import InputError, described
from privaudit.audit.schema.repairs import Repair, RepairKind
from privaudit.pipelines.registry.bundled import bundled_data
from privaudit.pipelines.registry.loading import load
from privaudit.pipelines.registry.repairing_examples import make_up_examples


def repair_files(folder: Path, repairs: Sequence[Repair], members: Records) -> None:
    """Repair a new version's folder. What an earlier repair took out may be missing already."""
    pairs = [(one, folder / one.file) for one in repairs if one.file]
    found = [(one, path) for one, path in pairs if path.is_file() and _is_within(path, folder)]
    if any(one.kind is RepairKind.MADE_UP for one in repairs):
        make_up_examples(folder, members.inputs)
    for path in (path for one, path in found if one.is_of_metadata):
        _clear_metadata(path, members)
    removed = [p for one, p in found if one.kind is RepairKind.REMOVED and not one.is_of_metadata]
    if removed:
        _remove(folder, removed, members)


def _is_within(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())


def _clear_metadata(file: Path, members: Records) -> None:
    model = Model.load(str(file))
    entries = list((model.metadata or {}).items())
    numbered = SimpleNamespace(**{f"n{place}": dict([one]) for place, one in enumerate(entries)})
    found = search(numbered, bundled_data(None), members, members.sample(0)).found
    holding = {place.name.partition(".")[2] for place, hit in found.items() if hit.records}
    model.metadata = dict(one for place, one in enumerate(entries) if f"n{place}" not in holding)
    model.save(str(file))


def _remove(folder: Path, files: list[Path], members: Records) -> None:
    """Delete them, if the model then loads and answers as before."""
    before, sample = None, probe(members.inputs)
    with suppress(InputError):  # it may run only in an environment of its own
        before = load(folder, "cpu").native
    answered = None
    with suppress(Exception):  # the records may need a form that only the audit gives them
        answered = before and before.call(sample)
    for file in files:
        file.unlink()
        for compiled in file.parent.glob(f"__pycache__/{file.stem}.*.pyc"):
            compiled.unlink()
    _forget_missing(folder)
    if before is None:
        return
    names = ", ".join(file.relative_to(folder).as_posix() for file in files)
    remedy = "Log the model with only the totals that it needs, and fix that version."
    try:
        # Under another path, since the modules of this one stay imported.
        with TemporaryDirectory() as scratch:
            after = load(Path(shutil.copytree(folder, Path(scratch, "model"))), "cpu").native
            as_before = replace(before, call=lambda _: answered)
            is_same = answered is None or answers_alike(as_before, after, sample)
    except Exception as error:  # it is anyone's code
        raise InputError(
            f"The model does not work without {names} ({described(error)}). {remedy}"
        ) from error
    if not is_same:
        raise InputError(f"The model answers otherwise without {names}. {remedy}")


def _forget_missing(folder: Path) -> None:
    """Take what no longer has a file out of each MLmodel: a store keeps no empty folder."""
    for inner in sorted(folder.rglob("*"), reverse=True):
        if inner.is_dir() and not any(inner.iterdir()):
            inner.rmdir()
    for file in folder.rglob("MLmodel"):
        model, home = Model.load(str(file)), file.parent
        for flavor in model.flavors.values():
            if listed := flavor.get("artifacts"):
                flavor["artifacts"] = {
                    k: v for k, v in listed.items() if (home / v["path"]).exists()
                }
            if listed := flavor.get("extra_files"):
                flavor["extra_files"] = [one for one in listed if (home / one["path"]).exists()]
            if flavor.get("code") and not (home / flavor["code"]).exists():
                flavor["code"] = None
        model.save(str(file))
