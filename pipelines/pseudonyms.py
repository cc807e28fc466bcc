"""Keyed pseudonyms. Without the key, nobody can test whether an id or a record is among them."""

import hashlib
from collections.abc import Iterable

import numpy as np

from privaudit.audit.records import Records, digests

# Stored in lineage and in the store, so neither this layout nor the derivation may change.
PSEUDONYMS = np.dtype([("record", "<u8"), ("subject", "<u8"), ("content", "<u8")])
NOBODY = np.empty(0, dtype=PSEUDONYMS)


def in_order(rows: np.ndarray) -> np.ndarray:
    """Sorted, so that not even the file's order remains."""
    return rows[np.argsort(rows["record"], kind="stable")]


def among(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which rows stand in `others` with the same id and the same content."""
    return np.isin(rows["record"] ^ rows["content"], others["record"] ^ others["content"])


def within(pseudonyms: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """As np.isin. Pseudonyms are uniform, so their low bits rule out nearly all at a glance."""
    table = np.zeros(2**16, dtype=bool)
    table[wanted.astype(np.uint16)] = True
    found = table[pseudonyms.astype(np.uint16)]
    found[found] = np.isin(pseudonyms[np.flatnonzero(found)], wanted)
    return np.asarray(found)


class Key:
    def __init__(self, secret: str) -> None:
        self._secret = hashlib.blake2b(secret.encode(), digest_size=32).digest()

    def digest(self, text: str) -> str:
        return hashlib.blake2b(text.encode(), digest_size=16, key=self._for("digest")).hexdigest()

    @property
    def fingerprint(self) -> str:
        return self.digest("fingerprint")

    def of_ids(self, ids: Iterable[str]) -> np.ndarray:
        return digests((name.encode() for name in ids), self._for("id"))

    def of_contents(self, records: Records) -> np.ndarray:
        return digests((content.tobytes() for content in records.contents), self._for("content"))

    def rows(self, records: Records) -> np.ndarray:
        """One for each record, in their order."""
        table = np.empty(len(records), dtype=PSEUDONYMS)
        table["record"], table["content"] = self.of_ids(records.names), self.of_contents(records)
        table["subject"] = (
            table["record"] if records.subjects is None else self.of_ids(records.subjects)
        )
        return table

    def pseudonyms(self, records: Records) -> np.ndarray:
        return in_order(self.rows(records))

    def _for(self, purpose: str) -> bytes:
        return hashlib.blake2b(purpose.encode(), digest_size=32, key=self._secret).digest()
