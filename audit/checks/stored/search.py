"""One search for the records in everything that ships with a model."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from privaudit.audit.checks.stored.cells import inputs_of, table_of
from privaudit.audit.checks.stored.chance import Hit
from privaudit.audit.checks.stored.columns import SomeColumns
from privaudit.audit.checks.stored.lines import lines_of, tables_in
from privaudit.audit.checks.stored.objects import Walk
from privaudit.audit.checks.stored.rows import NUMBERS_AT_ONCE, WholeRows
from privaudit.audit.checks.stored.runs import Runs
from privaudit.audit.checks.stored.sightings import Sightings
from privaudit.audit.checks.stored.views import by_hand
from privaudit.audit.data.pieces import Bundle, Holder, Obstacle, Piece, Place, Unread
from privaudit.audit.data.records import Records, join

MOST_LISTS, FEWEST_NUMBERS = 64, 3  # the columns of a wider array are no lists of people
LONG_TEXT = 2**20
NAMES = Place("the names of the files", Holder.FILE)
UNNAMED = "a file that is named after a person"


@dataclass(frozen=True)
class SearchOutcome:
    found: dict[Place, Hit]
    unread: list[Unread]
    files: int | None  # how many were read. None if the model is only in memory


def search(model: Any, bundle: Bundle, members: Records, non_members: Records) -> SearchOutcome:
    walk = Walk(bundle.unpack)
    # The objects come first, since their steps tell in what forms records may be stored.
    objects = list(walk.near(model, Place("the model")))
    everyone = join([members, non_members]) if len(non_members) else members
    objects += walk.hashed(everyone.inputs)
    with np.errstate(all="ignore"):  # any bytes are read as numbers
        searcher = _Searcher(everyone, len(members), walk)
        unread, files = [], set[str]()
        for found in chain(objects, walk.rest(), bundle.files() if bundle.files else ()):
            files.add(found.place.file or "")
            if isinstance(found, Piece):
                searcher.look_at(found)
            # An object was loaded from the files, which are searched themselves.
            elif found.obstacle is not Obstacle.CLOSED or found.place.file or not bundle.files:
                unread.append(found)
        names = sorted(files - {""})
        searcher.look_at(Piece(NAMES, np.array([PurePosixPath(n).stem for n in names], object)))
        hits = defaultdict[Place, list[Hit]](list)
        for place, hit in searcher.hits():
            hits[searcher.masked(place)].append(hit)
    return SearchOutcome(
        {place: together(some, len(members)) for place, some in hits.items()},
        [replace(one, place=searcher.masked(one.place)) for one in unread],
        len(names) if bundle.files else None,
    )


def together(hits: list[Hit], members: int) -> Hit:
    """Merge hits, which may be of the same people, or of a person's twins."""
    flags, counts = np.any([hit.flags for hit in hits], axis=0), [hit.records for hit in hits]
    records = max(min(int(flags[:members].sum()), sum(counts)), *counts)
    return Hit(flags, records, frozenset(name for hit in hits for name in hit.columns))


