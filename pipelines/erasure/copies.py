"""Every copy of a case's records that is left, and how to destroy those that are ours."""

import shutil
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import mlflow
import numpy as np
from filelock import FileLock, Timeout
from mlflow.exceptions import MlflowException

from privaudit.audit.erasure import Copy, CopyKind
from privaudit.audit.errors import InputError
from privaudit.audit.wording import count, listed_name
from privaudit.pipelines.erasure import sources
from privaudit.pipelines.erasure.case import Case, Source, Weights
from privaudit.pipelines.erasure.people import People
from privaudit.pipelines.erasure.survey import Folder, Live
from privaudit.pipelines.files.data import read_data
from privaudit.pipelines.files.digests import file_digest
from privaudit.pipelines.job import is_torchvision
from privaudit.pipelines.pseudonyms import among, within
from privaudit.pipelines.registry import locations, versions
from privaudit.pipelines.store import IN_USE, Store

ENTRIES: dict[CopyKind, str] = {
    "checkpoints": "Checkpoints of shards",
    "references": "Signals of reference and retrained models",
    "features": "Cached features of images",
    "files": "Files with scores or pictures of single records",
}


@dataclass(frozen=True)
class Item:
    copy: Copy
    destroy: Callable[[], None] | None = None
    places: Sequence[Path] = ()  # for the terminal only: a path may hold a name
    rows: Sequence[int] = ()  # likewise, of a data file

    @property
    def is_here(self) -> bool:
        """In this machine's private store, or listed there."""
        elsewhere = any(path.suffix == ".store" for path in self.places)
        return self.copy.kind not in ("weights", "source") and not elsewhere


def copies_of(
    case: Case, folders: Sequence[Folder], others: Sequence[Case], store: Store, *, thorough: bool
) -> list[Item]:
    """`others` are the other cases. A `thorough` check of a source file also looks at contents."""
    live = {folder.location: folder.live for folder in folders}
    needed = {one.location for other in others if other.to_replace for one in other.weights}
    found = [_weights(one, live.get(one.location, []), case, needed) for one in case.weights]
    found += [_source(source, case, store, thorough) for source in case.sources]
    return [
        *filter(None, found),
        *_entries(case, store),
        *_leftovers(store),
        *_elsewhere(case, store),
    ]


def name_of(weights: Weights) -> str:
    return "Weights of " + ", ".join(map(listed_name, weights.versions))


def name_of_source(source: Source) -> str:
    return f"The data file {source.path}"


def _weights(weights: Weights, live: list[Live], case: Case, needed: set[str]) -> Item | None:
    there, copy = (
        locations.exists(weights.location),
        partial(Copy, kind="weights", what=name_of(weights)),
    )
    if not there and not live and not _lineage_is_left(weights):
        return None
    if served := [(one.version, alias) for one in live for alias in one.served_as]:
        steps = (_promote_first(version, alias, case) for version, alias in served)
        return Item(copy(state="in_service", note=" ".join(steps)))
    if there and case.to_replace:
        return Item(copy(state="waiting", note="It is needed to make and test the replacement."))
    if there and weights.location in needed:
        note = "Another request still needs it. Run: privaudit erase --pending"
        return Item(copy(state="waiting", note=note))
    if there and not weights.ours:
        note = f"It is not in MLflow's artifact store. Delete it yourself: {weights.location}"
        return Item(copy(state="yours", note=note))
    unreplaced = sorted(
        {one.version.name for one in live if not case.people.concern(one.version.name)}
    )
    note = f"This case makes no replacement for {', '.join(unreplaced)}." if unreplaced else ""
    return Item(copy(state="to_destroy", note=note), partial(_destroy, weights, live))


def _promote_first(version: versions.Version, alias: str, case: Case) -> str:
    made = [
        one.replacement
        for one in case.outcomes
        if one.replacement and one.name not in case.to_replace
    ]
    new = next((one.version for one in made if one.name == version.name), None)
    clean = [
        one.version for one in case.others if one.name == version.name and one.standing == "clean"
    ]
    new = new if new in clean else clean[-1] if clean else None
    if alias in versions.LIVE_STAGES:
        return f"{version} is in the stage {alias}. Archive it first."
    if new is None:
        return f"{version} is served as {alias}. Point that alias to a version without the records."
    uri = versions.quoted(version.name, new)
    return f"{version} is served as {alias}. First run: privaudit promote {uri} --alias {alias}"


def _lineage_location(weights: Weights) -> str | None:
    if weights.lineage_run_id is None:
        return None
    try:
        root = mlflow.get_run(weights.lineage_run_id).info.artifact_uri
    except MlflowException as error:
        if error.error_code not in versions.NOT_FOUND:
            raise
        return None
    return f"{locations.plain(root)}/{versions.LINEAGE_FOLDER}"


def _lineage_is_left(weights: Weights) -> bool:
    return (location := _lineage_location(weights)) is not None and locations.exists(location)


