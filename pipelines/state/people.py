"""The people of one request, as pseudonyms, and how to recognise them in lineage and in files."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np

from privaudit.audit.data.records import Records
from privaudit.audit.schema.part import Part
from privaudit.pipelines.data.readers.data_file import DataFile, as_text
from privaudit.pipelines.data.readers.delimited import plain_name
from privaudit.pipelines.state.lineage import Columns, Lineage
from privaudit.pipelines.state.pseudonyms import NO_SPELLINGS, NOBODY, Key, among, within

NONE = np.empty(0, dtype="<u8")
# A value that names one person, as words: the first of them, all of them, and how many they are.
PHRASES = np.dtype([("first", "<u8"), ("whole", "<u8"), ("words", "u1")])
# A cell of one of their rows. Cells whose weights add up to 1 tell the row from everyone else's.
CELLS = np.dtype(
    [("row", "<u8"), ("column", "<u8"), ("value", "<u8"), ("weight", "<f4"), ("number", "?")]
)
# The columns that a model of theirs was trained on.
HEADERS = np.dtype([("layout", "<u8"), ("column", "<u8"), ("is_label", "?")])
# As they are stored. The register, which everyone with the registry can read, gets no values.
REGISTERED = {
    "ids": NONE.dtype,
    "rows": NOBODY.dtype,
    "contents": NONE.dtype,
    "spellings": NO_SPELLINGS.dtype,
    "confirmed": NONE.dtype,
    "refused": NONE.dtype,
    "weights": NONE.dtype,
}
STORED = {
    **REGISTERED,
    "excused": NONE.dtype,
    "taken": NONE.dtype,
    "phrases": PHRASES,
    "cells": CELLS,
    "headers": HEADERS,
}
# Records are taken to be alike by chance where that is common, or where many people share one.
MOST_SHARED, MOST_COPIES = 0.05, 3

Hashed = Callable[[str], np.ndarray]  # a column's name -> the spellings of its cells


class Scope(Part):
    """Which models are about the people, where their lineage alone does not say."""

    # Under --all, those in which an id that may recur by chance is theirs. None stands for all.
    related: list[str] | None = None
    unrelated: list[str] = []  # on the user's word
    traced: list[str] = []  # digests of replacements whose files hold a value of theirs


@dataclass(frozen=True)
class People:
    names: list[str] | None  # the registered models that the request is about; None for all
    columns: list[str]  # that the request's ids are of
    ids: np.ndarray  # as the request spells them
    # What the search found.
    record_columns: list[str] = field(default_factory=list)
    rows: np.ndarray = field(default_factory=NOBODY.copy)
    contents: np.ndarray = field(default_factory=NONE.copy)  # that nobody else has by chance
    accepted: list[str] = field(default_factory=list)  # digests of approximate replacements
    spellings: np.ndarray = field(default_factory=NO_SPELLINGS.copy)  # the ids, and all like them
    weights: np.ndarray = field(default_factory=NONE.copy)  # digests of models that hold them
    phrases: np.ndarray = field(default_factory=lambda: np.empty(0, PHRASES))
    cells: np.ndarray = field(default_factory=lambda: np.empty(0, CELLS))
    headers: np.ndarray = field(default_factory=lambda: np.empty(0, HEADERS))
    taken: np.ndarray = field(default_factory=NONE.copy)  # the rows that those came from, by file
    # What the user decided. Spellings are named by their canonical form.
    confirmed: np.ndarray = field(default_factory=NONE.copy)
    refused: np.ndarray = field(default_factory=NONE.copy)
    excused: np.ndarray = field(default_factory=NONE.copy)  # values that are not theirs alone
    scope: Scope = field(default_factory=Scope)

    @property
    def has_values(self) -> bool:
        """Whether their rows could be read while the case was open."""
        return bool(len(self.phrases) or len(self.cells))

    @cached_property
    def known(self) -> np.ndarray:
        """The ids in every spelling that is surely theirs, or that the user says is."""
        seen = self.spellings
        asked = seen["canonical"][np.isin(seen["exact"], self.ids)]
        theirs = np.concatenate([self.ids, asked, self.confirmed])
        return np.union1d(theirs, seen["exact"][np.isin(seen["canonical"], theirs)])

    @cached_property
    def doubtful(self) -> np.ndarray:
        """The spellings that may be theirs or someone else's, and wait for the user's word."""
        decided = np.append(self.known, self.refused)
        return np.asarray(self.spellings[~np.isin(self.spellings["canonical"], decided)])

    def are(self, spellings: np.ndarray) -> np.ndarray:
        """Which of these are surely their ids."""
        return _in_any_form(spellings, self.known, "exact", "canonical")

    def may_be(self, spellings: np.ndarray) -> np.ndarray:
        """Which are like their ids, and not known to be someone else's."""
        refused = within(spellings["canonical"], self.refused)
        return np.asarray(self.are(spellings) | (self._alike(spellings) & ~refused))

    def with_spellings(self, spellings: np.ndarray) -> "People":
        """Add those of a lineage's or a file's spellings that are like their ids."""
        if not len(found := spellings[self._alike(spellings)]):
            return self
        return replace(self, spellings=np.union1d(self.spellings, found))

    def _alike(self, spellings: np.ndarray) -> np.ndarray:
        ours = np.concatenate([self.ids, self.spellings["loose"], self.spellings["exact"]])
        return _in_any_form(spellings, ours, "exact", "canonical", "loose")

    def concern(self, name: str | None) -> bool:
        return name not in self.scope.unrelated if self.names is None else name in self.names

    def go_by_id(self, name: str | None) -> bool:
        """Whether in that model their id is enough to know them by."""
        return self.concern(name) and (self.scope.related is None or name in self.scope.related)

    def field_in(self, columns: Columns) -> str | None:
        """Which pseudonym of a lineage the ids are. None if it knows another kind of id."""
        for name, column in (("subject", columns.subject), ("record", columns.id)):
            if column is not None and plain_name(column) in self.columns:
                return name
        return None

    def among(self, rows: np.ndarray, columns: Columns, name: str | None) -> np.ndarray:
        """Which rows are theirs. In another model ids may be strangers': records must match."""
        found = within(rows["content"], self.contents)
        suspects = np.flatnonzero(within(rows["record"], self.rows["record"]))
        # The records' own ids serve where the request's are not known, as without a subject column.
        same_ids = (
            self.go_by_id(name)
            and plain_name(columns.id) in self.record_columns
            and not self.field_in(columns)
        )
        found[suspects] |= same_ids or among(rows[suspects], self.rows)
        if self.go_by_id(name) and (kind := self.field_in(columns)) is not None:
            found |= within(rows[kind], self.known)
        return found

    def id_columns(self, file: DataFile, own: np.ndarray | None) -> list[str]:
        """Also one that the job does not name. `own` are the ids by which the job knows a person:
        if those are of the request's kind, other columns are about other things."""
        present = {c: ids for c in self.columns if (ids := as_text(file, c)) is not None}
        columns = [c for c, ids in present.items() if own is not None and np.array_equal(ids, own)]
        return columns or list(present)

    def in_table(
        self, file: DataFile, own: np.ndarray | None, hashed: Hashed, *, in_doubt: bool = False
    ) -> np.ndarray:
        """Their rows, by id. `in_doubt` adds those whose spelling may be theirs."""
        found, columns = np.zeros(len(file.table), dtype=bool), self.id_columns(file, own)
        for column in columns:
            found |= (self.may_be if in_doubt else self.are)(hashed(column))
        for column in () if columns else filter(file.find, self.record_columns):
            found |= _in_any_form(hashed(column), self.rows["record"], "exact", "canonical")
        return found

    def held_by(self, lineage: Lineage, name: str | None) -> np.ndarray:
        """Their records among those that shaped the weights."""
        people, columns = self.with_spellings(lineage.spellings), lineage.manifest.columns
        found = [rows[people.among(rows, columns, name)] for rows in self._shaping(lineage)]
        if lineage.manifest.model_digest in self.scope.traced:
            found.append(self.rows)
        return np.concatenate([NOBODY, *found])

    def can_be_cleared_by(self, lineage: Lineage | None) -> bool:
        """Whether a lineage that lacks them is evidence: by their ids, and nobody's mere word."""
        if lineage is None or self.field_in(lineage.manifest.columns) is None:
            return False
        return not lineage.manifest.declared or lineage.manifest.removal is not None

    def undecided_in(self, lineage: Lineage, name: str | None) -> np.ndarray:
        """The ids of its records that may be theirs, and wait for the user's word."""
        columns = lineage.manifest.columns
        if not self.concern(name) or (kind := self.field_in(columns)) is None:
            return NONE
        people, found = self.with_spellings(lineage.spellings), [NONE]
        wanted = np.append(people.doubtful["exact"], NONE if self.go_by_id(name) else people.known)
        for rows in self._shaping(lineage) if len(wanted) else ():
            suspects = rows[within(rows[kind], wanted)]
            found.append(suspects[kind][~people.among(suspects, columns, name)])
        return np.unique(np.concatenate(found))

    def _shaping(self, lineage: Lineage) -> list[np.ndarray]:
        manifest = lineage.manifest
        excused = not set(self.accepted).isdisjoint([manifest.model_digest, *manifest.built_on])
        return [
            rows
            for role, rows in lineage.pseudonyms.items()
            if role != "removed" and not (excused and role == "unlearned")
        ]


