"""`cases`: the deadlines, what people did about a case, and the check of its history."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from privaudit.audit.schema.errors import InputError
from privaudit.pipelines.commands.erase.cases import deadlines
from privaudit.pipelines.commands.erase.cases.case import Case
from privaudit.pipelines.commands.erase.cases.case_result import digest_of
from privaudit.pipelines.commands.erase.cases.case_store import CaseFile, CaseStore, free_text
from privaudit.pipelines.commands.erase.cases.history import History, Tampered
from privaudit.pipelines.commands.erase.search.revisiting import to_look_at
from privaudit.pipelines.commands.erase.session import Issued, case_session
from privaudit.pipelines.config.job import Job
from privaudit.pipelines.data.readers.results import read_result
from privaudit.pipelines.registry.erased import read_register
from privaudit.pipelines.state.pseudonyms import Key
from privaudit.pipelines.state.workspace import Workspace

CaseChange = Callable[[Case, Key], dict[str, Any]]


@dataclass(frozen=True)
class CaseRow:
    case: Case
    due: date
    days_left: int | None
    to_look_at: list[str]  # versions that were registered after it was closed


def rows(holidays: str | None, workspace: Workspace) -> list[CaseRow]:
    days = deadlines.read_holidays(holidays)
    case_store = CaseStore(workspace)
    cases, new = [file.case for file in case_store.all()], dict[str, list[str]]()
    if any(case.state == "closed" for case in cases):
        new = to_look_at([file.case for file in case_store.of_this_registry()], workspace)
    found = [CaseRow(c, c.due(days), c.days_left(days), new.get(c.reference, [])) for c in cases]
    return sorted(found, key=lambda row: (row.days_left is None, row.due, row.case.reference))


def update(reference: str, what: str, change: CaseChange, job: Job, workspace: Workspace) -> Issued:
    with case_session(workspace, job.out, pdf=job.erase.pdf) as session:
        file = session.case_store.existing(reference)
        change(file.case, workspace.key)  # bad input changes nothing
        if file.case.state != "closed" or to_look_at([file.case], workspace):
            session.copies(file, session.refresh(file))
        file.record(what, **change(file.case, workspace.key))
        return session.issue(file)


def extension(reason: str, on: str | None) -> CaseChange:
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


def answer(on: str | None) -> CaseChange:
    return lambda case, key: {"answered_on": deadlines.past_date(on, "--on", case.received)}


def sign_off(by: str) -> CaseChange:
    def change(case: Case, key: Key) -> dict[str, Any]:
        if case.state == "open":
            raise InputError("The case is still open. Sign it off once `purge` has closed it.")
        name = free_text(by, "--by", case.people.known, key)
        return {"signed_by": name, "signed_on": date.today()}

    return change


def check(result: Path | None, workspace: Workspace) -> tuple[list[CaseFile], list[str]]:
    """The cases whose history is whole, and what is wrong with the others."""
    case_store, store = CaseStore(workspace), workspace.store
    heads, whole, problems = read_register(workspace).heads, list[CaseFile](), []
    with case_store.locked():
        for folder in case_store.folders:
            try:
                file = CaseFile(History.read(folder, store), workspace)
                if (head := heads.get(folder.name)) is not None:
                    file.history.check_end(head.events, head.last_digest)
                elif not file.history.events or file.case.registry == case_store.registry:
                    raise Tampered(f"The case in {folder} has been taken out of the register.")
                whole.append(file)
            except InputError as error:
                problems.append(str(error))
    here = {folder.name for folder in case_store.folders}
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
