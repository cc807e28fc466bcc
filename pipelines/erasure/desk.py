"""What every command on a case does: look at the registry afresh, and issue the evidence."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from privaudit.audit.policy import Policy
from privaudit.audit.result import Cost, Result
from privaudit.pipelines.erasure import private_copies
from privaudit.pipelines.erasure.casebook import Casebook, CaseFile
from privaudit.pipelines.erasure.copies import copies_of
from privaudit.pipelines.erasure.evidence import result_of
from privaudit.pipelines.erasure.findings import findings, inherited
from privaudit.pipelines.erasure.items import Item, Lookout
from privaudit.pipelines.erasure.leftovers import Leftovers
from privaudit.pipelines.erasure.register import read_register
from privaudit.pipelines.erasure.search import Search
from privaudit.pipelines.erasure.surveyor import Surveyor, scope_of
from privaudit.pipelines.erasure.traces import Traces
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
    surveyor: Surveyor
    started: float = field(default_factory=time.perf_counter)
    references: Counter[str] = field(default_factory=Counter)
    traces: dict[Path, dict[str, Traces]] = field(default_factory=dict)  # by case

    @property
    def store(self) -> Store:
        return self.book.store

    def search(self, names: list[str] | None = None) -> Search:
        """For a request about these models, or about all."""
        return Search(self.surveyor.survey(names), self.store.key)

    def search_for(self, files: Sequence[CaseFile]) -> Search:
        scope = scope_of([file.case for file in files])
        return Search(self.surveyor.survey(*scope), self.store.key)

    def refresh(self, file: CaseFile, search: Search | None = None) -> Search:
        """Versions come and go, and lineage may have been attached."""
        search, case = search or self.search_for([file]), file.case
        people = search.widened(case.people)[0]
        file.record("searched", **findings(search, people, case, case.reference))
        return search

    def copies(self, file: CaseFile, search: Search) -> list[Item]:
        """Those that remain. A closed case opens again if there are any."""
        own = file.history.folder
        others = [one.case for one in self.book.of_this_registry() if one.history.folder != own]
        file.record("searched", **inherited(file.case, others))
        look = Lookout(case := file.case, search, self.surveyor)
        leftovers = Leftovers(look, self.traces.setdefault(own, {}))
        items = copies_of(look, leftovers.items(), others)
        if case.closed_on is not None:
            for item in items:
                if item.copy.kind == "scratch" and item.destroy is not None:
                    item.destroy()
            # A later cache has not seen the people, but may have seen someone with the same id.
            items = [one for one in items if one.copy.kind not in (*private_copies.KINDS, "store")]
        left = [item for item in items if item.copy.remains]
        if case.closed_on and (left or case.unknown or case.questions or case.to_replace):
            file.record("reopened", closed_on=None, signed_by=None, signed_on=None)
        # Only a thorough look shows that a data file is free of the records.
        sure = [o for o in items if self.surveyor.thorough or o in left or o.copy.kind != "source"]
        file.record(
            "listed the copies",
            copies=[item.copy for item in left],
            destroyed=case.settled_with([item.copy for item in sure]),
            anchors=case.anchors | look.anchors,
            **leftovers.fields(),
        )
        return left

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
def at_the_desk(
    out: Path | None = None, *, pdf: bool = False, thorough: bool = False
) -> Iterator[Desk]:
    book = Casebook(Store())
    if pdf:
        from privaudit.reports.pdf import check_pdf

        check_pdf()
    with book.locked(), book.store.scratch() as scratch:
        read_register(book.store)  # before a missing key would be made anew
        book.folders  # noqa: B018
        tracking.close_abandoned()
        surveyor = Surveyor(book.store, scratch, thorough=thorough)
        yield Desk(book, scratch, out and output_folder(out), pdf, surveyor)
