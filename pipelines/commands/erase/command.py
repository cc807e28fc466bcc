"""`erase`: from a request to a verified replacement and the evidence.

Each step first looks at what the registry already has, so a killed run goes on where it was.
"""

from typing import TYPE_CHECKING

from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.result import Finding
from privaudit.audit.unlearning.table import METHODS
from privaudit.pipelines.commands.erase.cases.case import TITLE, Case, ModelOutcome
from privaudit.pipelines.commands.erase.cases.case_store import CaseFile
from privaudit.pipelines.commands.erase.intake import open_case, options_of
from privaudit.pipelines.commands.erase.search.lineage_search import LineageSearch
from privaudit.pipelines.commands.erase.session import CaseSession, Issued, case_session
from privaudit.pipelines.commands.erase.succession import succession
from privaudit.pipelines.config.job import Job
from privaudit.pipelines.config.policies import read_policy
from privaudit.pipelines.registry.erased import read_register
from privaudit.pipelines.state.workspace import Workspace

if TYPE_CHECKING:
    from privaudit.pipelines.commands.erase.replacer import Replacer


def erase(job: Job, workspace: Workspace) -> tuple[list[Issued], list[str]]:
    """Work the cases asked for. Returns a result for each, and why any could not be worked."""
    asked = job.erase
    read_policy(job.policy)
    if asked.pending and (
        asked.ids or asked.received or asked.open_only or asked.all or asked.model
    ):
        raise InputError("--pending works the cases that are open. Leave out the new request.")
    with (
        workspace.with_workers(job.audit) as workspace,
        case_session(workspace, job.out, pdf=asked.pdf) as session,
    ):
        work, problems = _Work(session), []
        if asked.case is not None and asked.ids is None and asked.received is None:
            files = [session.case_store.existing(asked.case)]
        elif asked.pending:
            every = session.case_store.of_this_registry()
            files = [one for one in every if one.case.state == "open" and one.case.has_work]
        else:
            file, search = open_case(session, job)
            if not asked.open_only and work.replace(file, search):
                search = session.refresh(file)
            session.copies(file, search)
            return [session.issue(file)], []
        for file in files:
            file.record("changed the options", **options_of(workspace.client, job, file.case))
        search = session.search_for(files)
        for file in files:  # all first, so that the first replacement leaves out everyone
            session.refresh(file, search)
        for file in sorted(files, key=lambda one: (_is_approximate(one.case), one.case.due())):
            try:
                work.replace(file, session.search_for([file]))
            except InputError as error:
                if len(files) == 1:
                    raise
                problems.append(f"{file.case.reference}: {error}")
        search = session.search_for(files)
        for file in files:
            session.copies(file, session.refresh(file, search))
        return [session.issue(file, apart=asked.pending) for file in files], problems


def _is_approximate(case: Case) -> bool:
    return case.method is not None and not METHODS[case.method].exact


class _Work:
    def __init__(self, session: CaseSession) -> None:
        self.session = session
        self.replacer: Replacer | None = None

    def replace(self, file: CaseFile, search: LineageSearch) -> bool:
        """Replace each of the case's models that waits for it, and say whether there was one."""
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
        self, case: Case, name: str, search: LineageSearch, replaced: set[str]
    ) -> tuple[ModelOutcome, bool]:
        from privaudit.pipelines.commands.erase.replacer import Replacer  # it is slow to load

        session, workspace = self.session, self.session.workspace
        found = succession(search, case, name, read_register(workspace))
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
        one = self.replacer
        if one is None or (one.original.uri, one.job) != (found.original.uri, case.job):
            policy, scratch = read_policy(case.job.policy), session.scratch / "models"
            one = Replacer(found.original, folder.lineage, case.job, policy, workspace, scratch)
        self.replacer = one
        outcome = self.replacer.outcome(case, found)
        session.references.update(self.replacer.references)
        self.replacer.references = {}
        return outcome


def _without_replacement(name: str, reason: str) -> tuple[ModelOutcome, bool]:
    finding = Finding(check="unlearning", title=TITLE, status="pass", reason=reason)
    return ModelOutcome(name=name, replacement=None, findings=[finding]), False
