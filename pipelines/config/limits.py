"""How large an input may be. Each limit is checked before the work that it would cost."""

import zipfile
from pathlib import Path

from privaudit.audit.schema.errors import InputError

MIB = 2**20
SETTINGS, IDS, RESULT, TABLE, SHEET, LINE = (n * MIB for n in (1, 256, 256, 16_384, 2048, 64))
DEEPEST, MOST_VALUES, MOST_COLUMNS = 32, 100_000, 200_000
# When files are searched: what is read at once, and what is parsed or held whole.
CHUNK, SLAB, DOCUMENT, IN_MEMORY, OVERLAP = 8 * MIB, 32 * MIB, 32 * MIB, 128 * MIB, 4096
# A file may unpack to this size or to so many times its own, whichever is more.
UNPACKED, UNPACKED_TIMES, MOST_MEMBERS = 256 * MIB, 20, 50_000


def check_size(size: int, most: int, what: str) -> None:
    if size > most:
        raise InputError(
            f"{what} takes {size / MIB:,.0f} MiB, and the limit is {most // MIB:,} MiB. Check that "
            "it is the right file, or give a part of it."
        )


def check_unpacked(path: Path, most: int) -> None:
    with zipfile.ZipFile(path) as archive:
        check_size(sum(one.file_size for one in archive.infolist()), most, f"Unpacked, {path}")
