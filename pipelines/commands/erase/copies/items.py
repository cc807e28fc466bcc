"""A copy with what can be done about it, and telling what is gone from what cannot be seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from privaudit.audit.schema.erasure import Copy, CopyKind, CopyState
from privaudit.pipelines.commands.erase.cases.case import Case
from privaudit.pipelines.commands.erase.search.lineage_search import LineageSearch
from privaudit.pipelines.commands.erase.search.surveyor import Surveyor
from privaudit.pipelines.registry import locations
from privaudit.pipelines.state.pseudonyms import Key

UNSEEN = "It cannot be seen from here. Mount its share, or reach its store, and purge again."


@dataclass(frozen=True)
class ListedCopy:
    copy: Copy
    destroy: Callable[[], None] | None = None
    places: Sequence[str] = ()  # for the terminal only: a path may hold a name
    rows: Sequence[int] = ()  # likewise, of a data file
    is_contradicted: bool = False  # a search has just found the person in it


def gone(copy: Copy) -> ListedCopy:
    return ListedCopy(copy.model_copy(update={"state": "destroyed", "note": ""}))


def declaration(place: str, key: Key) -> str:
    """What a case keeps of a place that was declared gone."""
    return key.digest(f"declared/{place}")


@dataclass
class CopySearch:
    """One look at a case's copies."""

    case: Case
    search: LineageSearch
    surveyor: Surveyor
    anchors: dict[str, int] = field(default_factory=dict)  # what this look has seen

    def label(self, kind: CopyKind, place: str) -> str:
        return self.search.key.digest(f"copy/{kind}/{place}")[:8]

    def copy(self, kind: CopyKind, place: str, what: str, state: CopyState, note: str = "") -> Copy:
        return Copy(kind=kind, label=self.label(kind, place), what=what, state=state, note=note)

    def is_declared(self, place: str) -> bool:
        case, key = self.case, self.search.key
        return declaration(place, key) in case.declared or Path(place) in case.declared_gone

    def unless_declared(
        self, copy: Copy, places: Sequence[str], *, found: bool = False
    ) -> ListedCopy:
        """A copy that the operator's word can settle, place by place."""
        if left := [place for place in places if not self.is_declared(place)]:
            declarable = copy.model_copy(update={"declarable": True})
            return ListedCopy(declarable, places=left, is_contradicted=found)
        note = "The search still finds the person's values there." if found else ""
        return ListedCopy(copy.model_copy(update={"state": "declared_gone", "note": note}))

    def saw(self, location: str) -> None:
        if locations.is_local(location) and (anchor := self._anchor(location)).is_dir():
            self.anchors[location] = anchor.stat().st_ino

    def missing(self, copy: Copy, location: str, *, listed: bool = True) -> ListedCopy:
        """Tell whether a copy whose files were not found, or not `listed`, is gone or unseen."""
        checked = any(o.label == copy.label and o.state == "destroyed" for o in self.case.destroyed)
        if checked or (listed and self._is_in_view(location)):
            return gone(copy)
        unseen = copy.model_copy(update={"state": "unseen", "note": UNSEEN})
        return self.unless_declared(unseen, [location])

    def _is_in_view(self, location: str) -> bool:
        """Whether files would show there. A share that is not mounted looks like an empty folder,
        and MLflow writes into that as if nothing were wrong."""
        if not locations.is_local(location):  # a server hides the same, so something must show
            store = urlsplit(location)[:2]
            return any(f.files and urlsplit(f.location)[:2] == store for f in self.search.folders)
        path, anchor = Path(location), self._anchor(location)
        in_store = str(anchor) in self._roots
        if in_store and path.parent.is_dir():  # MLflow made it for this run or model alone
            return True
        if path.is_symlink() or path.is_dir() or not anchor.is_dir():
            return False
        if location in self.case.anchors:
            return anchor.stat().st_ino == self.case.anchors[location]
        return not in_store and any(not one.name.startswith(".") for one in anchor.iterdir())

    def _anchor(self, location: str) -> Path:
        """Its experiment's folder, or else the one that it lies in."""
        inside = (root for root in self._roots if locations.name_in(root, location))
        return Path(max(inside, key=len, default=Path(location).parent))

    @cached_property
    def _roots(self) -> set[str]:
        return set(self.surveyor.inventory.roots().values())
