"""Finding a request's people in every lineage: by their ids, and by copies under other ids."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from privaudit.audit.errors import InputError
from privaudit.pipelines.erasure import sources
from privaudit.pipelines.erasure.case import Source
from privaudit.pipelines.erasure.people import NONE, People
from privaudit.pipelines.erasure.survey import Folder, Live
from privaudit.pipelines.files.data import read_data
from privaudit.pipelines.files.delimited import plain_name
from privaudit.pipelines.files.ids import Ids
from privaudit.pipelines.files.tables import DataFile, as_text
from privaudit.pipelines.lineage import Lineage
from privaudit.pipelines.pseudonyms import NOBODY, Key, within

# Records are taken to be alike by chance where that is common, or where many people share one.
MOST_SHARED, MOST_COPIES = 0.05, 3


@dataclass(frozen=True)
class Search:
    folders: Sequence[Folder]
    key: Key

    def name_in(self, folder: Folder, people: People) -> str | None:
        """A name of the folder that the request is about."""
        return next((name for name in folder.names if people.concern(name)), None)

    def lineage(self, folder: Folder) -> Lineage | None:
        """Under another key nobody would match, so such a lineage is none."""
        own = folder.lineage and folder.lineage.manifest.key_fingerprint == self.key.fingerprint
        return folder.lineage if own else None

    def line(self, name: str) -> list[tuple[Live, Folder]]:
        """A model's versions, in order."""
        found = ((one, f) for f in self.folders for one in f.live if one.version.name == name)
        return sorted(found, key=lambda pair: pair[0].number)

    def held(self, folder: Folder, people: People) -> np.ndarray:
        lineage = self.lineage(folder)
        return NOBODY if lineage is None else people.held_by(lineage, self.name_in(folder, people))

    def new_people(self, names: list[str] | None, column: str | None, ids: Ids) -> People:
        people = People(names, [], np.unique(self.key.of_ids(ids.values)))
        people = replace(people, names=self._names(people))
        ours = [folder for folder in self.folders if self.name_in(folder, people)]
        if any(one.lineage for one in ours) and not any(map(self.lineage, ours)):
            raise InputError(
                "The lineage was made with another key, under which nobody would match. Set "
                "PRIVAUDIT_KEY to the key of the training runs."
            )
        return replace(people, columns=[plain_name(column)] if column else self.columns(people))

    def columns(self, people: People) -> list[str]:
        """For each model, what its newest version calls a person."""
        newest = {
            name: column
            for _, lineage, name in self._concerned(people)
            if (column := lineage.manifest.columns.subject or lineage.manifest.columns.id)
        }
        return sorted(set(map(plain_name, newest.values())))

    def widened(self, people: People, ids: Ids | None = None) -> tuple[People, list[str]]:
        """With their records' pseudonyms, and notes on the `ids` that match nothing."""
        people = replace(people, names=self._names(people))
        people = replace(people, columns=people.columns or self.columns(people))
        layouts, files = defaultdict(list), dict(self._files(people))
        for _, lineage, name in self._concerned(people):
            columns = lineage.manifest.columns
            layouts[name, columns.label, *sorted(columns.features)].append(lineage)
        by_id, rows, contents = (
            replace(people, rows=NOBODY, contents=NONE),
            [people.rows],
            [people.contents],
        )
        record_columns = set(people.record_columns)
        for (name, *_), lineages in layouts.items():
            found = [by_id.held_by(lineage, name) for lineage in lineages]
            found += self._in_files(by_id, lineages[-1], files)
            rows.append(theirs := np.concatenate(found))
            contents.append(distinctive(theirs, lineages[-1].held))
            known = (
                one.manifest.columns for one in lineages if people.field_in(one.manifest.columns)
            )
            record_columns |= {plain_name(columns.id) for columns in known if columns.id}
        people = replace(
            people,
            record_columns=sorted(record_columns),
            rows=np.unique(np.concatenate(rows)),
            contents=np.unique(np.concatenate(contents)),
        )
        return people, [] if ids is None else self._unmatched(people, ids, list(files.values()))

    def _names(self, people: People) -> list[str] | None:
        """With those under which alone a version of the model lives on: a copy, or a new name."""
        if people.names is None:
            return None
        moved = (
            folder.names
            for folder in self.folders
            if folder.lineage
            and folder.lineage.manifest.job.name in people.names
            and not self.name_in(folder, people)
        )
        return list(dict.fromkeys([*people.names, *(name for names in moved for name in names)]))

    def _concerned(self, people: People) -> Iterator[tuple[Folder, Lineage, str]]:
        for folder in self.folders:
            if (name := self.name_in(folder, people)) and (lineage := self.lineage(folder)):
                yield folder, lineage, name

    def sources(self, people: People) -> list[Source]:
        jobs = (lineage.manifest.job for _, lineage, _ in self._concerned(people))
        return list({s.path: s for job in jobs for s in sources.sources_of(job.data)}.values())

    def _files(self, people: People) -> Iterator[tuple[Any, DataFile]]:
        for source in self.sources(people):
            try:
                yield source.path, read_data(source.path, source.data)
            except InputError:  # it is listed as one that cannot be checked
                continue

    def _in_files(
        self, people: People, lineage: Lineage, files: dict[Any, DataFile]
    ) -> Iterator[np.ndarray]:
        """A person who was held out may still have a copy among the training records."""
        for source in sources.sources_of(lineage.manifest.job.data):
            if (file := files.get(source.path)) is not None:
                theirs = sources.rows_by_id(file, source.data, people, self.key)
                if (records := sources.records_of(file, source.data, theirs)) is not None:
                    yield self.key.rows(records)

    def _unmatched(self, people: People, ids: Ids, files: list[DataFile]) -> list[str]:
        seen = np.concatenate([people.rows["subject"], people.rows["record"]])
        if not (lost := ~within(self.key.of_ids(ids.values), seen)).any():
            return []
        columns = [as_text(file, column) for file in files for column in people.columns]
        known = np.concatenate([ids.values[:0], *(ids for ids in columns if ids is not None)])
        other_case = ids.in_another_case(known) & ~pd.Series(ids.values).isin(known).to_numpy()
        for respell in (str.lower, str.upper, str.title):  # the file may have lost the rows
            other_case = other_case | self._anywhere(
                people, self.key.of_ids(map(respell, ids.values))
            )
        notes = [f"No record has the id on {ids.where(lost)}."]
        if (other_case := other_case & lost).any():
            problem = (
                f"What stands on {ids.where(other_case)} matches a record only in another letter "
                "case. Write it as the data does, or remove it."
            )
            if not lost.all():  # the rest would be worked, and the case would seem done
                raise InputError(problem)
            notes.append(problem)
        if (zeros := lost & ~other_case & ids.with_other_zeros(known)).any():
            notes.append(
                f"But for zeros before or after, {ids.where(zeros)} would match; ids are text."
            )
        return notes

    def _anywhere(self, people: People, wanted: np.ndarray) -> np.ndarray:
        found = [
            NOBODY,
            *(self.held(f, replace(people, ids=wanted)) for f, _, _ in self._concerned(people)),
        ]
        return within(
            wanted, np.concatenate([rows[f] for rows in found for f in ("subject", "record")])
        )


def distinctive(theirs: np.ndarray, everyone: np.ndarray) -> np.ndarray:
    """Those of their contents that another id would hardly have by chance."""
    if not len(theirs):
        return NONE
    ours = within(everyone["content"], theirs["content"])
    counts = np.unique(everyone["content"][~ours], return_counts=True)[1]
    if ((counts > 1).sum() + 1) / (len(counts) + 1) > MOST_SHARED:
        return NONE
    twins = everyone[ours & ~within(everyone["subject"], theirs["subject"])]
    contents, holders = np.unique(
        np.unique(twins[["content", "subject"]])["content"], return_counts=True
    )
    return np.setdiff1d(theirs["content"], contents[holders > MOST_COPIES])
