"""What the private stores have derived from a case's records."""

import shutil
import time
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from privaudit.audit.schema.erasure import CopyKind
from privaudit.audit.schema.wording import count
from privaudit.pipelines.commands.erase.copies.items import CopySearch, ListedCopy, gone
from privaudit.pipelines.data.readers.digests import file_digest
from privaudit.pipelines.state.people import People
from privaudit.pipelines.state.pseudonyms import among, within
from privaudit.pipelines.state.store import IN_USE, Store

ENTRIES: dict[CopyKind, str] = {
    "checkpoints": "Checkpoints of shards",
    "references": "Signals of reference and retrained models",
    "features": "Cached features of images",
    "files": "Files with scores or pictures of single records",
}
KINDS: tuple[CopyKind, ...] = (*ENTRIES, "scratch")


def in_this_store(look: CopySearch, store: Store) -> list[ListedCopy]:
    """The copies in this store, with those that were listed last time and have gone since."""
    entries = [item for kind in ENTRIES for item in _entries(look, store, kind)]
    items = [*entries, *_left_by_kills(look, store)]
    own = {look.label(kind, place) for kind in KINDS for place in _places(store)}
    lost = own - {item.copy.label for item in items}
    before = [copy for copy in look.case.copies if copy.label in lost]
    return items + [gone(copy.model_copy(update={"declarable": False})) for copy in before]


def in_other_stores(look: CopySearch, store: Store) -> Iterator[ListedCopy]:
    for path, owner in store.others.items() if look.case.weights else ():
        what = f"Whatever the private store of {owner} has ({path.stem[:6]})"
        copy = partial(look.copy, "store", path.stem, what)
        if path.stem in look.case.purged_stores:
            yield ListedCopy(copy("destroyed"))
        else:
            yield look.unless_declared(copy("unknown", "Run this purge there too."), [str(path)])


def _places(store: Store) -> tuple[str, str]:
    """The places of the store's entries, and of files that it wrote and someone has changed."""
    return store.name, f"{store.name}/changed"


def _entries(look: CopySearch, store: Store, kind: CopyKind) -> Iterator[ListedCopy]:
    people, what = look.case.people, ENTRIES[kind]
    doomed, shown, changed = list[Path](), list[str](), list[str]()
    for path in sorted((store.home / kind).glob("*.npz")):
        try:
            with np.load(path) as entry:
                seen = entry["seen"]
                noted = {name: str(entry[name]) for name in ("path", "digest") if name in entry}
        except FileNotFoundError:  # the cache has just dropped it
            continue
        except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
            doomed.append(path)  # damaged, and so it may be anyone's
            continue
        if not _saw(seen, people, surely=kind == "files"):
            continue
        if "path" not in noted or not (file := Path(noted["path"])).is_file():
            doomed.append(path)
        elif noted.get("digest") in (None, file_digest(file)):
            doomed += [file, path]
            shown.append(str(file))
        else:  # it may be the user's own work by now
            changed.append(str(file))
    own, other = _places(store)
    if changed:
        copy = look.copy(kind, other, f"{what}, changed since", "unknown", "Delete them yourself.")
        yield look.unless_declared(copy, changed)
    if doomed:
        copy = look.copy(kind, own, what, "to_destroy", f"{count(len(shown or doomed), 'file')}.")
        yield ListedCopy(copy, partial(_remove, doomed), shown)


def _saw(seen: np.ndarray, people: People, *, surely: bool) -> bool:
    """Whether an entry saw the people. For a cache, cheap to lose, a like id or record will do."""
    if surely:
        return bool((among(seen, people.rows) | within(seen["content"], people.contents)).any())
    ids = np.concatenate([people.known, people.rows["record"]])
    by_id = within(seen["record"], ids) | within(seen["subject"], ids)
    return bool((by_id | within(seen["content"], people.rows["content"])).any())


def _left_by_kills(look: CopySearch, store: Store) -> Iterator[ListedCopy]:
    """What killed commands left behind. Nothing says whose records it holds."""
    found = [path for kind in ENTRIES for path in (store.home / kind).glob("*.part")]
    for folder in (store.home / "scratch").iterdir():
        with suppress(Timeout, FileNotFoundError):
            if (folder / IN_USE).exists() or time.time() - folder.stat().st_mtime > 60:
                with FileLock(folder / IN_USE, timeout=0):
                    found.append(folder)
    if found:
        what = "Working copies left by a killed command"
        yield ListedCopy(
            look.copy("scratch", store.name, what, "to_destroy"), partial(_remove, found)
        )


def _remove(paths: Sequence[Path]) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
