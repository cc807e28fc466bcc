"""`purge`: destroying the copies that are ours, and closing the case once no copy is left."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

from privaudit.audit.erasure import Copy
from privaudit.audit.errors import InputError, without_credentials
from privaudit.pipelines.erasure.casebook import CaseFile
from privaudit.pipelines.erasure.copies import Item, name_of, name_of_source
from privaudit.pipelines.erasure.desk import Issued, at_the_desk
from privaudit.pipelines.registry.tracking import is_refusal


@dataclass(frozen=True)
class Purged:
    issued: Issued
    destroyed: list[Copy]  # by this run
    left: list[Item]


def purge(
    reference: str,
    *,
    yes: bool,
    declare_gone: bool = False,
    out: Path | None = None,
    pdf: bool = False,
) -> Purged:
    if declare_gone and not yes:
        raise InputError("--declare-gone is recorded in the case, so it needs --yes.")
    with at_the_desk(out, pdf=pdf) as desk:
        file = desk.book.existing(reference)
        items = desk.copies(file, desk.refresh(file), thorough=True)
        if not yes:
            return Purged(desk.issue(file), [], items)
        if declare_gone:
            paths = [path for item in items if item.copy.state == "yours" for path in item.places]
            file.record("declared files gone", declared_gone=[*file.case.declared_gone, *paths])
        # Noted first: after a kill, what is gone could no longer be named.
        file.record(
            "began a purge", destroyed=_with(file.case.destroyed, [item.copy for item in items])
        )
        failures = {item.copy.what: why for item in items if (why := _destroy(item))}
        left = desk.copies(file, desk.refresh(file), thorough=True)  # the check that each is gone
        for item in left:
            item.copy.note = failures.get(item.copy.what, item.copy.note)
        if not file.case.to_replace and not any(item.is_here for item in left):
            stores = sorted({*file.case.purged_stores, desk.store.name})
            file.record("purged a private store", purged_stores=stores)
        _settle(file, [item.copy for item in left])
        gone = {item.copy.what for item in items if item.destroy} - {
            item.copy.what for item in left
        }
        return Purged(
            desk.issue(file), [item.copy for item in items if item.copy.what in gone], left
        )


def _destroy(item: Item) -> str | None:
    """Why it could not be done, if so."""
    try:
        if item.destroy is not None:
            item.destroy()
    except Exception as error:
        if not isinstance(error, InputError | OSError) and not is_refusal(error):
            raise
        cause = (
            getattr(error, "strerror", None)
            or without_credentials(str(error)).splitlines()[0][:200]
        )
        return f"It could not be destroyed ({cause}). Mend that, and purge again."
    return None


def _with(copies: list[Copy], more: list[Copy]) -> list[Copy]:
    return list({copy.what: copy for copy in (*copies, *more)}.values())


def _settle(file: CaseFile, left: list[Copy]) -> None:
    case, remaining = file.case, {copy.what for copy in left}
    weights = [Copy(kind="weights", what=name_of(one), state="destroyed") for one in case.weights]
    files = [
        Copy(
            kind="source",
            what=name_of_source(source),
            state="declared_gone" if source.path in case.declared_gone else "destroyed",
            note="It no longer has the records." if source.path.exists() else "It was not found.",
        )
        for source in case.sources
    ]

    def on_their_word(copy: Copy) -> bool:
        return copy.state == "yours" and not any(s[:6] in copy.what for s in case.purged_stores)

    caches = [
        copy.model_copy(
            update={"state": "declared_gone" if on_their_word(copy) else "destroyed", "note": ""}
        )
        for copy in case.destroyed
        if copy.kind not in ("weights", "source")
    ]
    destroyed = [copy for copy in (*weights, *caches, *files) if copy.what not in remaining]
    waiting = left or case.unknown or case.questions or case.to_replace
    done = not waiting and bool(case.weights)
    closed = (case.closed_on or date.today()) if done else None
    file.record("closed" if done else "purged", copies=left, destroyed=destroyed, closed_on=closed)
