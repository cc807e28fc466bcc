"""Where the library keeps what it derives from records."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from privaudit.audit.data.records import Records


class Cache(Protocol):
    """Keeps arrays derived from records, and remembers whose they were."""

    def has(self, key: str) -> bool: ...

    def get(self, key: str) -> Mapping[str, np.ndarray] | None: ...

    def put(self, key: str, arrays: Mapping[str, np.ndarray], seen: Records) -> None: ...


class MemoryCache:
    def __init__(self) -> None:
        self._entries: dict[str, Mapping[str, np.ndarray]] = {}

    def has(self, key: str) -> bool:
        return key in self._entries

    def get(self, key: str) -> Mapping[str, np.ndarray] | None:
        return self._entries.get(key)

    def put(self, key: str, arrays: Mapping[str, np.ndarray], seen: Records) -> None:
        self._entries[key] = arrays
