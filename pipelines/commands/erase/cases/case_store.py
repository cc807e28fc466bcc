"""The cases, kept in step with the register."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from privaudit.audit.data import spellings
from privaudit.audit.schema.errors import InputError, without_credentials
from privaudit.pipelines.commands.erase.cases.case import Case
from privaudit.pipelines.commands.erase.cases.history import HISTORY, History
from privaudit.pipelines.registry import erased, locations, mlflow_workspaces
from privaudit.pipelines.state.client import Client
from privaudit.pipelines.state.pseudonyms import Key, within
from privaudit.pipelines.state.store import Store
from privaudit.pipelines.state.workspace import Workspace

log = logging.getLogger("privaudit")
LONGEST_TEXT = 500


@dataclass
class CaseFile:
    history: History
    workspace: Workspace

    @property
    def case(self) -> Case:
        fields = {k: v for event in self.history.events for k, v in event.changes.items()}
        return Case.model_validate(fields)

    def record(self, what: str, **changes: Any) -> None:
        """Add an event with whatever is news. The register goes first, to keep the people out."""
        before = self.case.model_dump(mode="json") if self.history.events else {}
        if before.get("workspace") is None:
            changes["workspace"] = mlflow_workspaces.current()
        case = Case.model_validate({**(dict(self.case) if before else {}), **changes})
        after = case.model_dump(mode="json")
        news = {name: after[name] for name in changes if before.get(name, ...) != after[name]}
        if "job" in news:  # what was given, and not the defaults, overrides a version's own job
            news["job"] = case.job.model_dump(mode="json", exclude_unset=True)
        self._enter(case)
        if news:
            self.history.append(what, news)
            self._enter(case)

    def _enter(self, case: Case) -> None:
        name, events = self.history.folder.name, len(self.history.events)
        erased.enter(self.workspace, name, case.people, events, self.history.last_digest)


@dataclass(frozen=True)
class CaseStore:
    workspace: Workspace

    @property
    def store(self) -> Store:
        return self.workspace.store

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Let in one command at a time. The system lifts the lock of one that is killed."""
        lock = FileLock(self.store.cases / "lock", mode=self.store.shared_mode & 0o660)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.warning("Waiting for another command that is working on the cases …")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    @property
    def folders(self) -> list[Path]:
        found = sorted(path.parent for path in self.store.cases.glob(f"*/{HISTORY}"))
        if found and not self.store.has_key:
            raise InputError("There are cases here, but no key. Set PRIVAUDIT_KEY to theirs.")
        return found

    def all(self) -> list[CaseFile]:
        return [CaseFile(History.read(one, self.store), self.workspace) for one in self.folders]

    def of_this_registry(self) -> list[CaseFile]:
        heads = erased.read_register(self.workspace).heads
        return [self._checked(file, heads) for file in self.all() if self._belongs(file, heads)]

    def find(self, reference: str) -> CaseFile:
        """The case of that reference, which has no events if it is new."""
        heads, key = erased.read_register(self.workspace).heads, self.store.key
        folder = self.store.cases / key.digest(f"case/{reference.strip().casefold()}")
        if folder not in self.folders:
            for other in self.folders[:1]:  # under another key the case would only seem new
                History.read(other, self.store)
        file = CaseFile(History.read(folder, self.store), self.workspace)
        if not file.history.events and folder.name in heads and heads[folder.name].events:
            raise InputError(
                "The registry knows this case, but its history is not here. Set PRIVAUDIT_HOME as "
                "it was when the case was opened, or PRIVAUDIT_CASES to the team's folder."
            )
        if file.history.events and not self._belongs(file, heads):
            if file.case.registry == self.registry or folder.name in heads:
                raise InputError(
                    "This case was opened in another workspace of MLflow. Set MLFLOW_WORKSPACE to "
                    f"{file.case.workspace or 'that one'}."
                )
            raise InputError(
                "This case was opened on another registry. Set MLFLOW_TRACKING_URI to that one, or "
                "run the command from the folder that has its mlflow.db."
            )
        return self._checked(file, heads)

    def existing(self, reference: str) -> CaseFile:
        if not (file := self.find(reference)).history.events:
            raise InputError(
                "There is no case of that reference. `privaudit cases --all` lists them."
            )
        return file

    @property
    def registry(self) -> str:
        address = without_credentials(self.workspace.registry_uri)
        if address.startswith("sqlite:///"):
            address = str(Path(address.removeprefix("sqlite:///")).resolve())
        return self.store.key.digest(address)

    def _belongs(self, file: CaseFile, heads: dict[str, erased.Head]) -> bool:
        """Whether the case is of this registry and workspace. Another workspace can delete the same
        files, but shows neither the versions that serve them nor their runs."""
        case = file.case
        if case.workspace not in (None, mlflow_workspaces.current()):
            return False
        if file.history.folder.name in heads:
            return True
        return case.registry == self.registry and (
            case.workspace is not None or _has_runs(self.workspace.client, case)
        )

    def _checked(self, file: CaseFile, heads: dict[str, erased.Head]) -> CaseFile:
        if (head := heads.get(file.history.folder.name)) is not None:
            file.history.check_end(head.events, head.last_digest)
        return file


def _has_runs(client: Client, case: Case) -> bool:
    """Whether the lineage of its weights was logged here, as far as that can be told."""
    run_ids = [one.lineage_run_id for one in case.weights if one.lineage_run_id]
    for run_id in run_ids:
        with locations.unless_missing():
            return client.get_run(run_id) is not None
    return not run_ids and not mlflow_workspaces.are_enabled(client)


def names_them(text: str, ids: np.ndarray, key: Key) -> bool:
    """Whether one of the ids stands in the text."""
    edges = [0, *(end for gap in re.finditer(r"[\W_]", text) for end in gap.span()), len(text)]
    runs = {text[start:end] for start in edges for end in edges if 0 < end - start <= 100}
    # A short number is as likely a year or a ticket's number.
    runs = {run for run in runs if run == text or not (run.isdigit() and len(run) < 5)}
    return bool(within(key.of_ids({*runs, *map(spellings.canonical, runs)}), ids).any())


def free_text(text: str, option: str, ids: np.ndarray, key: Key) -> str:
    """Check a text that goes into the report and to MLflow, and so must not name the person."""
    if not 0 < len(text := text.strip()) <= LONGEST_TEXT or not text.isprintable():
        raise InputError(f"{option} needs one line of text, of at most {LONGEST_TEXT} characters.")
    if names_them(text, ids, key):
        raise InputError(
            f"{option} holds one of the request's ids, and would put it into the report. Word it "
            "without the id."
        )
    return text
