"""A case's history: events that are only ever added, each keyed to all those before it."""

import getpass
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.part import Part
from privaudit.pipelines.state.store import Store

HISTORY = "history.jsonl"


class Tampered(InputError):  # noqa: N818
    """A history is not as it was written."""


class Event(Part):
    schema_version: Literal[1] = Field(default=1, alias="schema")
    at: str
    by: str
    what: str
    changes: dict[str, Any]
    key_fingerprint: str
    digest: str = ""


@dataclass
class History:
    folder: Path  # its name is the keyed digest of the case's reference
    store: Store
    events: list[Event]

    @classmethod
    def read(cls, folder: Path, store: Store) -> "History":
        history, path, key = cls(folder, store, []), folder / HISTORY, store.key
        lines = path.read_bytes().splitlines() if path.exists() else []
        for number, line in enumerate(lines, 1):
            try:
                event = Event.model_validate_json(line)
            except ValidationError:
                event = None
            if event is not None and number == 1 and event.key_fingerprint != key.fingerprint:
                raise InputError(
                    f"The case in {folder} was opened with another key. Set PRIVAUDIT_KEY to that."
                )
            if event is None or event.digest != history._digest(event):
                raise Tampered(
                    f"{path} has been tampered with: event {number} is not as it was written, or "
                    "not in its place. Restore the file from a backup."
                )
            history.events.append(event)
        return history

    @property
    def last_digest(self) -> str:
        return self.events[-1].digest if self.events else ""

    def append(self, what: str, changes: dict[str, Any]) -> None:
        event = Event(
            at=datetime.now(UTC).isoformat(timespec="seconds"),
            by=getpass.getuser(),
            what=what,
            changes=changes,
            key_fingerprint=self.store.key.fingerprint,
        )
        event.digest, path = self._digest(event), self.folder / HISTORY
        with self.store.shared_file(path) as file:  # a kill must not leave half a line
            file.write(path.read_bytes() if self.events else b"")
            file.write(f"{event.model_dump_json()}\n".encode())
        self.events.append(event)

    def check_end(self, events: int, last_digest: str) -> None:
        """Check the end against the registry's, since the chain alone cannot show a lost one."""
        if events and [event.digest for event in self.events[events - 1 : events]] != [last_digest]:
            raise Tampered(
                f"{self.folder / HISTORY} has been tampered with: the registry knows of {events} "
                "events, and it does not have them. Restore the file from a backup."
            )

    def _digest(self, event: Event) -> str:
        content = json.dumps(event.model_dump(exclude={"digest"}), sort_keys=True)
        return self.store.key.digest(f"{self.folder.name}/{self.last_digest}/{content}")