def _destroy(weights: Weights, live: list[Live]) -> None:
    """Files first: while they are there, a version must point to them."""
    client = mlflow.MlflowClient()
    for one in live:  # the list may be minutes old
        if versions.is_served(one.version):
            raise InputError(f"{one.version} has just been put into service.")
    if weights.ours and locations.exists(weights.location):
        locations.delete(weights.location)
    if locations.exists(weights.location):
        raise InputError("The files are still there after their deletion.")
    if weights.model_id is not None:
        with suppress(MlflowException):  # it is deleted already
            client.delete_logged_model(weights.model_id)
    for one in live:
        client.delete_model_version(one.version.name, str(one.number))
    if (lineage := _lineage_location(weights)) is not None and locations.exists(lineage):
        locations.delete(lineage)


def _source(source: Source, case: Case, store: Store, thorough: bool) -> Item | None:
    copy, path = (
        partial(Copy, kind="source", what=name_of_source(source), state="yours"),
        source.path,
    )
    if not path.exists() and not is_torchvision(path) and path.parent.is_dir():
        for other in sources.renamed(source):
            with suppress(InputError):
                if read_data(other.path, other.data).find(
                    source.data.label or source.data.text or "y"
                ) and len(
                    places := sources.rows_in(other, case.people, store.key, by_content=False)
                ):
                    note = (
                        f"It is gone, but {other.path.name} beside it has "
                        f"{count(len(places), 'matching record')}."
                    )
                    return Item(copy(note=note), rows=places.tolist())
        return None
    try:
        places = sources.rows_in(source, case.people, store.key, by_content=thorough)
    except InputError:
        if path in case.declared_gone:
            return None
        return Item(
            copy(
                note=(
                    "It cannot be read from here. If it is free of the records, purge with "
                    "--declare-gone."
                )
            ),
            places=[path],
        )
    if not (rows := len(places)) or (is_torchvision(path) and path in case.declared_gone):
        return None
    note = f"Delete its {count(rows, 'matching record')}."
    return Item(copy(note=note), places=[path] * is_torchvision(path), rows=places.tolist())


def _entries(case: Case, store: Store) -> Iterator[Item]:
    people = case.people
    for kind, what in ENTRIES.items():
        doomed, shown, changed = list[Path](), list[Path](), list[Path]()
        for path in sorted((store.home / kind).glob("*.npz")):
            try:
                with np.load(path) as entry:
                    seen, noted = (
                        entry["seen"],
                        {n: str(entry[n]) for n in ("path", "digest") if n in entry},
                    )
            except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
                doomed.append(path)  # damaged, and so it may be anyone's
                continue
            if not _saw(seen, people, surely=kind == "files"):
                continue
            file = (
                Path(noted["path"]) if "path" in noted and Path(noted["path"]).is_file() else None
            )
            if file is None or noted.get("digest", file_digest(file)) == file_digest(file):
                doomed += [path] if file is None else [file, path]
                shown += [] if file is None else [file]
            elif file not in case.declared_gone:  # it may be the user's own work by now
                changed.append(file)
        if changed:
            note = (
                "Delete them yourself, or purge with --declare-gone if they are free of the "
                "records."
            )
            yield Item(
                Copy(kind=kind, what=f"{what}, changed since", state="yours", note=note),
                places=changed,
            )
        if doomed:
            copy = Copy(
                kind=kind,
                what=what,
                state="to_destroy",
                note=count(len(shown or doomed), "file") + ".",
            )
            yield Item(copy, partial(_remove, doomed), shown)


def _elsewhere(case: Case, store: Store) -> Iterator[Item]:
    gone = {
        *case.purged_stores,
        *(path.stem for path in case.declared_gone if path.suffix == ".store"),
    }
    note = "Run this purge there too. If that store no longer exists, purge with --declare-gone."
    for path, owner in store.others.items():
        if case.weights and path.stem not in gone:
            what = f"Whatever the private store of {owner} has ({path.stem[:6]})"
            yield Item(Copy(kind="references", what=what, state="yours", note=note), places=[path])


def _saw(seen: np.ndarray, people: People, *, surely: bool) -> bool:
    """A cache costs nothing to lose, so for one the same id or a like record is enough."""
    if surely:
        return bool((among(seen, people.rows) | within(seen["content"], people.contents)).any())
    ids = np.concatenate([people.ids, people.rows["record"]])
    by_id = within(seen["record"], ids) | within(seen["subject"], ids)
    return bool((by_id | within(seen["content"], people.rows["content"])).any())


def _leftovers(store: Store) -> Iterator[Item]:
    """What a killed command left behind. Nothing says whose records it holds."""
    found = [path for kind in ENTRIES for path in (store.home / kind).glob("*.part")]
    for folder in (store.home / "scratch").iterdir():
        with suppress(Timeout, FileNotFoundError):
            if (folder / IN_USE).exists() or time.time() - folder.stat().st_mtime > 60:
                with FileLock(folder / IN_USE, timeout=0):
                    found.append(folder)
    if found:
        copy = Copy(
            kind="scratch", what="Working copies left by a killed command", state="to_destroy"
        )
        yield Item(copy, partial(_remove, found))


def _remove(paths: Sequence[Path]) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
