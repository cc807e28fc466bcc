"""`cases`: the deadlines, what people did about a case, and the check of its history."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from privaudit.audit.errors import InputError
from privaudit.pipelines.erasure import deadlines
from privaudit.pipelines.erasure.case import Case
from privaudit.pipelines.erasure.casebook import Casebook, CaseFile, free_text
from privaudit.pipelines.erasure.desk import Issued, at_the_desk
from privaudit.pipelines.erasure.evidence import digest_of
from privaudit.pipelines.erasure.history import History, Tampered
from privaudit.pipelines.erasure.register import read_register
from privaudit.pipelines.erasure.revisiting import to_look_at
from privaudit.pipelines.pseudonyms import Key
from privaudit.pipelines.results import read_result
from privaudit.pipelines.store import Store

Change = Callable[[Case, Key], dict[str, Any]]


@dataclass(frozen=True)
class Row:
    case: Case
    due: date
    days_left: int | None
    to_look_at: list[str]  # versions that were registered after it was closed


def rows(holidays: str | None) -> list[Row]:
    days = deadlines.read_holidays(holidays)
    book = Casebook(Store())
    cases, new = [file.case for file in book.all()], dict[str, list[str]]()
    if any(case.state == "closed" for case in cases):
        new = to_look_at([file.case for file in book.of_this_registry()], book.store)
    found = [Row(c, c.due(days), c.days_left(days), new.get(c.reference, [])) for c in cases]
    return sorted(found, key=lambda row: (row.days_left is None, row.due, row.case.reference))


def update(reference: str, what: str, change: Change, out: Path | None, pdf: bool) -> Issued:
    with at_the_desk(out, pdf=pdf) as desk:
        file = desk.book.existing(reference)
        change(file.case, desk.store.key)  # bad input changes nothing
        if file.case.state != "closed" or to_look_at([file.case], desk.store):
            desk.copies(file, desk.refresh(file))
        file.record(what, **change(file.case, desk.store.key))
        return desk.issue(file)


def extension(reason: str, on: str | None) -> Change:
    def change(case: Case, key: Key) -> dict[str, Any]:
        told = deadlines.past_date(on, "--on", case.received)
        if case.extended_on is not None:
            raise InputError(f"The case was extended on {case.extended_on}, and can be only once.")
        if told > case.due():
            raise InputError(
                f"The person must be told of an extension by {case.due()}. If they were, give "
                "that day with --on."
            )
        reason_given = free_text(reason, "--reason", case.people.known, key)
        return {"extended_on": told, "extension_reason": reason_given}

    return change


def answer(on: str | None) -> Change:
    return lambda case, key: {"answered_on": deadlines.past_date(on, "--on", case.received)}


def sign_off(by: str) -> Change:
    def change(case: Case, key: Key) -> dict[str, Any]:
        if case.state == "open":
            raise InputError("The case is still open. Sign it off once `purge` has closed it.")
        return {
            "signed_by": free_text(by, "--by", case.people.known, key),
            "signed_on": date.today(),
        }

    return change


def check(result: Path | None) -> tuple[list[CaseFile], list[str]]:
    """The cases whose history is whole, and what is wrong with the others."""
    book = Casebook(store := Store())
    heads, whole, problems = read_register(store).heads, list[CaseFile](), []
    with book.locked():
        for folder in book.folders:
            try:
                history = History.read(folder, store)
                if (head := heads.get(folder.name)) is not None:
                    history.check_end(head.events, head.last_digest)
                elif not history.events or CaseFile(history, store).case.registry == book.registry:
                    raise Tampered(f"The case in {folder} has been taken out of the register.")
                whole.append(CaseFile(history, store))
            except InputError as error:
                problems.append(str(error))
    here = {folder.name for folder in book.folders}
    if lost := [name for name, head in heads.items() if head.events and name not in here]:
        problems.append(
            f"The history of {len(lost)} of the register's cases is not here: it was deleted, or "
            "is in another folder of cases."
        )
    if result is not None:
        issued = {event.changes.get("issued") for file in whole for event in file.history.events}
        given = read_result(result)
        digest = digest_of(given, store.key)
        if given.erasure is None or given.erasure.digest != digest or digest not in issued:
            problems.append(f"{result} is not a result that was issued here, or has been changed.")
    return whole, problems
