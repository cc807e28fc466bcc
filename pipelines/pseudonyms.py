"""Keyed pseudonyms. Without the key, nobody can test whether an id or a record is among them."""

import hashlib
from collections.abc import Iterable

import numpy as np

from privaudit.audit.records import Records, digests

# Stored in lineage and in the store, so neither this layout nor the derivation may change.
PSEUDONYMS = np.dtype([("record", "<u8"), ("subject", "<u8"), ("content", "<u8")])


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

    def pseudonyms(self, records: Records) -> np.ndarray:
        """One row for each record, sorted, so that not even the file's order remains."""
        table = np.empty(len(records), dtype=PSEUDONYMS)
        table["record"], table["content"] = self.of_ids(records.names), self.of_contents(records)
        table["subject"] = (
            table["record"] if records.subjects is None else self.of_ids(records.subjects)
        )
        return table[np.argsort(table["record"], kind="stable")]

    def _for(self, purpose: str) -> bytes:
        return hashlib.blake2b(purpose.encode(), digest_size=32, key=self._secret).digest()
