"""Every table in a Parquet, Arrow or SQLite file, a batch of rows at a time."""

import io
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from privaudit.pipelines.config import limits

Spend = Callable[[int], None]  # is told of the bytes that are unpacked, and raises past its limit
CELLS_AT_ONCE = 2_000_000


def parquet(stream: IO[bytes], spend: Spend) -> Iterator[pd.DataFrame]:
    file = pq.ParquetFile(stream)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    spend(sum(max(group.total_byte_size, group.num_rows) for group in groups))
    first = next(file.iter_batches(16), None)
    row = first.nbytes // len(first) + 1 if first else 1
    return _frames(file.iter_batches(max(limits.SLAB // row, 16)), lambda _: None)


def arrow(stream: IO[bytes], spend: Spend) -> Iterator[pd.DataFrame]:
    """A Feather file, or Arrow's stream format, in which Hugging Face saves data sets."""
    is_file = stream.read(6) == b"ARROW1"
    stream.seek(0)
    if not is_file:
        return _frames(pa.ipc.open_stream(stream), spend)
    file = pa.ipc.open_file(stream)
    return _frames(map(file.get_batch, range(file.num_record_batches)), spend)


def sqlite(stream: IO[bytes], spend: Spend) -> Iterator[pd.DataFrame]:
    """Read each table, but no view or virtual table: reading those runs what the file says."""
    listed = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
    with closing(_connect(stream)) as database:
        database.text_factory = lambda data: data.decode(errors="replace")
        database.execute("PRAGMA trusted_schema = OFF")
        for (name,) in database.execute(listed).fetchall():
            rows = database.execute('SELECT * FROM "{}"'.format(name.replace('"', '""')))
            columns = [column[0] for column in rows.description]
            while some := rows.fetchmany(CELLS_AT_ONCE // len(columns)):
                spend((table := pd.DataFrame(some, columns=columns)).memory_usage().sum())
                yield table


def _connect(stream: IO[bytes]) -> sqlite3.Connection:
    if type(stream) is io.BufferedReader:
        return sqlite3.connect(f"{Path(stream.name).resolve().as_uri()}?immutable=1", uri=True)
    content = bytearray(stream.read(limits.UNPACKED))
    content[18:20] = b"\1\1"  # a database in memory can have no write-ahead log
    database = sqlite3.connect(":memory:")
    database.deserialize(content)
    return database


def _frames(batches: Iterable[Any], spend: Spend) -> Iterator[pd.DataFrame]:
    for batch in batches:
        spend(batch.nbytes)
        yield batch.to_pandas(ignore_metadata=True)