def _in_any_form(spellings: np.ndarray, wanted: np.ndarray, *forms: str) -> np.ndarray:
    return np.asarray(np.logical_or.reduce([within(spellings[form], wanted) for form in forms]))


def hashing(file: DataFile, key: Key) -> Hashed:
    """The spellings of a column, each made once."""
    return cache(lambda column: key.spellings(np.asarray(as_text(file, column))))


def erased_in(
    everyone: Iterable[People],
    file: DataFile,
    records: Records,
    name: str | None,
    key: Key,
    *,
    in_doubt: bool = True,
) -> np.ndarray:
    """Which of a file's records are theirs. In doubt one counts: leaving it out costs little."""
    found = np.zeros(len(records), dtype=bool)
    if not (everyone := list(everyone)):
        return found
    rows, hashed = key.rows(records), hashing(file, key)
    subjects = cache(lambda: key.spellings(records.people))
    for people in (one for one in everyone if name not in one.scope.unrelated):
        found |= people.in_table(file, records.people, hashed, in_doubt=in_doubt)
        if people.concern(name):
            found |= (people.may_be if in_doubt else people.are)(subjects())
    found |= among(rows, np.concatenate([people.rows for people in everyone]))
    found |= within(rows["content"], np.concatenate([one.contents for one in everyone]))
    return found


def distinctive(theirs: np.ndarray, everyone: np.ndarray) -> np.ndarray:
    """Those of their contents that another id would hardly have by chance."""
    if not len(theirs):
        return NONE
    ours = within(everyone["content"], theirs["content"])
    if are_often_alike(everyone["content"][~ours]):
        return NONE
    twins = everyone[ours & ~within(everyone["subject"], theirs["subject"])]
    contents, holders = np.unique(
        np.unique(twins[["content", "subject"]])["content"], return_counts=True
    )
    return np.setdiff1d(theirs["content"], contents[holders > MOST_COPIES])


def are_often_alike(contents: np.ndarray) -> bool:
    counts = np.unique(contents, return_counts=True)[1]
    return bool(((counts > 1).sum() + 1) / (len(counts) + 1) > MOST_SHARED)