class _Searcher:
    def __init__(self, everyone: Records, members: int, walk: Walk) -> None:
        inputs = inputs_of(everyone)
        self.table, self.inputs, self.members = table_of(everyone, inputs), len(inputs), members
        views = [*walk.views.all(), *by_hand(everyone.inputs, members)]
        self.whole_rows = WholeRows(everyone, members, views)
        self.some_columns = SomeColumns(self.table, members)
        self.sightings = Sightings(self.table, members)
        self._hits: dict[Place, Hit] = {}
        self._records = defaultdict[tuple[Place, tuple[str, ...]], list[dict[str, Any]]](list)
        self._long_tables = set[Place]()
        self._in_runs = defaultdict[Place, list[tuple[np.ndarray, int]]](list)

    @cached_property
    def runs(self) -> Runs | None:
        kinds = self.table.dtypes[: self.inputs]
        numeric = [place for place, dtype in enumerate(kinds) if dtype.kind in "iuf"]
        enough = len(numeric) >= FEWEST_NUMBERS
        return Runs(self.some_columns.numbers[:, numeric], self.members) if enough else None

    def look_at(self, piece: Piece) -> None:
        for hit in filter(None, self._in(piece)):
            earlier = self._hits.get(piece.place)
            self._hits[piece.place] = together([earlier, hit], self.members) if earlier else hit

    def hits(self) -> Iterator[tuple[Place, Hit]]:
        for (place, _), records in self._records.items():
            self.look_at(Piece(place, pd.DataFrame(records)))
        yield from self._hits.items()
        yield from self.sightings.hits()
        for place, found in self._in_runs.items():
            if found and self.runs and (hit := self.runs.hit(found)):
                yield place, hit

    def masked(self, place: Place) -> Place:
        if place.file is None:
            return place
        path = PurePosixPath(place.file)
        words = [*path.parts, path.stem, re.sub("[_.-]", " ", path.stem)]
        is_personal = self.sightings.is_in([*words, *re.findall(r"[^\W_]+", place.file)])
        return Place(UNNAMED, place.holder) if is_personal else place

    def _in(self, piece: Piece) -> Iterator[Hit | None]:
        content, place = piece.content, piece.place
        if isinstance(content, str):
            self.sightings.in_text(place, content)
            if len(content) < 200:
                yield from self.sightings.in_list(piece, np.array([content], dtype=object))
                return
            if piece.parsed and len(content) > LONG_TEXT:  # one stretch of a table shows its layout
                if place in self._long_tables:
                    return
                self._long_tables.add(place)
            yield from self._in_lines(lines_of(content))
            if not piece.parsed and self.runs:
                self._in_runs[place] += self.runs.in_text(content)
        elif isinstance(content, bytes):
            self.sightings.in_bytes(place, content)
            if not piece.parsed and self.runs:
                self._in_runs[place] += self.runs.in_bytes(content)
        elif isinstance(content, dict):
            if self.some_columns.names_in(content) > 1:
                self._records[place, tuple(content)].append(content)  # one table is far quicker
        elif all(content.shape):
            yield from self._in_table(piece, content)

    def _in_table(self, piece: Piece, content: Any) -> Iterator[Hit | None]:
        is_one_row = content.ndim == 1 and piece.place.holder is Holder.EXAMPLE
        slabs = [content[None] if is_one_row else content]
        if isinstance(content, np.ndarray) and content.ndim > 1 and content.size > NUMBERS_AT_ONCE:
            slabs = np.array_split(content, min(content.size // NUMBERS_AT_ONCE + 1, len(content)))
        hits = list(filter(None, (self._in_rows(piece, slab) for slab in slabs)))
        if piece.by_design and content.ndim > 1:
            flags = np.any([np.zeros(len(self.table), bool), *(hit.flags for hit in hits)], axis=0)
            hits = [Hit(flags, content.shape[0])]
        yield from hits
        if isinstance(content, pd.DataFrame):
            lists = [column for _, column in content.items()]
        elif sparse.issparse(content):
            lists = []
        else:
            columns = content.reshape(len(content), -1)
            columns = columns.T if len(columns) >= columns.shape[1] else columns
            is_text = content.dtype.kind in "OUT"
            lists = list(columns) if len(columns) <= MOST_LISTS else [content.ravel()] * is_text
        for cells in lists:
            yield from self.sightings.in_list(piece, cells)
        if content.ndim == 1 and content.dtype.kind in "OUT":
            yield from self._in_lines([line for line in content.tolist() if isinstance(line, str)])

    def _in_lines(self, lines: list[str]) -> Iterator[Hit | None]:
        tables = map(self.some_columns.without_totals, tables_in(lines))
        return (self.some_columns.among(table) for table in tables if len(table))

    def _in_rows(self, piece: Piece, rows: Any) -> Hit | None:
        if rows.ndim == 1 and (piece.keys or rows.dtype.kind not in "biuf"):
            return None
        is_table = isinstance(rows, pd.DataFrame)
        if is_table and (rows := self.some_columns.without_totals(rows)).empty:
            return None
        if (hit := self.whole_rows.among(rows, piece.view)) or rows.ndim == 1:
            return hit
        if sparse.issparse(rows):
            return None
        if rows.ndim > 2:  # batches of rows, or images
            widths = dict.fromkeys([rows.shape[-1], rows[0].size])
            hits = (self._in_rows(piece, rows.reshape(-1, width)) for width in widths)
            return next(filter(None, hits), None)
        return self.some_columns.among(rows) if rows.shape[1] > 1 else None
