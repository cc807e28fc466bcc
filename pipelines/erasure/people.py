"""The people of one request, as pseudonyms, and how to recognise them in lineage and in files."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from privaudit.audit.records import Records
from privaudit.pipelines.files.delimited import plain_name
from privaudit.pipelines.files.tables import DataFile, as_text
from privaudit.pipelines.lineage import Columns, Lineage
from privaudit.pipelines.pseudonyms import NOBODY, Key, among, within

NONE = np.empty(0, dtype="<u8")
ARRAYS = {"ids": NONE.dtype, "rows": NOBODY.dtype, "contents": NONE.dtype}  # as they are stored


@dataclass(frozen=True)
class People:
    names: list[str] | None  # the registered models that the request is about; None for all
    columns: list[str]  # that the request's ids are of
    ids: np.ndarray
    # What the search found.
    record_columns: list[str] = field(default_factory=list)
    rows: np.ndarray = field(default_factory=NOBODY.copy)
    contents: np.ndarray = field(default_factory=NONE.copy)  # that nobody else has by chance
    accepted: list[str] = field(default_factory=list)  # digests of approximate replacements

    def concern(self, name: str | None) -> bool:
        return self.names is None or name in self.names

    def field_in(self, columns: Columns) -> str | None:
        """Which pseudonym of a lineage the ids are. None if it knows another kind of id."""
        for name, column in (("subject", columns.subject), ("record", columns.id)):
            if column is not None and plain_name(column) in self.columns:
                return name
        return None

    def among(self, rows: np.ndarray, columns: Columns, name: str | None) -> np.ndarray:
        """In another model, an id alone may be someone else's: there the record must match."""
        found = within(rows["content"], self.contents)
        suspects = np.flatnonzero(within(rows["record"], self.rows["record"]))
        # The records' own ids serve where the request's are not known, as without a subject column.
        same_ids = (
            self.concern(name)
            and plain_name(columns.id) in self.record_columns
            and not self.field_in(columns)
        )
        found[suspects] |= same_ids or among(rows[suspects], self.rows)
        if self.concern(name) and (kind := self.field_in(columns)) is not None:
            found |= within(rows[kind], self.ids)
        return found

    def in_table(
        self, file: DataFile, own: np.ndarray | None, hashed: Callable[[str], np.ndarray]
    ) -> np.ndarray:
        """By id, also in a column that the job does not name. `own` are the ids by which it knows a
        person: if those are of the request's kind, other columns are about other things."""
        present = {c: ids for c in self.columns if (ids := as_text(file, c)) is not None}
        columns = [c for c, ids in present.items() if own is not None and np.array_equal(ids, own)]
        wanted = [(column, self.ids) for column in columns or present]
        wanted = wanted or [(c, self.rows["record"]) for c in self.record_columns if file.find(c)]
        found = np.zeros(len(file.table), dtype=bool)
        for column, theirs in wanted:
            found |= within(hashed(column), theirs)
        return found

    def held_by(self, lineage: Lineage, name: str | None) -> np.ndarray:
        """Their records among those that shaped the weights."""
        manifest = lineage.manifest
        excused = not set(self.accepted).isdisjoint([manifest.model_digest, *manifest.built_on])
        found = [
            rows[self.among(rows, manifest.columns, name)]
            for role, rows in lineage.pseudonyms.items()
            if role != "removed" and not (excused and role == "unlearned")
        ]
        return np.concatenate([NOBODY, *found])


def hashing(file: DataFile, key: Key) -> Callable[[str], np.ndarray]:
    """The pseudonyms of a column, each made once."""
    return cache(lambda column: key.of_ids(map(str, np.asarray(as_text(file, column)))))


def erased_in(
    everyone: Iterable[People], file: DataFile, records: Records, name: str | None, key: Key
) -> np.ndarray:
    """Which of a file's records are theirs. In doubt one counts: leaving it out costs little."""
    if not (everyone := list(everyone)):
        return np.zeros(len(records), dtype=bool)
    rows, found = key.rows(records), np.zeros(len(records), dtype=bool)
    hashed = hashing(file, key)
    for people in everyone:
        found |= people.in_table(file, records.people, hashed)
    ours = [people.ids for people in everyone if people.concern(name)]
    found |= within(rows["subject"], np.concatenate([NONE, *ours]))
    found |= among(rows, np.concatenate([people.rows for people in everyone]))
    found |= within(rows["content"], np.concatenate([one.contents for one in everyone]))
    return found
