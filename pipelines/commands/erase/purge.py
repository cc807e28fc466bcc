"""`purge`: destroying the copies that are ours, and closing the case once no copy is left."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from privaudit.audit.schema.erasure import Copy
from privaudit.audit.schema.errors import InputError, without_credentials
from privaudit.pipelines.commands.erase.cases.case_store import CaseFile
from privaudit.pipelines.commands.erase.copies import private_copies
from privaudit.pipelines.commands.erase.copies.items import ListedCopy, declaration, gone
from privaudit.pipelines.commands.erase.session import Issued, case_session
from privaudit.pipelines.config.job import Job
from privaudit.pipelines.registry import locations
from privaudit.pipelines.registry.tracking import is_refusal
from privaudit.pipelines.state.workspace import Workspace


@dataclass(frozen=True)
class Purged:
    issued: Issued
    left: list[ListedCopy]
    destroyed: Sequence[Copy] = ()  # by this run
    declared: Sequence[ListedCopy] = ()  # likewise

    @property
    def is_refused(self) -> bool:
        """Whether a copy that is ours had to stay."""
        return any(
            copy.state in ("to_destroy", "in_service", "waiting")
            or (copy.kind, copy.state) == ("weights", "unseen")
            for copy in (item.copy for item in self.left)
        )


def purge(
    reference: str,
    job: Job,
    workspace: Workspace,
    *,
    yes: bool,
    declare_gone: bool = False,
    named: Sequence[str] = (),
) -> Purged:
    """List the copies, and with `yes` destroy ours. Those `named` are declared gone."""
    if named and not declare_gone:
        raise InputError(
            "Copies are named only for --declare-gone. A purge takes all that it lists."
        )
    if declare_gone and not yes:
        raise InputError("--declare-gone is recorded in the case, so it needs --yes.")
    with case_session(workspace, job.out, pdf=job.erase.pdf, thorough=True) as session:
        file = session.case_store.existing(reference)
        items = session.copies(file, search := session.refresh(file))
        if not yes:
            return Purged(session.issue(file), items)
        if declared := _chosen(items, named) if declare_gone else []:
            words = [
                declaration(at, session.workspace.key) for item in declared for at in item.places
            ]
            labels = ", ".join(item.copy.label for item in declared)
            file.record(f"declared gone: {labels}", declared=[*file.case.declared, *words])
            items = session.copies(file, search)
        failures = {item.copy.label: why for item in items if (why := _destroy(item, file))}
        left = session.copies(file, session.refresh(file))  # the check that each is gone
        for item in left:
            item.copy.note = failures.get(item.copy.label, item.copy.note)
        if not file.case.to_replace and not any(o.copy.kind in private_copies.KINDS for o in left):
            stores = sorted({*file.case.purged_stores, workspace.store.name})
            file.record("purged a private store", purged_stores=stores)
        _settle(file, [item.copy for item in left])
        remaining = {item.copy.label for item in left}
        destroyed = [o.copy for o in items if o.destroy and o.copy.label not in remaining]
        return Purged(session.issue(file), left, destroyed, declared)


def _chosen(items: list[ListedCopy], named: Sequence[str]) -> list[ListedCopy]:
    """What is declared. With no name, that is the one copy which cannot be checked."""
    declarable = [item for item in items if item.copy.declarable]
    choices = "".join(f"\n  {item.copy.label}  {item.copy.what}" for item in declarable)
    if not named:
        unchecked = [item for item in declarable if not item.is_contradicted]
        if declarable and len(unchecked) != 1:
            raise InputError(f"Say which copies you declare: --declare-gone LABEL …{choices}")
        return unchecked
    chosen = []
    for number, name in enumerate(named, 1):
        path = locations.plain(name)
        found = [item for item in declarable if item.copy.label == name] or [
            ListedCopy(item.copy, places=[at])
            for item in declarable
            for at in item.places
            if path == locations.plain(at)
        ]
        if not found:
            remedy = f"Give the label or path of one of these:{choices}" if choices else "None can."
            raise InputError(
                f"Name {number} of --declare-gone is no copy that can be declared. {remedy}"
            )
        chosen += found
    return chosen


def _destroy(item: ListedCopy, file: CaseFile) -> str | None:
    """Destroy a copy if it is ours. Returns why that failed, if it did."""
    if item.destroy is None:
        return None
    try:
        item.destroy()
    except Exception as error:
        if not isinstance(error, InputError | OSError) and not is_refusal(error):
            raise
        said = without_credentials(str(error)).partition("\n")[0][:200]
        cause = getattr(error, "strerror", None) or said
        return f"It could not be destroyed ({cause}). Mend that or delete it, and purge again."
    if item.copy.kind == "weights":  # a store that is now empty looks like one that is away
        file.record("destroyed weights", destroyed=file.case.settled_with([gone(item.copy).copy]))
    return None


def _settle(file: CaseFile, left: list[Copy]) -> None:
    case = file.case
    waiting = left or case.has_work
    closed = (case.closed_on or date.today()) if case.weights and not waiting else None
    file.record("closed" if closed else "purged", copies=left, closed_on=closed)
