"""Keeping a folder of cached files under a size."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from privaudit.audit.schema.errors import InputError

USUAL_GIGABYTES = 2


def cache_bytes(settings: Mapping[str, str]) -> float:
    given = settings.get("PRIVAUDIT_CACHE_GB") or USUAL_GIGABYTES
    with suppress(ValueError):
        if float(given) >= 0:
            return float(given) * 1e9
    raise InputError(
        f"PRIVAUDIT_CACHE_GB is {given!r}. Set it to a number of gigabytes, such as 5."
    )


class SizeLimit:
    """Deletes the files that have been unused for longest, but none that this command has used.

    Another command that misses a file just makes it again.
    """

    def __init__(self, folder: Path, most: float) -> None:
        self.folder, self.most = folder, most
        self._used: set[Path] = set()
        self._size = math.inf  # until the folder is listed, which takes too long to do each time

    def use(self, path: Path) -> None:
        self._used.add(path)
        with suppress(FileNotFoundError):
            os.utime(path)

    def add(self, path: Path) -> None:
        self._used.add(path)
        with suppress(FileNotFoundError):
            self._size += path.stat().st_size
        if self._size > self.most:
            self._trim()

    def _trim(self) -> None:
        files = []
        for path in self.folder.glob("*.npz"):
            with suppress(FileNotFoundError):
                files.append(((stat := path.stat()).st_mtime_ns, stat.st_size, path))
        self._size = sum(size for _, size, _ in files)
        for _, size, path in sorted(files):
            if self._size > self.most and path not in self._used:
                with suppress(OSError):  # gone already, or open elsewhere on Windows
                    path.unlink()
                self._size -= size
