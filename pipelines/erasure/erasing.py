"""`erase`: from a request to a verified replacement and the evidence.

Each step first looks at what the registry already has, so a killed run goes on where it was.
"""

from typing import TYPE_CHECKING

from privaudit.audit.errors import InputError
from privaudit.audit.progress import Progress, quiet
from privaudit.audit.result import Finding
from privaudit.audit.training.executor import Executor, executor_for
from privaudit.audit.unlearning.table import METHODS
from privaudit.pipelines.erasure.case import Case, Outcome
from privaudit.pipelines.erasure.casebook import CaseFile
from privaudit.pipelines.erasure.conclusion import TITLE
from privaudit.pipelines.erasure.desk import Desk, Issued, at_the_desk
from privaudit.pipelines.erasure.intake import open_case, options_of
from privaudit.pipelines.erasure.register import read_register
from privaudit.pipelines.erasure.search import Search
from privaudit.pipelines.erasure.succession import succession
from privaudit.pipelines.job import Job, read_policy

if TYPE_CHECKING:
    from privaudit.pipelines.erasure.replacing import Workbench


def erase(job: Job, progress: Progress = quiet) -> tuple[list[Issued], list[str]]:
    """A result for each case, and why any of them could not be worked."""
    asked = job.erase
    read_policy(job.policy)
    if asked.pending and (
        asked.ids or asked.received or asked.open_only or asked.all or asked.model
    ):
        raise InputError("--pending works the cases that are open. Leave out the new request.")
    with at_the_desk(job.out, pdf=asked.pdf) as desk, executor_for(job.audit) as executor:
        work, problems = _Work(desk, executor, progress), []
        if asked.case is not None and asked.ids is None and asked.received is None:
            files = [desk.book.existing(asked.case)]
            files[0].record("changed the options", **options_of(job, files[0].case))
        elif not asked.pending:
            file, search = open_case(desk, job, progress)
            if not asked.open_only and work.replace(file, search):
                search = desk.refresh(file)
            desk.copies(file, search)
            return [desk.issue(file)], []
        else:
            files = [file for file in desk.book.of_this_registry() if file.case.state == "open"]
            files = [
                one
                for one in files
                if one.case.to_replace or one.case.unknown or one.case.questions
            ]
            for file in files:
                file.record("changed the options", **options_of(job, file.case))
        search = desk.search_for(files)
        for file in files:  # all first, so that the first replacement leaves out everyone
            desk.refresh(file, search)
        for file in sorted(files, key=lambda one: (_is_approximate(one.case), one.case.due())):
            try:
                work.replace(file, desk.search_for([file]))
            except InputError as error:
                if len(files) == 1:
                    raise
                problems.append(f"{file.case.reference}: {error}")
        search = desk.search_for(files)
        for file in files:
            desk.copies(file, desk.refresh(file, search))
        return [desk.issue(file, apart=asked.pending) for file in files], problems


def _is_approximate(case: Case) -> bool:
    return case.method is not None and not METHODS[case.method].exact


class _Work:
    def __init__(self, desk: Desk, executor: Executor, progress: Progress) -> None:
        self.desk, self.executor, self.progress = desk, executor, progress
        self.bench: Workbench | None = None

    def replace(self, file: CaseFile, search: Search) -> bool:
        """Whether there was anything to do."""
        names, replaced = file.case.to_replace, set[str]()
        if file.case.replacement is not None and len(names) > 1:
            raise InputError("--replacement is for one model, and this request concerns several.")
        for name in names:
            (outcome, is_traced), case = self._outcome(file.case, name, search, replaced), file.case
            new, accepted = outcome.replacement, list(case.accepted)
            if new and not new.exact and not outcome.failed:
                accepted.append(str(new.digest))
            others = [one for one in case.outcomes if one.name != name]
            changes = {"outcomes": [*others, outcome], "accepted": accepted}
            if new and is_traced:  # from now on it counts as holding the people
                traced = sorted({*case.scope.traced, str(new.digest)})
                changes["scope"] = case.scope.model_copy(update={"traced": traced})
            file.record("tested the replacement", **changes)
        return bool(names)

    def _outcome(
        self, case: Case, name: str, search: Search, replaced: set[str]
    ) -> tuple[Outcome, bool]:
        from privaudit.pipelines.erasure.replacing import Workbench  # it is slow to load

        desk, found = self.desk, succession(search, case, name, read_register(self.desk.store))
        if found is None:
            return _without_replacement(
                name, f"No version of {name} that holds the records is left to replace."
            )
        [folder] = (f for one, f in search.line(name) if one.version == found.original)
        if (training := folder.lineage_run_id or folder.location) in replaced:
            return _without_replacement(
                name, f"{found.original} is a copy of a version that is replaced here."
            )
        replaced.add(training)
        if self.bench is None or (self.bench.original.uri, self.bench.job) != (
            found.original.uri,
            case.job,
        ):
            means = (desk.store, desk.scratch / "models", self.executor, self.progress)
            self.bench = Workbench(
                found.original, folder.lineage, case.job, read_policy(case.job.policy), *means
            )
        outcome = self.bench.outcome(case, found)
        desk.references.update(self.bench.references)
        self.bench.references = {}
        return outcome


def _without_replacement(name: str, reason: str) -> tuple[Outcome, bool]:
    finding = Finding(check="unlearning", title=TITLE, status="pass", reason=reason)
    return Outcome(name=name, replacement=None, findings=[finding]), False
