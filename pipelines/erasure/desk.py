"""What every command on a case does: look at the registry afresh, and issue the evidence."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from privaudit.audit.policy import Policy
from privaudit.audit.result import Cost, Result
from privaudit.pipelines.erasure.casebook import Casebook, CaseFile
from privaudit.pipelines.erasure.copies import Item, copies_of
from privaudit.pipelines.erasure.evidence import result_of
from privaudit.pipelines.erasure.findings import findings
from privaudit.pipelines.erasure.register import read_register
from privaudit.pipelines.erasure.search import Search
from privaudit.pipelines.erasure.survey import survey
from privaudit.pipelines.job import read_policy
from privaudit.pipelines.recording import record
from privaudit.pipelines.registry import tracking
from privaudit.pipelines.results import output_folder, write_pdf
from privaudit.pipelines.store import Store


@dataclass(frozen=True)
class Issued:
    result: Result
    report: Path
    pdf: Path | None = None


@dataclass
class Desk:
    book: Casebook
    scratch: Path
    out: Path | None
    pdf: bool
    started: float = field(default_factory=time.perf_counter)
    references: Counter[str] = field(default_factory=Counter)

    @property
    def store(self) -> Store:
        return self.book.store

    def search(self) -> Search:
        return Search(survey(self.scratch), self.store.key)

    def refresh(self, file: CaseFile, search: Search | None = None) -> Search:
        """Versions come and go, and lineage may have been attached."""
        search, case = search or self.search(), file.case
        file.record("searched", **findings(search, search.widened(case.people)[0], case))
        return search

    def copies(self, file: CaseFile, search: Search, *, thorough: bool = False) -> list[Item]:
        others = [
            one.case
            for one in self.book.of_this_registry()
            if one.history.folder != file.history.folder
        ]
        items = copies_of(file.case, search.folders, others, self.store, thorough=thorough)
        if file.case.closed_on is not None:
            for item in items:
                if item.copy.kind == "scratch" and item.destroy is not None:
                    item.destroy()
            # A later cache has not seen the people, but may have seen someone with the same id.
            items = [item for item in items if item.copy.kind in ("weights", "source")]
            if items or file.case.unknown or file.case.to_replace:
                file.record("reopened", closed_on=None, signed_by=None, signed_on=None)
        file.record("listed the copies", copies=[item.copy for item in items])
        return items

    def issue(self, file: CaseFile, *, apart: bool = False) -> Issued:
        """`apart` puts it into a folder of its own."""
        case, out, name = file.case, self.out, file.history.folder.name[:8]
        if out is not None and apart:
            plain = re.sub(r"[^\w-]+", "-", case.reference)[:60]
            out /= plain if plain == case.reference else f"{plain}-{name}"
        cost = Cost(
            seconds=round(time.perf_counter() - self.started, 1),
            references_trained=self.references["trained"],
            references_reused=self.references["reused"],
        )
        path = case.job.policy
        policy = read_policy(path) if path and path.exists() else Policy.default()
        result = result_of(case, policy, cost, self.store.key)
        assert result.erasure is not None
        file.record("issued a report", issued=result.erasure.digest)
        with tracking.run(f"erasure {name}", "erasure") as run_id:
            report = record(result, run_id, out)
        return Issued(result, report, write_pdf(result, report.parent) if self.pdf else None)


@contextmanager
def at_the_desk(out: Path | None = None, *, pdf: bool = False) -> Iterator[Desk]:
    book = Casebook(Store())
    if pdf:
        from privaudit.reports.pdf import check_pdf

        check_pdf()
    with book.locked(), book.store.scratch() as scratch:
        read_register(book.store)  # before a missing key would be made anew
        book.folders  # noqa: B018
        tracking.close_abandoned()
        yield Desk(book, scratch, out and output_folder(out), pdf)
