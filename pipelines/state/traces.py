"""Searching any file or folder for the people of a case, of whom only pseudonyms are known."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from privaudit.audit.data.pieces import Obstacle, Unread
from privaudit.audit.data.records import Records
from privaudit.audit.data.spellings import canonical
from privaudit.pipelines.data.contents.reader import contents_of
from privaudit.pipelines.data.readers.delimited import plain_name
from privaudit.pipelines.state import cells, phrases
from privaudit.pipelines.state.cells import WIDEST
from privaudit.pipelines.state.people import People
from privaudit.pipelines.state.pseudonyms import Key, within

TOKEN = re.compile(r"[^\W_](?:[\w.@+'-]*[^\W_])?")
PRINTABLE = re.compile(rb"[ -~]{6,}")
ESCAPE = re.compile(r"\\u([0-9a-c][0-9a-f]{3})|\\[nt]")  # as JSON writes them
LONGEST_ID = 100
ANY_TABLES_ID = ("id", "index", "key", "no", "number")


@dataclass
class Traces:
    found: list[Path] = field(default_factory=list)
    unread: list[Path] = field(default_factory=list)
    phrases: set[int] = field(default_factory=set)  # the pseudonyms of those that were found


@dataclass(frozen=True)
class Tracer:
    people: People
    key: Key

    def search(self, path: Path, *, rows: bool = True) -> Traces:
        """The files that hold their ids, their values or, with `rows`, their rows."""
        found, unread, seen = dict[Path, None](), dict[Path, None](), set[int]()
        for piece in contents_of(path):
            file = path / str(piece.place.file) if path.is_dir() else path
            if isinstance(piece, Unread):
                if piece.obstacle is not Obstacle.PICTURE or self._are_pictures:
                    unread[file] = None
            elif names := self.names_in(_texts(piece.content)):
                found[file], seen = None, seen | names
            elif rows and file not in found and self._has_their_row(piece.content):
                found[file] = None
        return Traces(list(found), [file for file in unread if file not in found], seen)

    def is_in(self, text: str) -> bool:
        """Whether a short text, such as a file's name, names one of them."""
        return bool(self.names_in([text, Path(text).stem, text.rpartition(".")[0]]))

    def names_in(self, texts: list[str]) -> set[int]:
        """The pseudonyms of their ids and phrases that stand in the texts."""
        if not texts:
            return set()
        text, people = unicodedata.normalize("NFKC", " \n".join(texts)), self.people
        tokens = {part for token in set(TOKEN.findall(text)) for part in _endings(token)}
        tokens |= {one for one in texts if len(one) <= LONGEST_ID}
        forms = {canonical(one) for one in tokens if not one.isalpha()}
        ids = self.key.of_ids(filter(phrases.is_telling, forms))
        found = {*ids[within(ids, people.known)].tolist()}
        found |= phrases.found_in(text, people.phrases, self.key)
        return found - set(people.excused.tolist())

    @property
    def _are_pictures(self) -> bool:
        """Whether their records may be pictures. A plot is no copy of a row of a table."""
        if len(theirs := self.people.cells):
            return bool((theirs["row"] == theirs["value"]).any())
        return bool((np.unique(self.people.headers["layout"], return_counts=True)[1] == 1).any())

    def _has_their_row(self, content: object) -> bool:
        theirs = self.people.cells
        if sparse.issparse(content) and content.shape[-1] <= WIDEST:  # type: ignore[attr-defined]
            content = content.toarray()  # type: ignore[attr-defined]
        if isinstance(content, dict):
            content = pd.DataFrame([content]) if self._named(list(content)) else None
        if isinstance(content, np.ndarray) and content.dtype.kind in "biuf":
            if cells.is_in_array(theirs, content, self.key):
                return True
            is_table = content.ndim < 3 and content.shape[-1] <= WIDEST
            return is_table and cells.is_in_numbers(theirs, np.atleast_2d(content), self.key)
        if isinstance(content, np.ndarray) and content.shape[-1] <= WIDEST and content.ndim < 3:
            content = pd.DataFrame(np.atleast_2d(content))
        return isinstance(content, pd.DataFrame) and self._is_in_table(content)

    def _named(self, names: Iterable[object]) -> int:
        """How many of these are columns of their data."""
        ours = np.append(self.people.headers["column"], self.people.cells["column"])
        return int(within(cells.headers_of(list(map(str, names)), self.key), ours).sum())

    def _is_in_table(self, table: pd.DataFrame) -> bool:
        named, theirs = self._named(table.columns), self.people.cells
        if table.empty:
            return False
        if self._has_their_id(table, is_their_data=named > 0):
            return True
        if named > 1:
            return cells.is_in_table(theirs, table, self.key) or self._has_their_record(table)
        if table.shape[1] > WIDEST or not len(theirs):
            return False
        return cells.is_in_numbers(theirs, cells.numbers_in(table), self.key)

    def _has_their_id(self, table: pd.DataFrame, *, is_their_data: bool) -> bool:
        people = self.people
        for name, column in table.items():
            if (name := plain_name(name)) not in (*people.columns, *people.record_columns):
                continue
            is_number = column.dtype.kind in "iuf"
            counts_rows = is_number and column.min() <= 1 and (column.diff().dropna() == 1).all()
            if counts_rows and name in ANY_TABLES_ID and not is_their_data:
                continue
            ids = self.key.spellings(column.dropna())
            if name not in people.columns:
                found = within(ids["canonical"], people.rows["record"])
            else:  # a column that was read as numbers has lost its zeros
                found = people.may_be(ids) if is_number else people.are(ids)
            if found.any():
                return True
        return False

    def _has_their_record(self, table: pd.DataFrame) -> bool:
        """Whether a whole record is theirs. Those are known even if the rows were gone."""
        headers, ours = cells.headers_of(table.columns, self.key), self.people.headers
        for layout in np.unique(ours["layout"]) if len(self.people.contents) else ():
            own = ours[ours["layout"] == layout]
            if len(own) > 1 and within(headers, own["column"]).sum() == len(own):
                is_label = within(headers, own["column"][own["is_label"]])
                features = table.loc[:, within(headers, own["column"]) & ~is_label]
                records = Records(features, table.loc[:, is_label].to_numpy()[:, 0])
                if within(self.key.of_contents(records), self.people.contents).any():
                    return True
        return False


def _endings(token: str) -> list[str]:
    """A token and its endings, since an encoder prefixes a value: email_anna@example.org."""
    return [token, *(token[gap.end() :] for gap in re.finditer("_", token[:LONGEST_ID]))]


def _texts(content: object) -> list[str]:
    """Its distinct texts, and those of its numbers that are long enough to name someone."""
    if isinstance(raw := content, bytes):
        try:
            content = raw.decode()
        except UnicodeDecodeError:
            return [b" \n".join(PRINTABLE.findall(raw)).decode()]
    if isinstance(content, str):
        return [ESCAPE.sub(lambda found: chr(int(found[1] or "20", 16)), content)]
    if isinstance(content, pd.DataFrame):
        return [text for _, column in content.items() for text in _texts(column.to_numpy())]
    if not isinstance(content, np.ndarray):
        return []
    if content.dtype.kind in "OU":
        return list({str(one) for one in content.ravel().tolist() if isinstance(one, str | int)})
    if content.dtype.kind not in "iuf" or content.dtype.itemsize < 8:
        return []
    long = content[(content >= 10 ** (phrases.FEWEST_DIGITS - 1)) & (content < 10**19)]
    return [str(int(one)) for one in np.unique(long[long == long.round()]).tolist()]
